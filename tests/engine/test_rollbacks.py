"""Nothing that was rolled back is remembered."""

from contextlib import suppress
from functools import partial

import pytest
from django.contrib.auth.models import User
from django.db import transaction

from sagas import Parallel, Retry, Saga, Step, WaitFor
from sagas.models import SagaInstance
from sagas.testing import Harness
from tests.engine.behaviour.helpers import step
from tests.engine.deployment import deployed

pytestmark = pytest.mark.django_db(transaction=True, databases="__all__")


def join_a_missing_group(ctx):
    User.groups.through.objects.create(user_id=999, group_id=999)  # the keys are checked only at the commit
    return "half price"


def run_with_hand_off(define):
    with deployed() as deployment:
        instance = define().start()
        while deployment.messages:
            deployment.on_a_worker(partial(deployment.run_task, deployment.messages.pop()))
    return instance


def discounted():
    discount = Step(join_a_missing_group, name="discount", atomic=True, optional=True, retry=Retry(1))
    return Saga("s", discount, step("charge", lambda ctx: [ctx.results["discount"]]))


def test_the_result_of_a_step_whose_commit_failed_is_none():
    assert run_with_hand_off(discounted).results == {"discount": None, "charge": [None]}


def test_the_test_kit_fails_that_commit_too():
    with transaction.atomic(), Harness() as h:
        instance = discounted().start()
        h.finish()
    assert instance.results == {"discount": None, "charge": [None]}


def test_a_result_that_was_read_inside_a_failed_attempt_is_read_again():
    def signal_own_saga(ctx):
        SagaInstance.objects.get(id=ctx.saga_id).signal("w", f"from attempt {ctx.attempt}")
        assert ctx.results["w"] and ctx.attempt == 2

    def define():
        signalling = Step(signal_own_saga, atomic=True, retry=Retry(2, delay=0))
        return Saga("s", Parallel(WaitFor("w"), signalling), step("look", lambda ctx: ctx.results["w"]))

    assert run_with_hand_off(define).results["look"] == "from attempt 2"


def test_a_heartbeat_that_was_rolled_back_cannot_overwrite_a_cancel():
    def work(ctx):
        h.advance(1)
        with suppress(ValueError), transaction.atomic():
            ctx.heartbeat()
            raise ValueError
        assert SagaInstance.objects.get(id=ctx.saga_id).cancel()

    with Harness() as h:
        instance = Saga("s", step("work", work), step("next")).start()
        h.finish()
    assert (instance.state, instance.reason, h.calls) == ("COMPENSATED", "cancelled", ["work", "undo_work"])
