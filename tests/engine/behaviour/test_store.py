"""Writing rows: the version guard, writes that many sagas share, and calls that are keyed by their turn."""

import math
import random
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from unittest import mock

import pytest
from django.db import connection, connections, transaction
from django.test.utils import CaptureQueriesContext

from sagas import Reject, Saga, WaitFor, formats
from sagas.core.calls import CallId
from sagas.core.triggers import Cancel, Claimant, ClaimCall, ClaimNext, Succeeded
from sagas.execution import apply
from sagas.models import Barrier, HistoryEntry, SagaInstance
from sagas.recovery.crashes import give_up_attempts_under
from sagas.storage import store
from sagas.storage.connections import close_stale
from sagas.testing import Harness
from tests.engine.behaviour.helpers import raising, step

pytestmark = pytest.mark.django_db(databases="__all__")


def claimant(token, message="message"):
    return Claimant(token, "celery@one", message, "task")


def started(count):
    saga = Saga("s", step("a"), step("b"))
    return [store.read(saga.start().id) for _ in range(count)]


def statements(queries):
    return [query["sql"] for query in queries if "SAVEPOINT" not in query["sql"]]


def test_a_row_that_has_changed_since_it_was_read_is_not_overwritten(h):
    [row] = started(1)
    assert apply.try_to_apply(row, Cancel())
    assert apply.try_to_apply(row, ClaimCall(claimant("1"), "a", undo=False)) is None
    assert store.read(row.id).state == "COMPENSATED"


def test_claims_and_checkpoints_of_many_sagas_share_one_write(h):
    running, waiting, overtaken = started(3)
    running = apply.apply(running, ClaimCall(claimant("1"), "a", undo=False)).row
    apply.apply(overtaken, Cancel())
    decided = [
        apply.decide_for(running, Succeeded("1", '"done"'), ClaimNext(claimant("2"), queue="")),
        apply.decide_for(waiting, ClaimCall(claimant("3"), "a", undo=False)),
        apply.decide_for(overtaken, ClaimCall(claimant("4"), "a", undo=False)),
    ]
    with CaptureQueriesContext(connection) as queries:
        changes = apply.write(decided)

    assert [bool(change) for change in changes] == [True, True, False]
    assert connection.vendor == "sqlite" or len(statements(queries)) == 1
    assert store.read(running.id).progress.claimed_with("2").claim.worker == "celery@one"
    assert store.read(waiting.id).progress.claimed_with("3").id == CallId(0)
    assert list(HistoryEntry.result_entries().values_list("saga", "result_json")) == [(running.id, '"done"')]


@pytest.mark.servers
@pytest.mark.django_db(transaction=True)
def test_a_shared_write_does_not_wait_for_a_row_that_is_locked():
    with Harness(), ThreadPoolExecutor(1) as thread:
        locked, free = started(2)
        with transaction.atomic():
            SagaInstance.objects.select_for_update().get(id=locked.id)
            decided = [apply.decide_for(row, Cancel()) for row in (locked, free)]
            changes = thread.submit(apply.write, decided).result(timeout=60)
        thread.submit(connections.close_all)
    assert [bool(change) for change in changes] == [False, True]


def test_users_text_stays_text(h):
    rng, pieces = random.Random(0), ["%s", "%", "{}", "$1", "'", '"', "\\", "\\u0000", "\n", "NULL", "é", "😀", ";--"]
    saga = Saga("s", WaitFor("w"))
    for text in ("".join(rng.choices(pieces, k=rng.randint(1, 6))) for _ in range(50)):
        instance = saga.start([text], key=text + str(rng.random()))
        instance.cancel(text, actor=text, note=text)
        entry = instance.history.get(event="cancelled")
        assert (instance.input, instance.reason, entry.actor, entry.note) == ([text], text, text, text)


def test_times_are_stored_to_the_microsecond(h):
    instance = Saga("s", WaitFor("w")).start()
    h.advance(1.234567)
    instance.cancel()
    assert instance.ended_at == instance.updated_at == instance.history.last().at == h.now


def test_a_crash_is_found_by_a_worker_that_lacks_the_saga(h):
    slow = store.read(Saga("slow", step("a", timeout=86_400)).start().id)
    other = store.read(Saga("other", step("a")).start({"note": "the dead message"}).id)
    apply.apply(slow, ClaimCall(claimant("1", "the dead message"), "a", undo=False))
    apply.apply(other, ClaimCall(claimant("2", "not the dead message"), "a", undo=False))
    Saga("slow", step("something else"))
    give_up_attempts_under("the dead message", "Killed.")
    assert list(HistoryEntry.objects.values_list("saga", "event")) == [(slow.id, "crashed")]


def test_a_call_in_a_later_turn_has_keys_a_barrier_and_history_of_its_own(h):
    keys, results = [], []

    def act(ctx):
        keys.append(ctx.idempotency_key)
        return "of turn 2"

    def undo(ctx):
        keys.append(ctx.action_key)
        results.append(ctx.result)

    note = step("note", act, undo)
    instance = Saga("s", note, step("move", atomic="other"), step("refuse", raising(Reject()))).start()
    progress = store.read(instance.id).progress
    progress.calls[0].id = CallId(0, turn=2)
    progress.push_succeeded(CallId(0, turn=1))  # as if a loop had been round once
    SagaInstance.objects.update(progress=formats.dump_progress(progress))
    h.finish()

    assert list(instance.history.values_list("step", "turn", "compensation")) == [
        *[(name, 2, False) for name in ("note", "move", "refuse")],
        *[("move", 2, True), ("note", 2, True), ("note", 1, True)],
    ]
    assert keys[0] == keys[1] != keys[2] and results == ["of turn 2", None]
    assert all("move#2" in barrier.key for barrier in Barrier.objects.using("other"))


@pytest.mark.servers
def test_a_start_in_the_hour_that_comes_twice_is_stored_rightly_without_time_zones(h, settings):
    settings.USE_TZ, settings.TIME_ZONE = False, "America/New_York"
    h._world.clock = datetime(2026, 11, 1, 5, 30, tzinfo=UTC).timestamp()
    Saga("s", WaitFor("w")).start()
    with connection.cursor() as cursor:
        cursor.execute("SELECT extract(epoch FROM started_at) FROM saga_instance")
        assert cursor.fetchone() == (h._world.clock,)


@pytest.mark.servers
@pytest.mark.django_db(transaction=True, databases="__all__")
@pytest.mark.parametrize(("vendor", "is_kept"), [("postgresql", True), ("mysql", False)])
def test_a_connection_that_cannot_be_checked_is_not_kept_between_tasks(vendor, is_kept, monkeypatch):
    monkeypatch.setattr("sagas.storage.connections.MAX_AGE", math.inf)
    connections["other"].ensure_connection()
    with mock.patch.object(connections["other"], "vendor", vendor):
        close_stale()
    assert (connections["other"].connection is not None) == is_kept
