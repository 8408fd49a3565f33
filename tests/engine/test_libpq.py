"""The engine's quick way to PostgreSQL does what Django's own would."""

import random
from contextlib import nullcontext
from enum import Enum

import pytest
from django.db import IntegrityError, connection, transaction
from django.test.utils import CaptureQueriesContext

from sagas import Saga
from sagas.engine import db, libpq, runtime
from sagas.models import Bookmark, SagaInstance
from tests.engine.behaviour.helpers import step

pytestmark = pytest.mark.servers
INSERT = "INSERT INTO saga_bookmark (name, text) VALUES (%s, %s)"


@pytest.fixture(autouse=True, params=[None, 0], ids=["stock", "prepared"])
def connected(transactional_db, request):
    connection.ensure_connection()
    connection.connection.prepare_threshold = request.param
    assert libpq.can_begin(connection)
    yield
    connection.close()


def test_text_stays_text():
    rng, pieces = random.Random(0), ["%s", "%", "$1", "'", '"', "\\", "\n", "NULL", "é", "😀", ";--", " "]
    texts = {str(number): "".join(rng.choices(pieces, k=rng.randint(0, 6))) for number in range(100)}
    assert [db.execute(connection, INSERT, pair) for pair in texts.items()] == [1] * 100
    assert dict(Bookmark.objects.values_list()) == texts


def test_a_name_given_as_an_enum_is_stored_as_its_value():
    Name = Enum("Name", {"SAGA": "named", "QUEUE": "slow"}, type=str)
    Saga(Name.SAGA, step("one", queue=Name.QUEUE)).start()
    assert list(SagaInstance.objects.values_list("type", "queue")) == [("named", "slow")]


def test_a_statement_whose_own_commit_fails_raises():
    db.execute(connection, "CREATE TEMPORARY TABLE twice (n int UNIQUE INITIALLY DEFERRED)")
    with pytest.raises(IntegrityError):
        db.execute(connection, "INSERT INTO twice VALUES (%s), (%s)", [1, 1])


def test_times_are_stored_to_the_microsecond_that_python_would_give():
    rng = random.Random(0)
    for seconds in [0, 1_800_000_000.9999996, *(rng.uniform(1e9, 4e9) for _ in range(200))]:
        stored = db.fetch(connection, "SELECT %s::timestamptz", [db.time_param(connection, seconds)])
        assert stored == [(runtime.moment(seconds),)]


def test_an_error_is_djangos_and_rolls_the_transaction_back_with_its_hooks():
    def work():
        transaction.on_commit(lambda: pytest.fail("The transaction did not commit."))
        for _ in range(2):
            db.execute(connection, INSERT, ["twice", ""])

    with pytest.raises(IntegrityError, match="twice"):
        db.atomically("default", work, "abc")
    assert db.atomically("default", lambda: Bookmark.objects.create(name="once").name, "abc") == "once"
    assert list(Bookmark.objects.values_list("name", flat=True)) == ["once"]
    assert (connection.in_atomic_block, connection.atomic_blocks, transaction.get_autocommit()) == (False, [], True)


def test_statements_are_prepared_again_after_psycopg_discards_them():
    for name in "abc":
        db.execute(connection, INSERT, [name, ""])
        with pytest.raises(ZeroDivisionError), transaction.atomic():
            Bookmark.objects.count() / 0
    assert Bookmark.objects.count() == 3


@pytest.mark.parametrize("watched", [False, True])
def test_a_start_that_is_its_transactions_first_statement_is_rolled_back_with_it(watched):
    saga = Saga("first", step("one"))
    with CaptureQueriesContext(connection) if watched else nullcontext([]) as seen, transaction.atomic():
        saga.start()
        saga.start()
        transaction.set_rollback(True)
    assert not SagaInstance.objects.exists()
    assert sum("INSERT INTO saga_instance" in query["sql"] for query in seen) == 2 * watched
