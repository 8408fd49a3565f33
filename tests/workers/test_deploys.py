"""Workers stop, fall behind, and change their code and settings while sagas are in flight."""

import time

import pytest
from django.db import connection

from sagas.engine import sweep
from testbed import world
from testbed.runs import DONE, RELEASED, start
from testbed.stage.sagas import SHORT, define_release


def test_a_warm_shutdown_finishes_the_running_step_and_starts_no_more(cluster):
    slow = start("plain", charge="hold effect").has("held", "charge")
    start("plain").ends("COMPLETED")
    brief = start("plain", reserve="stop_worker effect")  # quick enough to hand off, were the worker not stopping
    world.wait(lambda: world.notes(cluster.worker.pid, "stopping"))
    slow.release("charge")
    assert cluster.worker.wait(world.PATIENCE) == 0
    assert (slow.effects, brief.effects) == (["reserve", "charge"], ["reserve"])
    cluster.run_as_usual()
    for run in (slow, brief):
        run.ends("COMPLETED", DONE)
        assert run.names("began") == DONE


def test_a_backlog_is_not_sent_again_and_spends_no_timeout_and_two_beats_double_nothing(cluster):
    napping = start("napping").records("succeeded", "reserve")
    cluster.worker.kill_all()
    cluster.spawn_beat().ready()
    runs, until = [start("hasty first") for _ in range(100)], time.monotonic() + SHORT + sweep.GRACE
    while time.monotonic() < until:
        sweep.sweep()  # as a worker on the sweep's own queue would
        time.sleep(0.1)
    assert all(len(run.notes("sent")) <= 1 for run in runs)
    assert cluster.queued()["sagas.marker"] <= 5
    cluster.worker = cluster.spawn_worker()
    firsts = [run.ends("COMPLETED").history.first().event for run in runs]
    assert firsts.count("succeeded") >= 90  # a stalled machine may time out those that are running
    assert sum(len(run.notes("sent")) > 1 for run in runs) < 50
    napping.ends("COMPLETED", DONE)
    assert napping.names("began") == DONE


def test_sagas_keep_the_promises_that_they_started_with_across_a_deploy(cluster):
    past_pivot = start("moved pivot", ship="reject").records("succeeded", "charge")
    unknown = start("made atomic", charge="effect raise").records("failed", "charge")
    reshaped = start("reshaped").records("succeeded", "reserve")
    old, new = cluster.worker, cluster.spawn_worker(release="new")
    define_release("new")
    try:
        # The old worker takes these first, and drops what it does not know.
        novel = [start("brand new"), start("reshaped")]
        novel[1].instance.signal("go")
        novel[0].has("task", "charge")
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
        assert reshaped.notes("began", "wrap")[0].release == "new"
    finally:
        define_release("old")


@pytest.mark.on("stock", "recommended-chained")
def test_no_time_zone_bends_a_sleep_a_backoff_or_a_deadline(cluster):
    """This process is in Chicago with USE_TZ. The worker is 19 hours or more ahead, without it."""
    cluster.worker.kill_all()
    connection.cursor().execute("ALTER DATABASE lab SET timezone = 'Asia/Kathmandu'")
    cluster.spawn_worker(USE_TZ=False, TIME_ZONE="Pacific/Kiritimati").ready()
    napping, unanswered = start("napping", charge="raise"), start("approval")
    retrying = start("retrying", ship="reject", undo_charge=["raise", "effect"])
    assert unanswered.ends("COMPENSATED", RELEASED).reason == "timed_out"
    retrying.ends("COMPENSATED")
    napping.records("failed", "charge")
    cluster.let_sweeps_pass()
    reserve, charge = napping.notes("began")  # and no retry, which is ten minutes off
    assert charge.at - reserve.at >= SHORT
    assert napping.instance.state == "STARTED"  # its deadline is an hour off
    assert abs(napping.instance.history.last().at.timestamp() - charge.at) < 600
