"""Conditions, branches, waits, sleeps, remote steps and locks."""

from datetime import timedelta
from decimal import Decimal

import pytest
from django.db import transaction

from sagas import Child, InvalidValue, Parallel, Reject, Remote, Retry, Saga, Sleep, Step, WaitFor
from sagas.models import Lock
from tests.engine.behaviour.helpers import COMPLETED, ending, events, raising, step
from tests.engine.lab.models import Effect

REFUSED = step("refused", raising(Reject("no")))


def never(ctx):
    return False


def test_a_skipped_part_has_no_result_and_is_not_compensated(h):
    child = Child(Saga("kid", step("k")), when=never)
    parts = step("a", when=never), WaitFor("w", when=never), Sleep("z", 9, when=never), child
    instance = Saga("s", *parts, step("b", when=lambda ctx: ctx.results["a"] is None), REFUSED).start()
    h.run()
    assert h.calls == ["b", "refused", "undo_b"]
    assert instance.results == {"a": None, "w": None, "z": None, "kid": None, "b": "b"}


def test_a_condition_is_decided_once(h):
    answers = [False, True]
    h.fail("a")
    instance = Saga("s", step("a", when=lambda ctx: answers.pop(), retry=Retry(2))).start()
    h.finish()
    assert (instance.results, answers) == ({"a": "a"}, [False])


@pytest.mark.parametrize(("optional", "state"), [(False, "COMPENSATED"), (True, "COMPLETED")])
def test_a_condition_that_raises_fails_its_step_with_nothing_to_undo(h, optional, state):
    instance = Saga("s", step("a", when=raising(KeyError()), optional=optional)).start()
    h.finish()
    assert (instance.state, h.calls) == (state, [])


def test_nested_branches_join_once_and_are_undone_in_reverse_order_of_completion(h):
    branches = Parallel([Sleep("z", 5), step("slow")], [step("a"), Parallel(step("b"), step("c"))])
    instance = Saga("s", branches, Parallel(step("d"), step("e", when=never)), REFUSED).start()
    h.run()
    assert h.calls == ["a", "b", "c"]
    h.finish()
    done = ["a", "b", "c", "slow", "d"]
    assert (instance.reason, h.calls) == ("no", [*done, "refused", *(f"undo_{name}" for name in reversed(done))])


def test_when_a_branch_fails_nothing_new_starts_and_waits_sleeps_and_children_end(h):
    child = Child(Saga("kid", step("k"), WaitFor("w")))
    others = [WaitFor("w"), step("x")], [Sleep("long", 999), step("y")], child
    instance = Saga("s", step("a"), Parallel([Sleep("z", 1), REFUSED], *others)).start()
    h.run()
    h.advance(1)
    assert (ending(instance), h.calls) == (("COMPENSATED", "no"), ["a", "k", "refused", "undo_k", "undo_a"])
    assert instance.signal("w") is False


def test_when_a_branch_fails_a_running_attempt_times_out_before_anything_is_undone(h):
    h.crash("hung", when="after")
    instance = Saga("s", step("a"), Parallel(step("hung", retry=Retry(5)), REFUSED)).start()
    h.run()
    assert (instance.state, h.calls) == ("COMPENSATING", ["a", "hung", "refused"])
    h.advance(60)
    assert (ending(instance), h.calls[3:]) == (("COMPENSATED", "no"), ["undo_hung", "undo_a"])


def test_after_the_pivot_a_stuck_branch_does_not_hold_up_the_other(h):
    h.fail("a", Reject())
    instance = Saga("s", step("p", pivot=True), Parallel(step("a"), [step("b"), step("c")]), step("d")).start()
    h.run()
    assert (instance.state, h.calls) == ("FAILED", ["p", "b", "c"])
    instance.resume()
    h.run()
    assert (ending(instance), h.calls[3:]) == (COMPLETED, ["a", "d"])


@pytest.mark.parametrize("early", [False, True])
@pytest.mark.parametrize(("payload", "result"), [({"n": Decimal(1)}, {"n": "1"}), (None, None), (False, False)])
def test_the_first_signal_wins_and_an_early_one_is_kept(h, early, payload, result):
    instance = Saga("s", step("a"), WaitFor("w"), step("b", lambda ctx: [ctx.results["w"]])).start()
    if not early:
        h.advance(timedelta(days=999))
    assert (instance.signal("w", payload), instance.signal("w", "second")) == (True, False)
    h.run()
    assert (ending(instance), instance.results["b"], instance.signal("w")) == (COMPLETED, [result], False)


def test_a_signal_joins_the_caller_s_transaction_and_is_checked(h):
    instance = Saga("s", step("a"), WaitFor("w")).start()
    with transaction.atomic():
        instance.signal("w", "rolled back")
        transaction.set_rollback(True)
    for name, payload in (("a", None), ("typo", None), ("w", object())):
        with pytest.raises(InvalidValue):
            instance.signal(name, payload)
    assert instance.signal("w", "kept")


@pytest.mark.parametrize(
    ("on_timeout", "expected", "last"),
    [("compensate", ("COMPENSATED", "timed_out"), "undo_a"), ("continue", COMPLETED, "b")],
)
def test_a_wait_times_out_from_when_it_began(h, on_timeout, expected, last):
    wait = WaitFor("w", timeout=timedelta(days=2), on_timeout=on_timeout)
    instance = Saga("s", Sleep("z", timedelta(days=1)), step("a"), wait, step("b")).start()
    h.advance(timedelta(days=3, seconds=-1))
    assert instance.state == "STARTED"
    h.advance(1)
    assert (ending(instance), h.calls[-1], instance.results.get("w")) == (expected, last, None)
    assert instance.signal("w") is False


def test_a_signal_for_a_wait_that_was_skipped_is_too_late(h):
    instance = Saga("s", WaitFor("w", when=never), Sleep("z", 5)).start()
    h.run()
    assert instance.signal("w") is False


def test_a_sleep_lasts_its_duration_unless_a_cancel_or_the_deadline_cuts_it_short(h):
    full, cancelled = (Saga("s", Sleep("none", 0), Sleep("z", 100)).start() for _ in range(2))
    timed = Saga("t", Sleep("z", 100), deadline=50).start()
    h.advance(99)
    cancelled.cancel()
    assert [ending(each)[1] for each in (full, cancelled, timed)] == ["", "cancelled", "timed_out"]
    assert full.state == "STARTED"
    h.advance(1)
    assert ending(full) == COMPLETED


def billing(**options):
    def arguments(ctx):
        return {"key": ctx.action_key, "total": Decimal("1.50")}

    invoice = Remote("billing.invoice", kwargs=arguments, reject_if=lambda result: result.get("refusal"))
    return Step(invoice, compensate=Remote("billing.void", kwargs=arguments), **options)


def test_a_remote_step_sends_its_kwargs_and_its_reply_is_the_result(h):
    sent = []
    h.stubs.update({"billing.invoice": lambda ctx: ctx.kwargs, "billing.void": sent.append})
    instance = Saga("s", billing(), REFUSED).start()
    h.run()
    [void] = sent
    assert instance.state == "COMPENSATED" and void.kwargs["total"] == "1.50"
    assert instance.results["billing.invoice"] == void.kwargs == void.result


@pytest.mark.parametrize(
    ("answer", "reason", "undone"),
    [
        ({"refusal": "no_credit"}, "no_credit", False),
        ({"refusal": True}, "rejected", False),
        (raising(OSError()), "error", True),
        ("not what reject_if expects", "error", True),
    ],
)
def test_only_reject_if_makes_a_remote_failure_a_known_one(h, answer, reason, undone):
    h.stubs.update({"billing.invoice": answer, "billing.void": None})
    instance = Saga("s", billing()).start()
    h.finish()
    assert (ending(instance), "billing.void" in h.calls) == (("COMPENSATED", reason), undone)


@pytest.mark.parametrize(("retry", "second"), [(None, "billing.void"), (Retry(2), "billing.invoice")])
def test_a_remote_task_whose_reply_is_lost_is_sent_again_only_under_retry(h, retry, second):
    h.stubs.update({"billing.invoice": {}, "billing.void": None})
    h.crash("billing.invoice", when="after")
    Saga("s", billing(retry=retry, timeout=30)).start()
    h.run()
    h.advance(29)
    assert h.calls == ["billing.invoice"]
    h.finish()
    assert h.calls == ["billing.invoice", second]


def test_a_late_remote_reply_is_compensated_again(h):
    h.stubs.update({"billing.invoice": lambda ctx: h.advance(61) or {}, "billing.void": None})
    instance = Saga("s", billing()).start()
    h.run()
    assert h.calls == ["billing.invoice", "billing.void", "billing.void"]
    assert "late" in events(instance, "billing.invoice")


@pytest.fixture
def locker(h):
    saga = Saga("s", step("enter"), WaitFor("go"))
    return lambda *names: saga.start(lock=names)


def entered(*instances):
    return [bool(Effect.of(instance)) for instance in instances]


def test_sagas_of_any_type_that_share_a_name_run_one_at_a_time_oldest_first(h, locker):
    first, second, apart = locker("x"), locker("x"), locker("y")
    third = Saga("t", step("enter")).start(lock="x")
    assert not Lock.objects.filter(held=True).exists(), "start only records the wish"
    h.run()
    assert entered(first, second, third, apart) == [True, False, False, True]
    first.signal("go")
    h.run()
    assert entered(second, third) == [True, False]
    second.cancel()
    h.run()
    assert ending(third) == COMPLETED and third.results == {"enter": "enter"}


def test_all_names_are_taken_at_once_and_nobody_overtakes(h, locker):
    sagas = locker("x"), locker("y", "x"), locker("x", "y", "y"), locker("y")
    for turn, instance in enumerate(sagas):
        h.run()
        assert entered(*sagas) == [position <= turn for position in range(4)]
        instance.signal("go")
    h.run()
    assert not Lock.objects.exists()


def test_a_lock_is_held_through_compensation_and_failure(h, locker):
    first, second = locker("x"), locker("x")
    h.run()
    h.fail("enter", Reject(), compensation=True)
    first.cancel()
    h.finish()
    assert (first.state, entered(second)) == ("FAILED", [False])
    first.resume()
    h.run()
    assert entered(second) == [True]


def test_the_deadline_runs_while_waiting_and_a_waiter_that_gives_up_leaves_the_line(h, locker):
    locker("x")
    impatient = Saga("t", step("enter"), deadline=30).start(lock=["x", "y"])
    behind = locker("y")
    h.run()
    h.advance(30)
    assert (ending(impatient), entered(impatient, behind)) == (("COMPENSATED", "timed_out"), [False, True])


def test_a_repeated_start_takes_no_second_place_in_line(h):
    saga = Saga("s", Parallel(step("a"), step("b")), step("p", pivot=True))
    instances = [saga.start(key="k", lock=[7]), saga.start(key="k", lock=[7]), saga.start(lock="7")]
    h.run()
    assert [each.state for each in instances] == ["COMPLETED"] * 3 and not Lock.objects.exists()
