"""Arrangements of other people's projects, in which an ordinary task works, and so must a step."""

import json
import socket
import time
from contextlib import contextmanager

import psycopg
import pytest
from celery import Celery
from django.db import connections

from testbed import world
from testbed.runs import DONE, RELEASED, start
from testbed.stage.moves import hold, lock_row, take_effect
from testbed.stage.sagas import atomic_order, atomic_order_with_timeout, order, order_with_pivot

pytestmark = [pytest.mark.on("stock"), pytest.mark.slow]


def as_superuser(cluster, *statements):
    for database in ("lab", "lab_other"):
        with psycopg.connect(cluster.postgres.url, dbname=database, autocommit=True) as connection:
            for statement in statements:
                connection.execute(statement)


@contextmanager
def starting_with(cluster, **settings):
    """This process starts sagas with other Celery settings than the cluster's."""
    with Celery(**{"broker": cluster.redis.url, **settings}):
        try:
            yield
        finally:
            cluster.app.set_current()


def test_a_database_that_is_read_only_for_a_while_is_waited_out(cluster):
    runs = [start(saga, charge=[hold, take_effect]) for saga in (order, order_with_pivot, atomic_order)]
    for run in runs:
        run.wait_until_held("charge")
    as_superuser(cluster, "ALTER SYSTEM SET default_transaction_read_only = on", "SELECT pg_reload_conf()")
    try:
        for run in runs:
            run.release("charge").wait(lambda run=run: run.finished_calls("charge"))
        time.sleep(3)
    finally:
        as_superuser(cluster, "ALTER SYSTEM RESET default_transaction_read_only", "SELECT pg_reload_conf()")
        connections.close_all()
    for run in runs:
        run.ends("COMPLETED", DONE)


def test_a_hung_atomic_step_is_ended_under_an_assumed_role(cluster):
    with psycopg.connect(cluster.postgres.url, autocommit=True) as connection:
        connection.execute("CREATE ROLE application IN ROLE pg_read_all_data, pg_write_all_data")
    cluster.worker.kill_all()
    cluster.spawn_worker(OPTIONS={"assume_role": "application"}).ready()
    locking = [lock_row, take_effect]
    run = start(atomic_order_with_timeout, reserve=locking, charge=[*locking, hold], undo_reserve=locking)
    run.ends("COMPENSATED", RELEASED)
    assert not run.finished_calls("charge")


def test_steps_go_at_the_host_s_default_priority(cluster):
    cluster.stop_processes()
    with starting_with(cluster, task_default_priority=6):
        run = start(order)
    [queue] = [key for key in cluster.client.keys("celery*") if str(run.id).encode() in b"".join(waiting(cluster, key))]
    assert json.loads(cluster.client.lindex(queue, 0))["properties"]["priority"] == 6
    cluster.spawn_worker(CELERY_TASK_DEFAULT_PRIORITY=6)
    run.ends("COMPLETED", DONE)


def waiting(cluster, key):
    return cluster.client.lrange(key, 0, -1) if cluster.client.type(key) == b"list" else []


@pytest.mark.parametrize("first_is", ["dead", "frozen"])
def test_the_engine_fails_over_to_the_host_s_next_broker(cluster, first_is):
    cluster.beat.kill_all()  # so that no sweep sends anything again
    with socket.create_server(("127.0.0.1", 0)) as silent:
        first = f"redis://127.0.0.1:{silent.getsockname()[1]}/0"
        if first_is == "dead":
            silent.close()
        with starting_with(cluster, broker=f"{first};{cluster.redis.url}"):
            run = world.wait(lambda: (run := start(order)).messages() and run, every=0.5)
    run.ends("COMPLETED", DONE)
