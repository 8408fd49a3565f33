import json
from unittest import mock

import pytest

from sagas import Child, Parallel, Reject, Retry, Saga, Sleep, WaitFor
from sagas.errors import NotAllowed
from sagas.execution.handlers.child import ChildHandler
from sagas.models import SagaInstance
from tests.engine.behaviour.helpers import COMPLETED, ending, raising, step

REFUSED = step("refused", raising(Reject("no")))


def kid(*more, **options):
    """A child that refuses the input "bad"."""

    def issue(ctx):
        if ctx.input == "bad":
            raise Reject("bad_input")
        return ctx.input

    return Saga("kid", step("k", issue), *more, **options)


def states(parent):
    return list(parent.children.order_by("id").values_list("state", flat=True))


@pytest.mark.parametrize(
    ("options", "result"),
    [
        ({}, {"k": "parent's"}),
        ({"input": lambda ctx: ctx.results["a"]}, {"k": "a"}),
        ({"each": lambda ctx: iter("xyx")}, [{"k": "x"}, {"k": "y"}, {"k": "x"}]),
        ({"each": lambda ctx: []}, []),
    ],
)
def test_a_child_s_result_is_its_results_or_a_list_of_them(h, options, result):
    instance = Saga("s", step("a"), Child(kid(), name="kids", **options)).start("parent's")
    h.run()
    assert (ending(instance), instance.results["kids"]) == (COMPLETED, result)


def test_results_keep_the_items_order_whichever_child_ends_first(h):
    instance = Saga("s", Child(kid(WaitFor("w")), each=lambda ctx: [1, 2])).start()
    h.run()
    for child in instance.children.order_by("-id"):
        assert instance.state == "STARTED" and child.signal("w")
        h.run()
    assert [each["k"] for each in instance.results["kid"]] == [1, 2]


def test_a_compensated_child_fails_the_parent_and_its_siblings_are_undone_first(h):
    instance = Saga("s", step("a"), Child(kid(), each=lambda ctx: ["x", "bad", "y"]), step("b")).start()
    h.run()
    assert (ending(instance), states(instance)) == (("COMPENSATED", "bad_input"), ["COMPENSATED"] * 3)
    assert h.calls == ["a", "k", "k", "k", "undo_k", "undo_k", "undo_a"]


def test_an_optional_child_that_fails_is_undone_and_the_parent_goes_on(h):
    instance = Saga("s", Child(kid(WaitFor("w")), each=lambda ctx: ["x", "bad"], optional=True), step("b")).start()
    h.run()
    assert (ending(instance), instance.results["kid"]) == (COMPLETED, None)
    assert h.calls == ["k", "k", "undo_k", "b"]


def test_undoing_the_parent_undoes_completed_children_and_theirs(h):
    middle = Saga("middle", step("m"), Parallel(Child(kid()), step("n")))
    instance = Saga("s", step("a"), Child(middle), REFUSED).start()
    h.run()
    assert h.calls[4:] == ["refused", "undo_k", "undo_n", "undo_m", "undo_a"]
    assert set(SagaInstance.objects.values_list("state", "reason")) == {("COMPENSATED", "no")} == {ending(instance)}


@pytest.mark.parametrize("reason", ["cancelled", "timed_out"])
def test_cancel_and_the_parent_s_deadline_reach_open_children(h, reason):
    instance = Saga("s", Child(kid(Sleep("z", 999)), each=lambda ctx: "xy"), deadline=30).start()
    h.run()
    instance.cancel() if reason == "cancelled" else h.advance(30)
    h.run()
    assert (ending(instance), states(instance)) == (("COMPENSATED", reason), ["COMPENSATED"] * 2)


def test_a_child_has_its_own_deadline(h):
    instance = Saga("s", Child(kid(WaitFor("w"), deadline=30))).start()
    h.finish()
    assert ending(instance) == ("COMPENSATED", "timed_out")


@pytest.mark.parametrize("resumed", ["child", "parent"])
@pytest.mark.parametrize(
    "parts", [lambda: [Child(kid(REFUSED))], lambda: [Child(kid()), REFUSED]], ids=["own", "recall"]
)
def test_a_failed_child_makes_the_parent_failed_until_it_is_resumed(h, resumed, parts):
    h.fail("k", Reject(), compensation=True)
    instance = Saga("s", step("a"), *parts()).start()
    h.finish()
    assert (instance.state, states(instance)) == ("FAILED", ["FAILED"]) and "undo_a" not in h.calls
    (instance if resumed == "parent" else instance.children.get()).resume()
    h.run()
    assert (ending(instance), h.calls[-2:]) == (("COMPENSATED", "no"), ["undo_k", "undo_a"])


def test_resuming_a_parent_passes_over_a_child_that_cannot_be_resumed(h):
    h.fail("k", Reject(), compensation=True, times=3)
    instance = Saga("s", Child(Saga("middle", Child(kid(REFUSED))), each=lambda ctx: "xyz")).start()
    h.run()
    seen_to, unreadable, stuck = instance.children.order_by("id")
    seen_to.children.get().resume()  # its parent is FAILED until a worker has looked
    SagaInstance.objects.filter(id=unreadable.id).update(progress="{")
    instance.resume()
    assert stuck.children.get().state == "COMPENSATING"
    with pytest.raises(NotAllowed, match="nor a child that can be resumed"):
        instance.resume()


def test_the_children_s_results_may_together_pass_the_limit_on_one(h):
    h.stubs.update(k="x" * 600_000, b=lambda ctx: sum(len(each["k"]) for each in ctx.results["kid"]))
    instance = Saga("s", Child(kid(), each=lambda ctx: "xy"), step("b")).start()
    h.run()
    assert (ending(instance), instance.results["b"]) == (COMPLETED, 1_200_000)


def test_the_children_s_results_may_each_be_nested_to_the_limit(h):
    deepest = h.stubs["k"] = json.loads("[" * 200 + "]" * 200)
    instance = Saga("s", Child(kid(), each=lambda ctx: "x")).start()
    h.finish()
    assert (ending(instance), instance.results) == (COMPLETED, {"kid": [{"k": deepest}]})


def test_the_parent_is_no_longer_failed_once_its_child_is_resumed(h):
    h.fail("o", when="after")
    h.fail("o", Reject(), compensation=True)
    instance = Saga("s", Child(kid(step("o", optional=True), WaitFor("w")))).start()
    h.run()
    assert instance.state == "FAILED"
    instance.children.get().resume()
    h.run()
    assert instance.state == "STARTED"


@pytest.mark.parametrize("each", [raising(KeyError()), lambda ctx: [1, "not a number"], lambda ctx: None])
def test_items_that_cannot_be_started_start_no_child_and_undo_the_parent(h, each):
    instance = Saga("s", step("a"), Child(kid(input=int), each=each)).start()
    h.finish()
    assert (ending(instance), states(instance), h.calls) == (("COMPENSATED", "error"), [], ["a", "undo_a"])


def test_after_the_pivot_a_compensated_child_needs_a_person_who_may_run_it_again(h):
    h.fail("k", Reject())
    instance = Saga("s", step("p", pivot=True), Child(kid(), each=lambda ctx: "xy")).start()
    h.finish()
    assert (instance.state, states(instance)) == ("FAILED", ["COMPENSATED", "COMPLETED"])
    instance.resume()
    h.finish()
    assert (ending(instance), instance.results["kid"]) == (COMPLETED, [{"k": "x"}, {"k": "y"}])


def test_a_completed_child_cannot_be_cancelled_behind_its_parent(h):
    instance = Saga("s", Child(kid()), WaitFor("w")).start()
    h.run()
    assert instance.children.get().cancel() is False


def test_a_child_s_late_effect_is_undone_after_its_parent_has_ended(h):
    h.stubs["k"] = lambda ctx: h.advance(61)
    instance = Saga("s", Child(kid())).start()
    h.finish()
    assert (instance.state, h.calls) == ("COMPENSATED", ["k", "undo_k", "undo_k"])


def test_a_parent_stays_failed_while_a_check_of_its_children_is_retried(h):
    h.fail("k", Reject(), times=1)
    child = Saga("kid", step("a", compensate_retry=Retry(1)), step("k"), Sleep("z", 5))
    h.fail("undo_a")
    instance = Saga("s", Child(child, each=lambda ctx: "xy")).start()
    h.run()
    assert instance.state == "FAILED"
    with mock.patch.object(ChildHandler, "run", side_effect=OSError) as check:
        h.advance(5)  # the other child ends, and wakes the parent
    assert (instance.state, check.call_count) == ("FAILED", 1)
    h.advance(5)
    assert (instance.state, instance.history.filter(event="stuck").count()) == ("FAILED", 1)
