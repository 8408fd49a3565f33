"""A real worker with today's code takes the messages that the release left in Redis."""

import os
import subprocess
import sys
from contextlib import contextmanager

import pytest
from redis import Redis

from sagas.testing import Harness
from testbed.shop import eventually
from tests.upgrade import recording
from tests.upgrade.aftermath import end_everything
from tests.upgrade.endings import (
    ENDINGS,
    WITH_REPLIES,
    assert_calls_are_the_releases,
    assert_orders_ended_rightly,
    endings,
    open_sagas,
)
from tests.upgrade.sagas import booking

# It commits, and so uses up the upgraded databases. Django runs such a test last; there can be only one.
pytestmark = [pytest.mark.servers, pytest.mark.django_db(databases="__all__", transaction=True)]

WITH_MESSAGES = WITH_REPLIES | {"remote task queued": ("COMPLETED", ["invoice", "post"])}
EXPECTED = ENDINGS | WITH_MESSAGES
PATIENCE = 60


@contextmanager
def worker(queues):
    """One process, so that it takes each queue's messages in order. There is no beat, so nothing sweeps unasked."""
    command = [sys.executable, "-m", "celery", "-A", "sagaproject", "worker", "-c", "1", "-Q", ",".join(queues)]
    with subprocess.Popen([*command, "--without-mingle", "--without-gossip"], cwd=recording.ROOT) as process:
        try:
            yield
        finally:
            process.terminate()


def wait_for(*cases):
    eventually(lambda: all(endings().get(case) == EXPECTED[case] for case in cases), PATIENCE)


def test_a_worker_understands_every_kind_of_queued_message(release):
    queues = release["queues"]
    redis = Redis.from_url(os.environ["TEST_REDIS_URL"])
    redis.delete(*queues)  # of what other tests have sent
    with redis, worker(queues):
        for queue in ("celery", "parcels", "billing"):
            redis.lpush(queue, *map(recording.to_redis, queues[queue]))

        # No sweep has run, so only its own message can have moved each of these.
        wait_for("queued", "queued on its own queue", "half joined", "subscriber queued")  # sagas.step
        wait_for("undo queued", "children being recalled", "late follow-up")  # sagas.compensate
        wait_for("remote task queued", "remote reply queued", "abandoned in an ended saga")  # sagas.reply
        wait_for("remote error queued")  # sagas.reply_error
        assert "crashed" in [entry.event for entry in booking.get("crash note queued").history]  # sagas.crashed
        assert endings()["message lost twice"] == ("STARTED", [])

        redis.lpush("sweep", *map(recording.to_redis, queues["sweep"]))
        wait_for("backing off", "parent not woken", "event unrelayed in another database")  # sagas.sweep
        wait_for("message lost twice")  # a sweep sends it again only if a sagas.marker has arrived

    with Harness() as harness:
        end_everything(harness)
    assert open_sagas() == []
    assert endings() == EXPECTED
    assert_calls_are_the_releases(release, but_for=WITH_MESSAGES)
    assert_orders_ended_rightly()
