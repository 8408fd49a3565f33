"""The sweep, called from here while no worker runs."""

import pytest
from celery.exceptions import SoftTimeLimitExceeded

from testbed.runs import start
from testbed.stage import internals
from testbed.stage.sagas import order, order_with_long_sleep

pytestmark = pytest.mark.on("threads")


def test_markers_are_rare_behind_a_backlog_and_prompt_once_it_has_gone(cluster):
    def markers_after_a_sweep():
        internals.leave_markers_unanswered_for_an_hour()
        internals.run_sweep()
        return cluster.queued()["sagas.marker"]

    cluster.stop_processes()
    cluster.client.flushall()
    internals.make_long_queued(start(order).id)
    for _ in range(internals.SHORT_QUEUE):
        cluster.app.send_task("sagas.sweep")
    assert markers_after_a_sweep() == 0
    cluster.client.flushall()
    assert markers_after_a_sweep() == 1


def test_a_time_limit_in_the_sweep_is_not_blamed_on_a_saga(cluster):
    run = start(order_with_long_sleep).wait_for_history("succeeded", "reserve")
    cluster.stop_processes()
    internals.make_overdue([run.id])
    with internals.reading_a_saga_raises(SoftTimeLimitExceeded), pytest.raises(SoftTimeLimitExceeded):
        internals.run_sweep()
    assert run.instance.state == "STARTED"
