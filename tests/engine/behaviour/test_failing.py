"""Refusals, errors, retries and compensations, for each kind of step."""

from itertools import pairwise

import pytest
from django.contrib.auth.models import Group, User
from django.db import IntegrityError, transaction

from sagas import Reject, Retry, Saga
from sagas.models import Barrier
from tests.engine.behaviour.helpers import COMPLETED, ending, events, raising, step
from tests.engine.lab.models import Effect

pytestmark = pytest.mark.django_db(databases="__all__")
MODES = pytest.mark.parametrize("atomic", [False, True, "other"])
ATOMIC = pytest.mark.parametrize(("atomic", "alias"), [(True, "default"), ("default", "default"), ("other", "other")])
ALWAYS = float("inf")


@MODES
def test_a_refusal_is_not_retried_nor_compensated_and_earlier_steps_are_undone_in_reverse(h, atomic):
    refused = step("c", raising(Reject("declined")), atomic=atomic, retry=Retry(5))
    instance = Saga("s", step("a"), step("quiet", compensate=None), step("b"), refused, step("d")).start()
    h.run()
    assert ending(instance) == ("COMPENSATED", "declined")
    assert h.calls == ["a", "quiet", "b", "c", "undo_b", "undo_a"]
    assert [each.state for each in instance.steps] == ["compensated", "succeeded", "compensated", "failed", "pending"]


def test_a_refused_first_step_ends_the_saga_and_leaves_the_sweep_nothing(h):
    instance = Saga("s", step("a", raising(Reject())), deadline=60).start()
    h.run()
    version = instance.version
    h.advance(3600)
    assert (instance.state, instance.version) == ("COMPENSATED", version)


def test_a_refusal_after_an_unknown_attempt_is_compensated(h):
    h.fail("a", when="after")
    h.fail("a", Reject("declined"))
    instance = Saga("s", step("a", retry=Retry(5))).start()
    h.finish()
    assert (ending(instance), h.calls) == (("COMPENSATED", "declined"), ["a", "undo_a"])


def test_a_plain_step_runs_at_most_once_and_its_unknown_outcome_is_compensated_first(h):
    seen = []
    h.fail("b", when="after")
    instance = Saga("s", *(step(name, undo=lambda ctx: seen.append(ctx.result)) for name in "ab")).start()
    h.finish()
    assert (ending(instance), h.calls, seen) == (("COMPENSATED", "error"), ["a", "b", "undo_b", "undo_a"], [None, "a"])


@ATOMIC
def test_an_atomic_step_has_three_attempts_that_leave_nothing_to_undo(h, atomic, alias):
    instance = Saga("s", step("a", raising(KeyError()), atomic=atomic)).start()
    h.finish()
    assert (ending(instance), h.calls, Effect.of(instance, alias)) == (("COMPENSATED", "error"), ["a"] * 3, [])


@ATOMIC
@pytest.mark.parametrize("fault", ["fail", "crash"])
def test_an_atomic_action_and_its_compensation_take_effect_exactly_once(h, atomic, alias, fault):
    for compensation in (False, True):
        getattr(h, fault)("a", when="after", compensation=compensation)
    instance = Saga("s", step("a", atomic=atomic), step("b", raising(Reject()), atomic=True)).start()
    h.finish()
    assert (instance.state, Effect.of(instance, alias)) == ("COMPENSATED", ["a", "undo_a"])


@ATOMIC
def test_an_atomic_refusal_is_rolled_back(h, atomic, alias):
    instance = Saga("s", step("a", raising(Reject()), atomic=atomic)).start()
    h.run()
    assert (instance.state, Effect.of(instance, alias)) == ("COMPENSATED", [])


def test_a_last_attempt_that_landed_behind_its_barrier_has_succeeded(h):
    h.crash("a", when="after")
    instance = Saga("s", step("a", atomic="other", retry=Retry(1))).start()
    h.finish()
    assert (ending(instance), instance.results, h.calls) == (COMPLETED, {"a": "a"}, ["a"])
    assert Barrier.objects.using("other").count() == 1


@pytest.mark.parametrize(("when", "effects"), [("before", []), ("after", ["a", "undo_a"])])
def test_a_cancel_asks_the_barrier_whether_a_crashed_attempt_landed(h, when, effects):
    h.crash("a", when=when)
    instance = Saga("s", step("a", atomic="other")).start()
    h.run()
    instance.cancel()
    h.finish()
    assert (instance.state, Effect.of(instance, "other")) == ("COMPENSATED", effects)


def test_an_atomic_step_that_swallows_a_database_error_does_not_succeed(h):
    def swallow(ctx):
        Group.objects.create(name="g")
        with pytest.raises(IntegrityError):
            Group.objects.create(name="g")

    instance = Saga("s", step("a", swallow, atomic=True)).start()
    h.finish()
    assert instance.state == "COMPENSATED" and "caught a database error" in instance.last_error


@pytest.mark.django_db(databases="__all__", transaction=True)
@pytest.mark.parametrize("error", [KeyError(), Reject()])
@ATOMIC
def test_an_error_from_an_on_commit_hook_does_not_repeat_or_lose_the_effect(h, atomic, alias, error):
    def hooked(ctx):
        transaction.on_commit(lambda: raising(error)(ctx), using=alias)

    instance = Saga("s", step("a", hooked, atomic=atomic)).start()
    h.finish()
    assert (ending(instance), Effect.of(instance, alias)) == (COMPLETED, ["a"])


def test_backoff_doubles_up_to_its_limit(h):
    times = []
    h.fail("a", when="after", times=ALWAYS)
    Saga("s", step("a", lambda ctx: times.append(h.now), retry=Retry(6, delay=10, max_delay=50))).start()
    h.finish()
    waits = [(later - earlier).total_seconds() for earlier, later in pairwise(times)]
    assert all(full / 2 <= wait <= full for wait, full in zip(waits, [10, 20, 40, 50, 50], strict=True))


def test_a_compensation_has_its_own_budget(h):
    h.fail("a", times=2)
    h.fail("a", times=2, compensation=True)
    instance = Saga("s", step("a", retry=Retry(2), compensate_retry=Retry(3))).start()
    h.finish()
    assert (instance.state, events(instance, "a")) == ("COMPENSATED", [*["failed"] * 4, "succeeded"])


@pytest.mark.slow
def test_a_compensation_is_tried_for_about_a_day_and_holds_back_the_earlier_ones(h):
    began = h.now
    instance = Saga("s", step("a"), step("b", undo=raising(OSError("down"))), step("c", raising(Reject("no")))).start()
    h.finish()
    assert ending(instance) == ("FAILED", "no") and "undo_a" not in h.calls
    assert 16 < (h.now - began).total_seconds() / 3600 < 34


def test_a_compensation_that_rejects_needs_a_person_at_once(h):
    instance = Saga("s", step("a", undo=raising(Reject("too_late"))), step("b", raising(Reject("no")))).start()
    h.run()
    assert instance.state == "FAILED" and "too_late" in instance.last_error


def test_the_first_cause_is_kept_and_so_is_every_attempt_s_error(h):
    h.fail("a", ValueError("one"))
    h.fail("a", ValueError("two"))
    h.fail("a", OSError("three"), compensation=True)
    instance = Saga("s", step("a", retry=Retry(2), compensate_retry=Retry(1))).start()
    h.finish()
    failed = instance.history.filter(event="failed")
    assert [entry.error for entry in failed] == ["ValueError: one", "ValueError: two", "OSError: three"]
    assert all("Traceback" in entry.traceback for entry in failed)
    assert "three" in instance.last_error and "two" in instance.last_error


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


@pytest.mark.parametrize("error", [ValueError("\0\ud800" * 10**5), Reject("\0\ud800" * 10**5), Unprintable()], ids=type)
def test_any_error_can_be_stored(h, error):
    instance = Saga("s", step("a", raising(error))).start()
    h.run()
    assert instance.state == "COMPENSATED" and 0 < len(instance.last_error) < 2_000


@pytest.mark.parametrize(("error", "undone"), [(Reject(), []), (KeyError(), ["undo_b"])])
def test_an_optional_step_that_fails_is_recorded_and_the_saga_goes_on(h, error, undone):
    optional = step("b", raising(error), optional=True, reaches="MAILED")
    instance = Saga("s", step("a"), optional, step("c", lambda ctx: [ctx.results["b"]])).start()
    h.run()
    assert (ending(instance), h.calls) == (COMPLETED, ["a", "b", *undone, "c"])
    assert instance.results == {"a": "a", "b": None, "c": [None]}
    assert instance.history.filter(step="b").exclude(error="").exists()


def test_an_optional_step_is_compensated_once_if_the_saga_is_undone_later(h):
    parts = step("a", optional=True), step("b", raising(KeyError()), optional=True), step("c", raising(Reject("no")))
    instance = Saga("s", *parts).start()
    h.run()
    assert (ending(instance), h.calls) == (("COMPENSATED", "no"), ["a", "b", "undo_b", "c", "undo_a"])


@pytest.mark.parametrize(("error", "state"), [(None, "COMPLETED"), (Reject("no"), "COMPENSATED")])
def test_on_end_is_called_once_and_commits_with_the_final_state(h, error, state):
    def close(instance):
        Effect.objects.create(saga=instance.id, name=f"{instance.state} {instance.reason} {instance.results['a']}")

    h.fail("on_end", when="after")
    instance = Saga(
        "s", step("a", atomic="other"), step("b", error and raising(error), atomic="other"), on_end=close
    ).start()
    h.run()
    assert instance.state != state and Effect.of(instance) == []
    h.finish()
    assert (instance.state, Effect.of(instance)) == (state, [f"{state} {error or ''} a"])


@pytest.mark.parametrize("error", [KeyError(), Reject()])
def test_on_end_failing_for_good_undoes_nothing_and_only_it_is_resumed(h, error):
    h.stubs["on_end"] = raising(error)
    instance = Saga("s", step("a"), on_end=lambda instance: None, deadline=60).start()
    h.finish()
    assert instance.state == "FAILED" and instance.cancel() is False
    h.advance(120)
    h.stubs.clear()
    instance.resume()
    h.run()
    assert ending(instance) == COMPLETED and [name for name in h.calls if name != "on_end"] == ["a"]


@pytest.mark.parametrize(("given", "stored"), [(User(username="ann"), "ann"), (None, ""), (7, "7")])
def test_an_actor_or_a_note_is_stored_as_text(h, given, stored):
    instance = Saga("s", step("a")).start()
    assert instance.cancel(actor=given, note=given)
    entry = instance.history.get(event="cancelled")
    assert (entry.actor, entry.note) == (stored, stored or "cancelled")


@pytest.mark.parametrize("outcome", ["COMPLETED", "COMPENSATED"])
def test_on_end_is_retried_after_a_crash_whichever_way_the_saga_ended(h, outcome):
    told, refuse = [], raising(Reject("no")) if outcome == "COMPENSATED" else None
    h.crash("on_end", times=2)
    instance = Saga("s", step("a", refuse), on_end=lambda instance: told.append(instance.state)).start()
    h.finish()
    assert (instance.state, told) == (outcome, [outcome])
