"""Timeouts, heartbeats, cancel, the deadline and late effects. A step is slow by advancing the clock itself."""

import time
from datetime import datetime, timedelta
from itertools import pairwise

import pytest
from django.db import transaction

from sagas import Reject, Retry, Saga, Sleep
from sagas.events import trace
from sagas.models import SagaInstance
from sagas.testing import Harness
from tests.engine.behaviour.helpers import COMPLETED, ending, events, raising, step
from tests.engine.lab.models import Effect

pytestmark = pytest.mark.django_db(databases="__all__")


def slow(h, seconds, then=lambda ctx: "late"):
    """A step whose first attempt takes that long."""

    def call(ctx):
        if ctx.attempt > 1:
            return "retried"
        h.advance(seconds)
        return then(ctx)

    return call


def test_the_timeout_is_sixty_seconds_from_the_start_and_not_from_the_queue(h):
    h.crash("a")
    instance = Saga("s", step("a")).start()
    h.advance(3600)  # in the queue
    h.advance(59)
    assert instance.state == "STARTED"
    h.advance(1)
    assert ending(instance) == ("COMPENSATED", "timed_out")


def test_a_compensation_has_its_own_timeout(h):
    h.crash("a", compensation=True)
    instance = Saga("s", step("a", raising(KeyError()), timeout=1, compensate_timeout=100)).start()
    h.run()
    h.advance(99)
    assert instance.state == "COMPENSATING"
    h.advance(3)
    assert instance.state == "COMPENSATED"


@pytest.mark.parametrize(("atomic", "state"), [(False, "COMPLETED"), (True, "COMPENSATED"), ("other", "COMPENSATED")])
def test_a_heartbeat_extends_only_a_plain_step(h, atomic, state):
    def long_job(ctx):
        for _ in range(5):
            h.advance(8)
            ctx.heartbeat()

    instance = Saga("s", step("a", long_job, timeout=10, atomic=atomic)).start()
    h.finish()
    assert instance.state == state


def test_a_heartbeat_raises_in_an_attempt_that_was_given_up(h):
    instance = Saga("s", step("a", slow(h, 61, lambda ctx: ctx.heartbeat()))).start()
    h.run()
    assert instance.history.get(event="late").error.startswith("Abandoned")


@pytest.mark.parametrize(("atomic", "alias"), [(True, "default"), ("other", "other")])
def test_an_atomic_attempt_past_its_timeout_never_commits(h, atomic, alias):
    instance = Saga("s", step("a", slow(h, 4), timeout=1, atomic=atomic, retry=Retry(1))).start()
    h.finish()
    assert (ending(instance), Effect.of(instance, alias)) == (("COMPENSATED", "timed_out"), [])


def test_a_cancel_before_the_first_step_runs_nothing(h):
    instance = Saga("s", step("a")).start()
    assert instance.cancel("changed_my_mind") is True
    h.run()
    assert (ending(instance), h.calls) == (("COMPENSATED", "changed_my_mind"), [])


def test_a_cancel_is_refused_after_completion_and_repeats_harmlessly(h):
    saga = Saga("s", step("a"), Sleep("rest", 5))
    done, undone = saga.start(), saga.start()
    h.run()
    assert undone.cancel("first") and undone.cancel("second")
    h.finish()
    assert (done.cancel(), undone.cancel("third")) == (False, True)
    assert (ending(done), ending(undone), h.calls.count("undo_a")) == (COMPLETED, ("COMPENSATED", "first"), 1)


def test_a_cancel_joins_the_caller_s_transaction(h):
    instance = Saga("s", step("a")).start()
    with transaction.atomic():
        instance.cancel()
        transaction.set_rollback(True)
    h.run()
    assert ending(instance) == COMPLETED


@pytest.mark.parametrize("reason", ["cancelled", "timed_out"])
def test_cancel_and_the_deadline_let_a_running_last_step_finish_then_undo_it(h, reason):
    seen = []

    def interrupted(ctx):
        instance.cancel() if reason == "cancelled" else h.advance(31)
        h.run()
        seen.append(list(h.calls))
        return "done"

    instance = Saga("s", step("a"), step("b", interrupted, lambda ctx: seen.append(ctx.result)), deadline=30).start()
    h.run()
    assert (ending(instance), seen) == (("COMPENSATED", reason), [["a", "b"], "done"])


@pytest.mark.parametrize("reason", ["cancelled", "timed_out"])
def test_cancel_and_the_deadline_end_a_backoff_at_once_and_compensate_the_unknown(h, reason):
    instance = Saga("s", step("a", raising(KeyError()), retry=Retry(5, delay=500)), deadline=30).start()
    h.run()
    instance.cancel() if reason == "cancelled" else h.advance(30)
    h.run()
    assert (ending(instance), h.calls) == (("COMPENSATED", reason), ["a", "undo_a"])


def test_compensations_ignore_cancel_and_the_deadline(h):
    h.fail("a", compensation=True, times=8)
    instance = Saga("s", step("a"), step("b", raising(Reject("no"))), deadline=5).start()
    h.run()
    assert instance.state == "COMPENSATING" and instance.cancel()
    h.finish()
    assert (ending(instance), h.calls[-1]) == (("COMPENSATED", "no"), "undo_a")


def test_a_step_is_not_begun_after_the_deadline_and_a_completed_saga_stays_so(h):
    saga = Saga("s", step("a"), deadline=30)
    done = saga.start()
    h.run()
    queued = saga.start()
    h.advance(30)
    assert (ending(done), ending(queued), h.calls) == (COMPLETED, ("COMPENSATED", "timed_out"), ["a"])


@pytest.mark.parametrize("then", [lambda ctx: "late", raising(KeyError())], ids=["result", "error"])
def test_a_late_effect_after_the_end_is_undone_again_by_a_linked_saga(h, then):
    undos, ends = [], []
    late = step("a", slow(h, 4, then), undos.append, timeout=1)
    instance = Saga("s", late, on_end=ends.append).start({"n": 1})
    h.run()
    first, second = undos
    assert first.action_key == second.action_key and first.idempotency_key != second.idempotency_key
    assert (second.saga_id, second.input, second.step) == (instance.id, {"n": 1}, "a")
    assert (ending(instance), len(ends)) == (("COMPENSATED", "timed_out"), 1)
    assert instance.children.get().state == "COMPENSATED" and "late" in events(instance, "a")


def test_the_second_compensation_is_given_the_late_result_and_publishes_under_the_saga_s_key(h):
    Saga("s", step("a", slow(h, 4), lambda ctx: ctx.publish("Undone", ctx.result), timeout=1)).start(key="order-1")
    h.run()
    assert [event.payload for event in trace("order-1")] == [None, "late"]


def test_a_late_effect_during_compensation_is_undone_again_before_the_end(h):
    h.fail("a", compensation=True)
    instance = Saga("s", step("a", compensate_retry=Retry(2, delay=100)), step("b", slow(h, 4), timeout=1)).start()
    h.finish()
    assert h.calls == ["a", "b", "undo_b", "undo_a", "undo_b"]
    assert instance.state == "COMPENSATED" and SagaInstance.objects.count() == 1


def test_a_late_refusal_changes_nothing(h):
    Saga("s", step("a", slow(h, 4, raising(Reject())), timeout=1)).start()
    h.run()
    assert h.calls == ["a", "undo_a"]


def test_a_late_result_after_a_successful_retry_is_only_recorded(h):
    instance = Saga("s", step("a", slow(h, 30), timeout=1, retry=Retry(2))).start()
    h.finish()
    assert (ending(instance), instance.results, h.calls) == (COMPLETED, {"a": "retried"}, ["a", "a"])
    assert events(instance, "a") == ["timed_out", "succeeded", "late"]


def test_a_late_result_of_a_step_that_may_still_be_retried_is_only_recorded(h):
    instance = Saga("s", step("a", slow(h, 2), timeout=1, retry=Retry(2, delay=100))).start()
    h.finish()
    assert (instance.results, events(instance, "a")) == ({"a": "retried"}, ["timed_out", "late", "succeeded"])


def test_a_late_effect_of_an_optional_step_is_undone_and_the_saga_stays_completed(h):
    instance = Saga("s", step("a", slow(h, 4), timeout=1, optional=True), step("b")).start()
    h.run()
    assert (ending(instance), h.calls) == (COMPLETED, ["a", "undo_a", "b", "undo_a"])


@pytest.mark.parametrize("use_tz", [False, True])
@pytest.mark.parametrize("zone", ["Pacific/Kiritimati", "America/Los_Angeles"])
def test_time_zones_change_no_backoff_or_deadline(settings, use_tz, zone):
    settings.USE_TZ, settings.TIME_ZONE = use_tz, zone
    with Harness() as h:
        instance = Saga("s", step("a", raising(KeyError()), retry=Retry(2, delay=10)), Sleep("z", 999)).start()
        timed = Saga("t", Sleep("z", 999), deadline=30).start()
        h.run()
        h.advance(4)
        assert h.calls == ["a"]
        h.advance(25)
        assert (instance.state, timed.state) == ("COMPENSATED", "STARTED")
        h.advance(1)
    assert ending(timed) == ("COMPENSATED", "timed_out")
    assert (timed.ended_at - timed.started_at).total_seconds() == 30 and timed.ended_at == h.now
    assert (timed.started_at.tzinfo is not None) == use_tz
    assert abs(datetime.timestamp(timed.started_at) - time.time()) < 1800


@pytest.mark.parametrize(("options", "days"), [({}, [3, 3, 3]), ({"max_delay": timedelta(days=10)}, [3, 6, 10])])
def test_a_long_delay_is_waited_out_as_written(h, options, days):
    times = []

    def charge(ctx):
        times.append(h.now)
        raise OSError

    Saga("s", step("charge", charge, retry=Retry(4, delay=timedelta(days=3), **options))).start()
    h.finish()
    waits = [(later - earlier) / timedelta(days=1) for earlier, later in pairwise(times)]
    assert waits == pytest.approx(days, abs=0.01)
