"""How long recovery takes, on real workers: python -m benchmarks.recovery [--configuration NAME]

Prints each figure beside its limit, and exits 1 if one is over. Takes under two minutes.
"""

import argparse
import logging
import os
import signal
import sys
import tempfile
import time

import django

os.environ["DJANGO_SETTINGS_MODULE"] = "testbed.stage.settings"
django.setup()

from django.db import transaction  # noqa: E402

from testbed.cluster import Cluster  # noqa: E402
from testbed.configurations import MAIN_CONFIGURATIONS  # noqa: E402
from testbed.runs import DONE, start  # noqa: E402
from testbed.stage.sagas import order  # noqa: E402


def start_for(seconds):
    """Start a saga every half second. Returns them, and how long the slowest start took."""
    runs, slowest, until = [], 0, time.monotonic() + seconds
    while (began := time.monotonic()) < until:
        runs.append(start(order))
        slowest = max(slowest, time.monotonic() - began)
        time.sleep(0.5)
    return runs, slowest


def seconds_to_complete(runs):
    began = time.monotonic()
    for run in runs:
        run.ends("COMPLETED", DONE)
    return time.monotonic() - began


def lost_message(cluster, given):
    cluster.worker.signal_all(signal.SIGSTOP)
    time.sleep(1.5)  # until its blocking read has expired, Redis would still hand it the message
    run = start(order)
    cluster.client.flushall()
    cluster.worker.signal_all(signal.SIGCONT)
    yield "A lost message is made good", seconds_to_complete([run]), 10, "s"


def frozen_broker(cluster, given):
    os.kill(cluster.redis.pid, signal.SIGSTOP)
    runs, slowest = start_for(5)
    os.kill(cluster.redis.pid, signal.SIGCONT)
    yield "Slowest start, Redis frozen", slowest, 1, "s"
    yield "All caught up after it thaws", seconds_to_complete(runs), 10, "s"


def dead_broker(cluster, given):
    cluster.redis.stop(signal.SIGKILL)
    runs, slowest = start_for(given.outage)
    cluster.redis.start()
    yield "Slowest start, Redis down", slowest, 1, "s"
    yield f"All caught up after {given.outage:g} s down", seconds_to_complete(runs), 10, "s"


def backlog(cluster, given):
    """The worst case: no worker takes steps, but the sweep runs, and could send them all again."""
    cluster.stop_processes()
    sweeper, beat = cluster.spawn_worker("-Q", "sweep"), cluster.spawn_beat(SAGAS={"SWEEP_QUEUE": "sweep"})
    for _ in range(given.waiting // 100):
        with transaction.atomic():
            for _ in range(100):
                start(order)
    sweeper.ready()
    beat.ready()
    before = cluster.client.llen("celery")
    cluster.let_sweeps_pass(15)
    growth = (cluster.client.llen("celery") - before) / before
    yield f"Growth of a queue of {before:,} over 15 sweeps", 100 * growth, 5, "%"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--configuration", choices=MAIN_CONFIGURATIONS, default="stock")
    # Left alone, Celery tries at 30 s and at 42 s, so this outage would show its backoff.
    parser.add_argument("--outage", type=float, default=31, help="seconds for which Redis is down")
    parser.add_argument("--waiting", type=int, default=10_000, help="sagas in the backlog")
    given, over = parser.parse_args(), False
    logging.getLogger("sagas").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder, Cluster(folder, given.configuration) as cluster:
        cluster.run_as_usual()
        start(order).ends("COMPLETED")
        for measure in (lost_message, frozen_broker, dead_broker, backlog):
            for name, value, limit, unit in measure(cluster, given):
                print(f"{name:<48}{value:6.2f} {unit}  (limit {limit} {unit})", flush=True)
                over |= value > limit
    return int(over)


if __name__ == "__main__":
    sys.exit(main())
