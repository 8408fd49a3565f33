"""Workers stop, fall behind, and change their code and settings while sagas are in flight."""

import time

import pytest
from django.db import connection

from testbed import world
from testbed.runs import DONE, RELEASED, names, start
from testbed.scripts import attempts
from testbed.stage import internals
from testbed.stage.moves import hold, raise_error, reject, stop_worker, take_effect
from testbed.stage.sagas import (
    SHORT,
    define_new_release,
    define_old_release,
    lone_charge_with_timeout_and_retries,
    order,
    order_awaiting_approval,
    order_with_short_sleep,
    order_with_three_attempts,
)

pytestmark = pytest.mark.slow


def test_a_warm_shutdown_finishes_the_running_step_and_starts_no_more(cluster):
    slow = start(order, charge=[hold, take_effect]).wait_until_held("charge")
    start(order).ends("COMPLETED")
    brief = start(order, reserve=[stop_worker, take_effect])  # quick enough to hand off, were the worker not stopping
    world.wait(lambda: world.notes(cluster.worker.pid, "stopping"))
    slow.release("charge")
    assert cluster.worker.wait(world.PATIENCE) == 0
    assert (slow.effects, brief.effects) == (["reserve", "charge"], ["reserve"])
    cluster.run_as_usual()
    for run in (slow, brief):
        run.ends("COMPLETED", DONE)
        assert names(run.calls()) == DONE


def test_a_backlog_is_not_sent_again_and_spends_no_timeout_and_two_beats_double_nothing(cluster):
    sleeping = start(order_with_short_sleep).wait_for_history("succeeded", "reserve")
    cluster.worker.kill_all()
    cluster.spawn_beat().ready()
    runs = [start(lone_charge_with_timeout_and_retries) for _ in range(100)]
    until = time.monotonic() + SHORT + internals.SWEEP_GRACE
    while time.monotonic() < until:
        internals.run_sweep()  # as a worker on the sweep's own queue would
        time.sleep(0.1)
    assert all(len(run.messages()) <= 1 for run in runs)
    assert cluster.queued()["sagas.marker"] <= 5
    cluster.worker = cluster.spawn_worker()
    firsts = [run.ends("COMPLETED").history.first().event for run in runs]
    assert firsts.count("succeeded") >= 90  # a stalled machine may time out those that are running
    assert sum(len(run.messages()) > 1 for run in runs) < 50
    sleeping.ends("COMPLETED", DONE)
    assert names(sleeping.calls()) == DONE


def test_sagas_keep_the_promises_that_they_started_with_across_a_deploy(cluster):
    old_release = define_old_release()
    past_pivot = start(old_release.moved_pivot, ship=[reject]).wait_for_history("succeeded", "charge")
    unknown = start(old_release.made_atomic, charge=[take_effect, raise_error]).wait_for_history("failed", "charge")
    reshaped = start(old_release.reshaped).wait_for_history("succeeded", "reserve")
    old, new = cluster.worker, cluster.spawn_worker(release="new")
    new_release = define_new_release()
    try:
        # The old worker takes these first, and drops what it does not know.
        novel = [start(new_release.brand_new), start(new_release.reshaped)]
        novel[1].instance.signal("go")
        novel[0].wait(lambda: novel[0].tasks("charge"))
        new.ready()
        novel[0].ends("COMPLETED", ["charge"])
        novel[1].ends("COMPLETED", ["reserve", "insure", "ship"])
        old.terminate()
        old.wait(world.PATIENCE)

        assert not past_pivot.instance.cancel()
        past_pivot.instance.signal("go")
        past_pivot.ends("FAILED", ["reserve", "charge"])
        assert unknown.instance.cancel()
        unknown.ends("COMPENSATED", ["charge", "undo_charge"])
        reshaped.instance.signal("go")
        reshaped.ends("COMPLETED", ["reserve", "wrap", "ship"])
        assert reshaped.calls("wrap")[0].release == "new"
    finally:
        define_old_release()


@pytest.mark.on("stock", "recommended-chained")
def test_no_time_zone_bends_a_sleep_a_backoff_or_a_deadline(cluster):
    """This process is in Chicago with USE_TZ. The worker is 19 hours or more ahead, without it."""
    cluster.worker.kill_all()
    connection.cursor().execute("ALTER DATABASE lab SET timezone = 'Asia/Kathmandu'")
    cluster.spawn_worker(USE_TZ=False, TIME_ZONE="Pacific/Kiritimati").ready()
    sleeping, unanswered = start(order_with_short_sleep, charge=[raise_error]), start(order_awaiting_approval)
    retrying = start(order_with_three_attempts, ship=[reject], undo_charge=attempts([raise_error], [take_effect]))
    assert unanswered.ends("COMPENSATED", RELEASED).reason == "timed_out"
    retrying.ends("COMPENSATED")
    sleeping.wait_for_history("failed", "charge")
    cluster.let_sweeps_pass()
    reserve, charge = sleeping.calls()  # and no retry, which is ten minutes off
    assert charge.at - reserve.at >= SHORT
    assert sleeping.instance.state == "STARTED"  # its deadline is an hour off
    assert abs(sleeping.instance.history.last().at.timestamp() - charge.at) < 600
