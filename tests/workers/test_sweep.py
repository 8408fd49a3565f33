"""The sweep, called from here while no worker runs."""

import time
from unittest import mock

import pytest
from celery.exceptions import SoftTimeLimitExceeded

from sagas.engine import sweep
from sagas.models import QueueMark, SagaInstance
from testbed.runs import start

pytestmark = pytest.mark.on("threads")


def test_markers_are_rare_behind_a_backlog_and_prompt_once_it_has_gone(cluster):
    def markers_after_a_sweep():
        an_hour_unanswered = {"unanswered_since": time.time() - 3600, "sent_at": time.time() - 5, "drained_to": 0}
        QueueMark.objects.update_or_create(an_hour_unanswered, name="")
        sweep.sweep()
        return cluster.queued()["sagas.marker"]

    cluster.stop_processes()
    cluster.client.flushall()
    SagaInstance.objects.filter(id=start("plain").id).update(queued_at=1)
    for _ in range(sweep.SHORT_QUEUE):
        cluster.app.send_task("sagas.sweep")
    assert markers_after_a_sweep() == 0
    cluster.client.flushall()
    assert markers_after_a_sweep() == 1


def test_a_time_limit_in_the_sweep_is_not_blamed_on_a_saga(cluster):
    run = start("hibernating").records("succeeded", "reserve")
    cluster.stop_processes()
    SagaInstance.objects.filter(id=run.id).update(due_at=0)
    with mock.patch("sagas.engine.store.read", side_effect=SoftTimeLimitExceeded), pytest.raises(SoftTimeLimitExceeded):
        sweep.sweep()
    assert run.instance.state == "STARTED"
