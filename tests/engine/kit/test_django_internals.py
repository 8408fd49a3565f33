"""One test for each thing in `sagas.testing.django_internals`. A failure means that Django has changed it."""

import pytest
from django.db import connection, transaction

from sagas import Saga
from sagas.testing import Harness
from sagas.testing.django_internals import atomic_depth, atomic_of_a_test, pending_hooks
from tests.engine.behaviour.helpers import step
from tests.engine.lab.models import Effect


@pytest.mark.django_db(transaction=True)
def test_a_hook_that_is_taken_from_the_list_does_not_run_again():
    with transaction.atomic():
        transaction.on_commit(pytest.fail, robust=True)
        _, function, robust = pending_hooks(connection).pop()
    assert (function, robust) == (pytest.fail, True)


@pytest.mark.django_db(transaction=True)
def test_a_test_s_block_is_counted_and_allows_a_durable_one():
    with atomic_of_a_test("default"), transaction.atomic(durable=True):
        assert atomic_depth(connection) == 2


@pytest.mark.parametrize("atomic", [False, True])
def test_a_block_that_a_step_leaves_open_is_rolled_back_as_on_a_worker(db, atomic):
    def leave_open(ctx):
        transaction.atomic().__enter__()
        Effect.record(ctx, "inside")

    with Harness() as h:
        instance = Saga("s", step("a", leave_open, atomic=atomic)).start()
        h.finish()
    assert "left a transaction open" in instance.last_error and "inside" not in Effect.of(instance)
