"""An instance runs by the plan that it started with. Defining its saga again stands for a deploy."""

import pytest

from sagas import Parallel, Reject, Retry, Saga, Sleep, Step, WaitFor
from sagas.definition.registry import registry
from tests.engine.behaviour.helpers import COMPLETED, ending, raising, step
from tests.engine.lab.models import Effect

pytestmark = pytest.mark.django_db(databases="__all__")
PAUSE = Sleep("pause", 10)


def paused(h, *parts, **options):
    instance = Saga("s", *parts, **options).start()
    h.run()
    return instance


def test_added_and_reordered_steps_reach_only_new_instances_but_new_functions_reach_all(h):
    old = paused(h, step("a"), PAUSE, step("b"), step("c"))
    new = Saga("s", step("new"), step("c"), Parallel(step("b", lambda ctx: "v2"), step("a")), PAUSE).start()
    h.finish()
    assert (Effect.of(old), old.results["b"]) == (["a", "b", "c"], "v2")
    assert Effect.of(new) == ["new", "c", "b", "a"]


def test_retired_steps_run_and_are_compensated_for_those_that_started_with_them(h):
    old = paused(h, step("a"), PAUSE, step("b"), step("c"))
    new = Saga("s", step("c", raising(Reject())), retired=[step("a"), step("b")]).start()
    h.finish()
    assert (Effect.of(old), Effect.of(new)) == (["a", "b", "c", "undo_b", "undo_a"], ["c"])


def test_removed_waits_and_sleeps_need_no_code(h):
    old = paused(h, PAUSE, WaitFor("w"), step("a"))
    Saga("s", step("a"))
    h.finish()
    assert old.signal("w")
    h.run()
    assert ending(old) == COMPLETED


@pytest.mark.parametrize("lacking", ["saga", "step", "compensation"])
def test_a_worker_that_lacks_the_code_leaves_the_saga_for_one_that_has_it(h, lacking):
    parts = step("a"), PAUSE, step("b", raising(Reject()))
    old = paused(h, *parts)
    Saga("s", step("a", compensate=None), *parts[1 : 2 if lacking == "step" else 3])
    if lacking == "saga":
        registry.clear()
    h.advance(3600)
    assert old.state in ("STARTED", "COMPENSATING") and "undo_a" not in h.calls
    Saga("s", *parts)
    h.run()
    assert (old.state, h.calls) == ("COMPENSATED", ["a", "b", "undo_a"])


def test_a_compensation_that_was_removed_can_be_retired(h):
    old = paused(h, step("a"), PAUSE)
    Saga("s", step("a", compensate=None), PAUSE, retired=[step("a")])
    old.cancel()
    h.run()
    assert (old.state, h.calls) == ("COMPENSATED", ["a", "undo_a"])


def test_a_condition_that_was_removed_can_be_retired(h):
    old = paused(h, PAUSE, step("a", when=lambda ctx: False))
    Saga("s", PAUSE, step("a"), retired=[step("a", when=lambda ctx: False)])
    h.finish()
    assert (ending(old), h.calls) == (COMPLETED, [])


def test_an_on_end_that_was_removed_can_be_retired(h):
    old = paused(h, PAUSE, on_end=lambda instance: None)
    Saga("s", PAUSE, retired=[Step(lambda instance: None, name="on_end")])
    h.finish()
    assert (ending(old), h.calls) == (COMPLETED, ["on_end"])


def test_a_moved_pivot_moves_for_new_instances_only(h):
    past = paused(h, step("a", pivot=True), PAUSE, step("b"))
    before = paused(h, step("a"), PAUSE, step("b", pivot=True))
    assert past.cancel() is False
    Saga("s", step("a", pivot=True), PAUSE, step("b"), retired=[step("a")])
    assert before.cancel() is True
    h.finish()
    assert (Effect.of(past), Effect.of(before)) == (["a", "b"], ["a", "undo_a"])


def test_what_is_optional_and_what_is_compensated_stay_as_they_were(h):
    old = paused(h, step("a", compensate=None), PAUSE, step("b"))
    Saga("s", step("a"), PAUSE, step("b", raising(Reject()), optional=True))
    h.finish()
    assert (old.state, h.calls) == ("COMPENSATED", ["a", "b"])


def test_a_new_retry_applies_at_once(h):
    old = paused(h, PAUSE, step("a"))
    Saga("s", PAUSE, step("a", retry=Retry(2)))
    h.fail("a")
    h.finish()
    assert ending(old) == COMPLETED


def test_an_attempt_that_ran_plain_stays_unknown_when_the_step_is_made_atomic(h):
    h.crash("a", when="after")
    old = paused(h, step("a"))
    Saga("s", step("a", atomic=True))
    h.finish()
    assert (old.state, h.calls) == ("COMPENSATED", ["a", "undo_a"])


def test_an_attempt_that_landed_behind_a_barrier_is_found_when_the_step_is_made_plain(h):
    h.crash("a", when="after")
    old = paused(h, step("a", atomic="other"))
    Saga("s", step("a", retry=Retry(3)))
    h.finish()
    assert (ending(old), h.calls) == (COMPLETED, ["a"])
