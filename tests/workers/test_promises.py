"""What a step is promised, with nothing wrong but the step."""

import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connections, transaction

from sagas import KeyConflict, NotAllowed
from sagas.models import SagaInstance
from testbed.configurations import MAIN_CONFIGURATIONS
from testbed.runs import DONE, REFUNDED, RELEASED, Run, names, start
from testbed.scripts import attempts, scripted
from testbed.stage import internals
from testbed.stage.moves import heartbeat, hold, hold_with_heartbeats, lock_row, raise_error, reject, take_effect
from testbed.stage.sagas import (
    SHORT,
    atomic_order_with_timeout,
    order,
    order_awaiting_approval,
    order_with_children,
    order_with_deadline_before_retry,
    order_with_double_timeout,
    order_with_failing_on_end,
    order_with_pivot,
    order_with_pivot_and_timeout,
    order_with_three_attempts,
    order_with_timeout,
    order_with_timeouts_and_retries,
    orders_with_ten_deadlines,
    other_database_order_with_timeout,
)

pytestmark = [pytest.mark.usefixtures("cluster"), pytest.mark.on(*MAIN_CONFIGURATIONS, "pgbouncer", "threads")]


def test_a_deadline_compensates_a_step_whose_outcome_is_unknown():
    run = start(order_with_deadline_before_retry, charge=[take_effect, raise_error])
    assert run.ends("COMPENSATED", REFUNDED).reason == "timed_out"


def test_heartbeats_keep_a_slow_step_alive():
    run = start(order_with_double_timeout, charge=[hold_with_heartbeats, take_effect])
    run.wait(lambda: run.calls("charge"))
    time.sleep(2 * SHORT + 2)  # past its timeout, and the sweep after that
    run.release("charge").ends("COMPLETED", DONE)


def test_a_charge_that_raises_is_refunded():
    run = start(order, charge=[take_effect, raise_error])
    assert run.ends("COMPENSATED", REFUNDED).last_error == "charge: RuntimeError: boom"
    assert run.calls("undo_charge")[0].action_key == run.calls("charge")[0].key


@pytest.mark.parametrize(
    "saga", [atomic_order_with_timeout, other_database_order_with_timeout], ids=["atomic", "other"]
)
def test_an_atomic_step_past_its_timeout_never_lands(saga):
    run = start(saga, charge=[hold, take_effect])
    assert run.ends("COMPENSATED", RELEASED).reason == "timed_out"
    run.release("charge").wait_for_task("FAILURE", "charge")
    assert run.effects == RELEASED


def test_a_plain_step_that_lands_after_the_end_is_compensated_again():
    run = start(order_with_timeout, charge=[hold, take_effect])
    run.ends("COMPENSATED", ["reserve", "undo_charge", "undo_reserve"])
    run.release("charge").wait_for_child().ends("COMPENSATED")
    run.ends("COMPENSATED", ["reserve", "undo_charge", "undo_reserve", "charge", "undo_charge"])
    (charge,), (first, second) = run.calls("charge"), run.calls("undo_charge")
    assert second.action_key == first.action_key == charge.key
    assert second.key != first.key


def test_a_plain_step_that_lands_during_its_compensation_is_compensated_again():
    run = start(order_with_timeout, charge=[hold, take_effect], undo_charge=[take_effect, hold])
    run.wait_until_held("undo_charge")
    run.release("charge").wait_for_history("late", "charge").release("undo_charge")
    run.ends("COMPENSATED", ["reserve", "undo_charge", "charge", "undo_charge", "undo_reserve"])


def test_a_late_attempt_after_a_successful_retry_refunds_nothing():
    run = start(order_with_timeouts_and_retries, charge=attempts([hold, take_effect], [take_effect]))
    run.ends("COMPLETED")
    run.release("charge").wait_for_history("late", "charge").ends("COMPLETED")
    assert "undo_charge" not in names(run.calls())
    assert not run.instance.children.exists()
    assert len({each.key for each in run.calls("charge")}) == 1


def test_a_hung_atomic_step_cannot_keep_its_row_locks_from_a_compensation():
    run = start(
        atomic_order_with_timeout,
        reserve=[lock_row, take_effect],
        charge=[lock_row, take_effect, hold],
        undo_reserve=[lock_row, take_effect],
    )
    run.ends("COMPENSATED", RELEASED)
    assert not run.finished_calls("charge")
    run.release("charge").wait_for_task("FAILURE", "charge").ends("COMPENSATED", RELEASED)


def test_a_heartbeat_tells_an_attempt_that_it_was_given_up():
    run = start(order_with_timeout, charge=[hold, heartbeat, take_effect])
    run.ends("COMPENSATED")
    run.release("charge")
    run.wait(lambda: run.abandoned_calls("charge") and run.finished_calls("charge"))
    assert "charge" not in run.effects


def test_on_end_that_raises_compensates_nothing_and_alone_is_resumed():
    run = start(order_with_failing_on_end)
    stuck = run.ends("FAILED", DONE)
    run.release("on_end")
    stuck.resume()
    run.ends("COMPLETED", [*DONE, "on_end"])


def test_a_saga_that_races_its_deadline_completes_or_is_undone_never_both(cluster):
    runs = [start(saga) for saga in orders_with_ten_deadlines * 2]
    states = [run.ends().state for run in runs]
    cluster.let_sweeps_pass()
    assert set(states) == {"COMPLETED", "COMPENSATED"}
    for run, state in zip(runs, states, strict=True):
        done = [name for name in run.effects if name in DONE]
        run.ends(state, DONE if state == "COMPLETED" else [*done, *(f"undo_{name}" for name in reversed(done))])


def test_a_rejected_first_step_ends_the_saga_and_the_sweep_leaves_it_alone(cluster):
    run = start(order, reserve=[take_effect, reject])
    ended = run.ends("COMPENSATED", [])
    cluster.let_sweeps_pass()
    assert (ended.reason, run.instance.version, names(run.calls())) == ("refused", ended.version, ["reserve"])


def test_a_compensation_has_a_budget_of_its_own():
    run = start(
        order_with_three_attempts,
        charge=[raise_error],
        undo_charge=attempts([raise_error], [raise_error], [take_effect]),
    )
    run.ends("COMPENSATED", ["reserve", "undo_charge", "undo_reserve"])
    assert names(run.calls()) == ["reserve", *["charge"] * 3, *["undo_charge"] * 3, "undo_reserve"]


def test_a_compensation_that_keeps_failing_backs_off_and_waits_for_an_operator():
    run = start(
        order_with_three_attempts,
        ship=[reject],
        undo_charge=attempts([raise_error], [raise_error], [raise_error], [take_effect]),
    )
    stuck = run.ends("FAILED", ["reserve", "charge"])
    first, second, third = run.calls("undo_charge")
    assert second.at - first.at >= 0.5
    assert third.at - second.at >= 1
    stuck.resume()
    run.ends("COMPENSATED", REFUNDED)
    assert len({each.key for each in run.calls("undo_charge")}) == 1


def test_a_cancel_during_compensation_changes_nothing():
    run = start(order, ship=[reject], undo_charge=[hold, take_effect]).wait_until_held("undo_charge")
    assert run.instance.cancel()
    assert run.release("undo_charge").ends("COMPENSATED", REFUNDED).reason == "refused"


def test_a_cancel_lets_the_running_attempt_finish_then_undoes_it():
    run = start(order, charge=[hold, take_effect]).wait_until_held("charge")
    assert run.instance.cancel()
    run.release("charge").ends("COMPENSATED", REFUNDED)


@pytest.mark.parametrize(
    ("happened", "state", "effects"), [(True, "COMPLETED", ["ship"]), (False, "COMPENSATED", ["undo_reserve"])]
)
def test_an_unknown_pivot_is_never_guessed(happened, state, effects):
    run = start(order_with_pivot, charge=[raise_error])
    stuck = run.ends("FAILED", ["reserve"])
    assert not stuck.cancel()
    with pytest.raises(NotAllowed):
        stuck.resume()
    stuck.resolve("charge", happened)
    run.ends(state, ["reserve", *effects])


def test_a_late_result_takes_an_unknown_pivot_forward():
    run = start(order_with_pivot_and_timeout, charge=[hold, take_effect])
    run.ends("FAILED", ["reserve"])
    run.release("charge").wait_for_history("succeeded", "charge").ends("COMPLETED", DONE)


def test_a_repeated_message_repeats_no_effect_and_no_later_link(cluster):
    def repeat(*steps):
        for step in steps:
            link = cluster.app.signature("sagas.step", [str(run.id), "ship"], immutable=True)
            cluster.app.send_task("sagas.step", [str(run.id), step], chain=[link], link_error=errback)

    errback = cluster.app.signature("sagas.failed")
    run = start(order, charge=[hold, take_effect])
    repeat("reserve", "reserve")
    run.wait_until_held("charge")
    repeat("charge")
    run.wait_for_task("IGNORED", "reserve", times=2).wait_for_task("IGNORED", "charge")
    run.release("charge").ends("COMPLETED")
    repeat("reserve", "charge")
    run.wait_for_task("IGNORED", "reserve", times=3).wait_for_task("IGNORED", "charge", times=2)
    run.wait_for_task("SUCCESS", "ship").ends("COMPLETED", DONE)
    assert names(run.calls()) == DONE
    assert sorted(names(run.finished_tasks("SUCCESS"))) == sorted(DONE)


def test_a_start_that_rolls_back_sends_and_runs_nothing(cluster):
    with transaction.atomic():
        run = start(order)
        transaction.set_rollback(True)
    cluster.let_sweeps_pass()
    assert run.messages() == run.effects == []
    assert not SagaInstance.objects.filter(id=run.id).exists()


def test_a_saga_whose_starter_dies_after_the_commit_still_runs():
    with pytest.raises(ZeroDivisionError), transaction.atomic():
        transaction.on_commit(lambda: 1 / 0)  # no later hook runs
        run = start(order)
    run.ends("COMPLETED", DONE)
    assert run.messages()[0].by == "sagas.sweep"


def test_an_unreadable_saga_is_set_aside_and_the_sweep_handles_the_rest():
    broken, sound = start(order_awaiting_approval), start(order_awaiting_approval)
    broken.wait_for_history("succeeded", "reserve")
    internals.make_unreadable_and_overdue(broken.id)
    assert sound.ends("COMPENSATED", RELEASED).reason == "timed_out"
    assert broken.ends("FAILED").last_error.startswith("Unreadable")


def test_starts_that_race_on_one_key_make_one_saga():
    def race(who):
        try:
            with transaction.atomic():
                line.wait()
                return start(order, {"who": who}, key=key).id
        except KeyConflict:
            return None
        finally:
            connections.close_all()

    for _ in range(3):
        key, line = uuid.uuid4(), threading.Barrier(6)
        with ThreadPoolExecutor(6) as pool:
            ids = list(pool.map(race, "ababab"))
        (winner,) = set(ids) - {None}
        assert ids in ([winner, None] * 3, [None, winner] * 3)
        Run(winner).ends("COMPLETED", DONE)


def test_a_failed_child_undoes_its_siblings_and_its_parent():
    run = start(order_with_children, {"children": [scripted(), scripted(ship=[hold, reject])]})
    run.wait(lambda: run.instance.children.count() == 2)
    sound, failing = (Run(child.id) for child in run.instance.children.order_by("position"))
    sound.ends("COMPLETED", DONE)
    failing.release("ship").ends("COMPENSATED", REFUNDED)
    run.ends("COMPENSATED", RELEASED)
    sound.ends("COMPENSATED", [*DONE, "undo_ship", "undo_charge", "undo_reserve"])
