"""The point of no return, and what a person can do for a FAILED saga."""

import pytest

from sagas import Child, InvalidValue, NotAllowed, Reject, Retry, Saga, Sleep, WaitFor
from tests.engine.behaviour.helpers import COMPLETED, ending, raising, step
from tests.engine.lab.models import Effect

pytestmark = pytest.mark.django_db(databases="__all__")


def test_from_the_pivot_s_first_claim_backoff_included_there_is_no_turning_back(h):
    h.fail("p")
    instance = Saga("s", step("a"), step("p", pivot=True, atomic=True, retry=Retry(2, delay=100)), deadline=5).start()
    h.run()
    assert instance.cancel() is False
    h.finish()
    assert (ending(instance), h.calls) == (COMPLETED, ["a", "p"])


def test_a_pivot_that_is_only_queued_can_still_be_cancelled(h):
    instance = Saga("s", step("p", pivot=True)).start()
    assert instance.cancel() is True
    h.run()
    assert (instance.state, h.calls) == ("COMPENSATED", [])


@pytest.mark.parametrize(("error", "atomic"), [(Reject("no"), False), (KeyError(), True), (KeyError(), "other")])
def test_a_pivot_that_is_known_not_to_have_happened_compensates(h, error, atomic):
    instance = Saga("s", step("a"), step("p", raising(error), pivot=True, atomic=atomic)).start()
    h.finish()
    assert (instance.state, h.calls[-1]) == ("COMPENSATED", "undo_a")


@pytest.fixture
def unknown(h):
    """A saga whose at-most-once pivot may have happened."""
    h.fail("p", when="after")
    instance = Saga("s", step("a"), step("p", pivot=True), step("z", lambda ctx: ctx.results["p"]), deadline=5).start()
    h.finish()
    h.advance(3600)
    return instance


def test_an_unknown_pivot_is_never_guessed_nor_repeated(h, unknown):
    assert unknown.cancel() is False
    with pytest.raises(NotAllowed, match="at most once"):
        unknown.resume()
    h.finish()
    assert (ending(unknown), h.calls) == (("FAILED", "error"), ["a", "p"])


def test_resolving_a_pivot_as_happened_goes_forward_with_the_person_s_result(h, unknown):
    unknown.resolve("p", True, result={"id": 7}, note="Seen at the provider.")
    h.run()
    assert (ending(unknown), unknown.results["z"]) == (COMPLETED, {"id": 7})
    assert unknown.history.get(event="resolved").note == "Seen at the provider."


def test_resolving_a_pivot_as_not_happened_compensates(h, unknown):
    unknown.resolve("p", False)
    h.run()
    assert (unknown.state, h.calls) == ("COMPENSATED", ["a", "p", "undo_a"])


def test_wrong_requests_are_refused_and_change_nothing(h, unknown):
    for error, request in (
        (NotAllowed, lambda: unknown.resolve("a", True)),
        (NotAllowed, lambda: unknown.resolve("no such step", True)),
        (InvalidValue, lambda: unknown.resolve("p", "no")),
        (InvalidValue, lambda: unknown.resolve("p", True, object())),
    ):
        with pytest.raises(error):
            request()
    assert ending(unknown)[0] == "FAILED"
    unknown.resolve("p", True)
    with pytest.raises(NotAllowed):
        unknown.resolve("p", False)
    with pytest.raises(NotAllowed):
        unknown.resume()


def test_a_refusal_after_an_unknown_attempt_leaves_the_pivot_unknown(h):
    h.fail("p", when="after")
    h.fail("p", Reject("duplicate"))
    instance = Saga("s", step("a"), step("p", pivot=True, retry=Retry(3))).start()
    h.finish()
    assert (instance.state, h.calls) == ("FAILED", ["a", "p"])


@pytest.mark.parametrize(("error", "state"), [(None, "COMPLETED"), (Reject(), "COMPENSATED"), (KeyError(), "FAILED")])
def test_a_pivot_s_late_report_settles_it_if_it_can(h, error, state):
    seen = []

    def slow(ctx):
        h.advance(61)
        seen.append(instance.state)
        return error and raising(error)(ctx)

    instance = Saga("s", step("a"), step("p", slow, pivot=True), step("z")).start()
    h.run()
    assert (seen, instance.state) == (["FAILED"], state)


def test_a_pivot_that_lands_after_a_person_said_it_had_not_goes_to_a_person_again(h):
    def slow(ctx):
        h.advance(61)
        instance.resolve("p", False)
        h.run()

    instance = Saga("s", step("a"), step("p", slow, pivot=True)).start()
    h.run()
    follow_up = instance.children.get()
    assert (instance.state, follow_up.state) == ("COMPENSATED", "FAILED")
    follow_up.resolve("p", True, note="Called the parcel back.")
    assert follow_up.state == "COMPENSATED"


@pytest.mark.parametrize("error", [KeyError(), Reject()])
def test_after_the_pivot_a_required_step_that_fails_needs_a_person_and_an_optional_one_does_not(h, error):
    parts = step("a"), step("p", pivot=True), step("y", raising(error), optional=True, compensate=None)
    instance = Saga("s", *parts, step("z", raising(error))).start()
    h.finish()
    assert (instance.state, h.calls) == ("FAILED", ["a", "p", "y", "z"])


def test_after_the_pivot_a_required_atomic_step_is_as_patient_as_a_compensation(h):
    h.fail("z", times=20)
    instance = Saga("s", step("p", pivot=True), step("z", atomic=True)).start()
    h.finish()
    assert ending(instance) == COMPLETED


def test_after_the_pivot_a_sleep_outlasts_the_deadline_and_a_wait_that_times_out_needs_a_person(h):
    instance = Saga("s", step("a"), step("p", pivot=True), Sleep("z", 60), WaitFor("w", timeout=5), deadline=5).start()
    h.finish()
    assert ending(instance) == ("FAILED", "timed_out")
    instance.resume()
    assert instance.signal("w", "at last")
    assert (ending(instance), h.calls) == (COMPLETED, ["a", "p"])


@pytest.mark.parametrize("compensation", [False, True])
@pytest.mark.parametrize(("mend", "keys"), [(lambda s: s.resume(), 1), (lambda s: s.resolve("b", False), 2)])
def test_resume_renews_the_budget_under_the_same_key_and_resolve_under_a_new_one(h, compensation, mend, keys):
    seen = []
    h.fail("b", when="after", times=3, compensation=compensation)
    if compensation:
        parts = step("a"), step("b", undo=seen.append, compensate_retry=Retry(2)), step("c", raising(Reject()))
    else:
        parts = step("a", pivot=True), step("b", seen.append, retry=Retry(2))
    instance = Saga("s", *parts).start()
    h.finish()
    assert instance.state == "FAILED"
    mend(instance)
    h.finish()
    assert instance.state == ("COMPENSATED" if compensation else "COMPLETED")
    assert (len(seen), len({ctx.idempotency_key for ctx in seen})) == (4, keys)


def test_resolving_a_compensation_as_happened_goes_on_to_the_earlier_ones(h):
    instance = Saga("s", step("a"), step("b", undo=raising(Reject())), step("c", raising(Reject("no")))).start()
    h.run()
    instance.resolve("b", True, note="Refunded by hand.")
    h.run()
    assert (ending(instance), h.calls[3:]) == (("COMPENSATED", "no"), ["undo_b", "undo_a"])


def test_an_at_most_once_step_that_only_refused_may_be_resumed(h):
    h.fail("z", Reject())
    instance = Saga("s", step("p", pivot=True), step("z")).start()
    h.run()
    instance.resume()
    h.run()
    assert ending(instance) == COMPLETED


def test_a_step_behind_a_barrier_that_was_closed_can_be_resumed(h):
    h.fail("z")
    instance = Saga("s", step("p", pivot=True), step("z", atomic="other", retry=Retry(1))).start()
    h.finish()
    instance.resume()
    h.finish()
    assert (ending(instance), Effect.of(instance, "other")) == (COMPLETED, ["z"])


@pytest.mark.parametrize("retry_has_run", [False, True])
def test_an_attempt_that_answers_after_it_was_resolved_as_not_happened_needs_a_person(h, retry_has_run):
    def pay(ctx):
        if ctx.attempt == 1:
            h.advance(61)
            instance.resolve("pay", happened=False)
            if retry_has_run:
                h.run()

    instance = Saga("s", step("p", pivot=True), step("pay", pay)).start()
    h.finish()
    doubled = instance.children.get()
    assert (ending(instance), h.calls, doubled.state) == (COMPLETED, ["p", "pay", "pay"], "FAILED")
    assert "may be doubled" in doubled.last_error
    doubled.resolve("pay", happened=True, note="Took one payment back.")
    assert doubled.state == "COMPENSATED"


def test_the_action_s_result_cannot_pass_for_its_stuck_compensation(h):
    charge = step("charge", undo=raising(OSError()), compensate_retry=Retry(1))
    instance = Saga("s", charge, step("ship", raising(Reject()))).start()
    h.finish()
    with pytest.raises(NotAllowed, match="compensation"):
        instance.resolve("charge", happened=True, result="ch_1")


def test_a_saga_may_say_that_it_cannot_be_cancelled(h):
    repayment = Saga("repayment", step("repay"), Sleep("z", 9), cancellable=False)
    alone, parent = repayment.start(), Saga("parent", Child(repayment)).start()
    h.run()
    assert (alone.cancel(), parent.cancel()) == (False, True)
    h.finish()
    assert (alone.state, parent.children.get().state) == ("COMPLETED", "COMPENSATED")
