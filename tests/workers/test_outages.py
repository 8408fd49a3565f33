"""The broker, the database or a whole worker goes away. No test here starts a worker again unless it killed one."""

import os
import re
import signal
from functools import partial

import psycopg
import pytest
from django.db import OperationalError, connection, connections

from testbed import world
from testbed.configurations import MAIN_CONFIGURATIONS
from testbed.runs import DONE, REFUNDED, start
from testbed.scripts import attempts
from testbed.stage.moves import freeze_redis, hold, kill_process, raise_error, reject, seem_dead, take_effect
from testbed.stage.sagas import (
    atomic_order,
    order,
    order_awaiting_go,
    order_with_short_sleep,
    order_with_slow_retry,
    order_with_timeout,
    order_with_timeouts_and_retries,
    other_database_order,
)


class Traffic:
    """Sagas at every stage, for an outage to strike."""

    def __init__(self):
        self.waiting = start(order_awaiting_go)
        self.plain = start(order, charge=[hold, take_effect])
        self.atomic = start(atomic_order, charge=[take_effect, hold])
        self.other = start(other_database_order, charge=[take_effect, hold])
        self.undoing = start(order, ship=[reject], undo_charge=[hold, take_effect])
        self.retrying = start(order_with_slow_retry, charge=attempts([raise_error], [take_effect]))
        self.held = {self.plain: "charge", self.atomic: "charge", self.other: "charge", self.undoing: "undo_charge"}
        for run, step in self.held.items():
            run.wait_until_held(step)
        self.retrying.wait_for_history("failed", "charge")
        self.waiting.wait_for_history("succeeded", "charge")

    def release(self):
        for run, step in self.held.items():
            run.release(step)
            run.wait(partial(run.finished_calls, step))

    def ends_rightly(self, *others):
        self.undoing.ends("COMPENSATED", REFUNDED)
        for run in (self.waiting, self.plain, self.atomic, self.other, self.retrying, *others):
            run.ends("COMPLETED", DONE)


def test_sagas_go_on_when_redis_is_flushed(cluster):
    traffic = Traffic()
    cluster.worker.signal_all(signal.SIGSTOP)
    queued = [start(order) for _ in range(5)]
    traffic.waiting.instance.signal("go")
    cluster.client.flushall()
    cluster.worker.signal_all(signal.SIGCONT)
    traffic.release()
    traffic.ends_rightly(*queued)


@pytest.mark.on(*MAIN_CONFIGURATIONS, "threads")
def test_sagas_start_while_redis_is_down_and_go_on_when_it_returns_empty(cluster):
    traffic = Traffic()
    cluster.redis.stop(signal.SIGKILL)
    traffic.release()  # each succeeds, and cannot publish its next link
    traffic.waiting.instance.signal("go")
    meanwhile = [start(order) for _ in range(5)]
    traffic.plain.wait_for_history("succeeded", "charge")
    cluster.redis.start()
    traffic.ends_rightly(*meanwhile)


def test_a_worker_that_holds_unacknowledged_messages_survives_losing_redis(cluster):
    runs = [start(order, charge=[hold, take_effect]) for _ in range(25)]
    world.wait(lambda: sum(bool(run.held_calls()) for run in runs) == 10)  # every process, so the rest are prefetched
    cluster.redis.restart(signal.SIGKILL)
    for run in runs:
        run.release("charge")
    world.wait(lambda: not cluster.worker.alive or all(run.finished_calls("ship") for run in runs), cluster.logs)
    assert cluster.worker.alive
    for run in runs:
        run.ends("COMPLETED", DONE)


@pytest.mark.on("recommended")
def test_a_worker_survives_losing_redis_while_one_of_its_processes_is_dying(cluster):
    start(order, charge=[seem_dead, take_effect]).ends("COMPLETED", DONE)
    cluster.let_sweeps_pass(1)
    cluster.redis.restart(signal.SIGKILL)
    run = start(order)
    run.wait(lambda: run.effects == DONE or not cluster.worker.alive)
    assert cluster.worker.alive


def test_sagas_start_while_redis_is_frozen_and_go_on_when_it_thaws(cluster):
    traffic = Traffic()
    os.kill(cluster.redis.pid, signal.SIGSTOP)
    try:
        traffic.release()
        traffic.waiting.instance.signal("go")
        meanwhile = [start(order) for _ in range(5)]  # a start that waited for the broker would never return
        traffic.plain.wait_for_history("succeeded", "charge")
    finally:
        os.kill(cluster.redis.pid, signal.SIGCONT)
    traffic.ends_rightly(*meanwhile)


@pytest.mark.on("stock", "recommended")
def test_a_step_that_was_handed_off_does_not_wait_for_the_broker_to_take_its_events(cluster):
    """It is already claimed, so its timeout is running."""
    cluster.worker.kill_all()
    cluster.spawn_worker("--task-events").ready()

    def handed_off_while_frozen():
        run = start(order, {"redis_pid": cluster.redis.pid}, reserve=[take_effect, freeze_redis])
        try:
            first = run.wait_for_history("succeeded", "reserve").instance.steps[1]
            if claimed := first.state == "running":
                run.wait(lambda: run.outside_effects("charge"))
        finally:
            os.kill(cluster.redis.pid, signal.SIGCONT)
        run.ends("COMPLETED", DONE)
        return claimed

    world.wait(handed_off_while_frozen)


@pytest.mark.on("stock")
def test_a_long_outage_does_not_lengthen_the_wait_between_reconnections(cluster):
    def pauses(process):
        return [float(each) for each in re.findall(r"Trying again in ([\d.]+) second", process.log.read_text())]

    cluster.beat.kill_all()
    before = len(pauses(cluster.worker))
    cluster.redis.stop(signal.SIGKILL)
    run, cluster.beat = start(order), cluster.spawn_beat()
    world.wait(lambda: len(pauses(cluster.worker)) >= before + 3 and len(pauses(cluster.beat)) >= 3, cluster.logs)
    assert max(pauses(cluster.worker) + pauses(cluster.beat)) <= 2
    cluster.redis.start()
    run.ends("COMPLETED", DONE)


@pytest.mark.on(*MAIN_CONFIGURATIONS, "pgbouncer", "threads")
def test_workers_carry_on_when_postgresql_crashes_during_steps_and_a_sweep(cluster):
    def a_sweep_is_blocked():
        with connection.cursor() as cursor:
            cursor.execute("SELECT 1 FROM pg_locks WHERE relation = 'saga_queue'::regclass AND NOT granted")
            return cursor.fetchone()

    def both_databases_answer():
        try:
            for each in connections.all():
                each.cursor().execute("SELECT 1")
        except OperationalError:  # PgBouncer has yet to reconnect
            connections.close_all()
            return False
        return True

    traffic, sleeping = Traffic(), start(order_with_short_sleep)
    blocker = psycopg.connect(cluster.postgres.create_database("lab"))
    blocker.execute("LOCK saga_queue")  # every sweep reads it
    world.wait(a_sweep_is_blocked)
    connections.close_all()
    cluster.postgres.stop(signal.SIGQUIT)
    blocker.close()
    traffic.release()
    cluster.postgres.start()
    world.wait(both_databases_answer)
    traffic.waiting.instance.signal("go")
    traffic.ends_rightly(sleeping)

    # Each idle process held a dead connection. None may cost an attempt.
    for run in [start(order) for _ in range(20)]:
        assert {entry.event for entry in run.ends("COMPLETED", DONE).history} == {"succeeded"}


@pytest.mark.on("recommended", "recommended-chained")
def test_the_workers_parent_needs_no_database_to_report_a_killed_child(cluster):
    for _ in range(2):  # a connection opened by the first would be dead for the second
        assert "SIGKILL" in start(order, charge=[take_effect, kill_process]).ends("COMPENSATED", REFUNDED).last_error
        connections.close_all()
        cluster.postgres.restart()
    assert cluster.worker.alive


def test_sagas_go_on_when_a_whole_worker_is_killed_and_no_errback_runs(cluster):
    undoing = start(
        order_with_timeouts_and_retries, ship=[reject], undo_charge=attempts([hold, take_effect], [take_effect])
    )
    charged = start(order_with_timeout, charge=[take_effect, hold])
    undoing.wait_until_held("undo_charge")
    charged.wait_until_held("charge")
    cluster.worker.kill_all()
    cluster.run_as_usual()
    undoing.ends("COMPENSATED", REFUNDED)
    charged.ends("COMPENSATED", REFUNDED)


@pytest.mark.on("stock", "recommended")
def test_a_database_that_cannot_be_reached_for_a_moment_costs_no_attempt(cluster):
    connections["other"].close()
    with psycopg.connect(cluster.postgres.url, autocommit=True) as admin:
        admin.execute("ALTER DATABASE lab_other ALLOW_CONNECTIONS false")
        try:
            admin.execute("SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = 'lab_other'")
            refusals = cluster.postgres.log.read_text().count("not currently accepting")
            run = start(order).wait_for_history("succeeded", "charge")
            world.wait(lambda: cluster.postgres.log.read_text().count("not currently accepting") > refusals + 10)
        finally:
            admin.execute("ALTER DATABASE lab_other ALLOW_CONNECTIONS true")
    assert {entry.event for entry in run.ends("COMPLETED", DONE).history} == {"succeeded"}
