"""Behind a backlog a process takes links from Redis itself. No beat runs here, so nothing lost is sent again."""

from uuid import uuid4

import pytest
from celery import Celery
from django.db import connection
from django_celery_results.models import TaskResult

from testbed import world
from testbed.runs import DONE, REFUNDED, names, start
from testbed.scripts import attempts
from testbed.stage import internals
from testbed.stage.moves import (
    hold,
    kill_process,
    lose_other_database,
    query_other_database,
    raise_error,
    reject,
    stop_worker,
    take_effect,
)
from testbed.stage.sagas import lone_charge_with_timeout_and_retries, order, remote_order

pytestmark = [pytest.mark.on("stock", "recommended"), pytest.mark.slow]
RESULTS = TaskResult._meta.db_table
PREFETCHED = 3  # at most, by a worker with one process


@pytest.fixture
def cluster(cluster_as_left):
    """The servers alone, with an empty queue. Each test starts its own workers."""
    cluster_as_left.stop_processes()
    cluster_as_left.client.delete("celery")
    return cluster_as_left


def spawn_small_worker(cluster, hand_off_seconds=60, **settings):
    """A worker with one process, which hands off and takes whole batches however busy the machine is."""
    return cluster.spawn_worker("-c", "1", "--prefetch-multiplier", "1", HAND_OFF_SECONDS=hand_off_seconds, **settings)


def queue_orders(count=PREFETCHED):
    """By default enough to fill what the worker prefetches, so that whatever is started next is in the backlog."""
    return [start(order) for _ in range(count)]


def was_taken(run):
    """Whether a process took the first link from Redis itself, so that the worker's parent never saw it."""
    return not world.path("accepted", run.tasks()[0].id).exists()


def test_taken_links_run_once_each_as_the_tasks_that_were_sent(cluster):
    done, undone = queue_orders(10), [start(order, ship=[reject]) for _ in range(3)]
    spawn_small_worker(cluster)
    for run in done:
        run.ends("COMPLETED", DONE)
    for run in undone:
        run.ends("COMPENSATED", REFUNDED).history.get(task_id=run.messages()[0].id, step="reserve")
        run.wait_for_task("SUCCESS", "undo_reserve")
        assert names(run.tasks()) == [*DONE, "undo_charge", "undo_reserve"]
        assert (names(run.messages()), run.tasks()[0].shadow) == (["reserve"], "order.reserve")
    assert all(map(was_taken, done[PREFETCHED:] + undone))


def test_nothing_is_taken_with_hand_off_off(cluster):
    runs = queue_orders(8)
    spawn_small_worker(cluster, SAGAS={"HAND_OFF": False})
    for run in runs:
        run.ends("COMPLETED", DONE)
    assert not any(map(was_taken, runs))


@pytest.mark.parametrize("load", ["", '"task": "sagas.step"', "x" * 100_000], ids=["small", "lookalike", "huge"])
def test_the_hosts_own_tasks_are_left_to_the_worker(cluster, load):
    before, errand = queue_orders(6), str(uuid4())
    cluster.app.send_task("stage.errand", [errand, load], headers={"about": {"task": "sagas.step"}})
    after = queue_orders()
    spawn_small_worker(cluster)
    for run in before + after:
        run.ends("COMPLETED", DONE)
    assert [each.under_a_link for each in world.wait(lambda: world.notes(errand, "ran"))] == [False]
    assert was_taken(before[-1])


def test_a_slow_step_holds_up_none_of_the_links_taken_with_it(cluster):
    queue_orders()
    slow, behind = start(order, charge=[hold, take_effect]), queue_orders(5)
    ids = [run.messages()[0].id for run in behind]
    spawn_small_worker(cluster, hand_off_seconds=8)
    slow.wait_until_held("charge")
    world.wait(lambda: cluster.queued()["sagas.step"] >= len(behind))
    spawn_small_worker(cluster, SAGAS={"HAND_OFF": False})
    for run in behind:
        run.ends("COMPLETED", DONE)
    assert [run.tasks()[0].id for run in sorted(behind, key=lambda run: run.tasks()[0].at)] == ids
    slow.release("charge").ends("COMPLETED", DONE)
    assert was_taken(slow)


def test_a_warm_shutdown_puts_back_what_was_taken(cluster):
    queue_orders()
    stopping, behind = start(order, ship=[take_effect, stop_worker]), queue_orders(5)
    spawn_small_worker(cluster).wait()
    assert was_taken(stopping)
    assert not any(run.tasks() for run in behind)
    spawn_small_worker(cluster)
    for run in (stopping, *behind):
        run.ends("COMPLETED", DONE)


def test_a_crash_is_laid_at_the_saga_that_was_running_and_the_sweep_resends_the_rest(cluster):
    before, killing, behind = queue_orders(5), start(order, charge=[take_effect, kill_process]), queue_orders()
    spawn_small_worker(cluster)
    assert "SIGKILL" in killing.ends("COMPENSATED", REFUNDED).last_error
    assert was_taken(killing)
    cluster.spawn_beat()
    for run in before + behind:
        assert {entry.event for entry in run.ends("COMPLETED", DONE).history} == {"succeeded"}


def test_a_crash_does_not_give_up_a_remote_call_that_the_same_process_sent_earlier(cluster):
    queue_orders()
    remote, killing = start(remote_order), start(order, charge=[take_effect, kill_process])
    spawn_small_worker(cluster)
    killing.ends("COMPENSATED", REFUNDED)
    cluster.spawn_billing()
    assert {entry.event for entry in remote.ends("COMPLETED").history} == {"succeeded"}


def test_a_connection_that_one_saga_loses_costs_the_next_ones_nothing(cluster):
    queue_orders()
    losing = start(lone_charge_with_timeout_and_retries, charge=attempts([lose_other_database], []))
    behind = start(order, reserve=[query_other_database, take_effect])
    spawn_small_worker(cluster)
    assert {entry.event for entry in behind.ends("COMPLETED", DONE).history} == {"succeeded"}
    assert was_taken(losing)


@pytest.mark.on("recommended")
def test_a_result_backend_that_fails_once_is_not_taken_for_a_crash(cluster):
    queue_orders()
    before = world.notes("crashes", "noted")
    failing, held = start(order, charge=[take_effect, raise_error]), start(order, charge=[hold, take_effect])
    with connection.cursor() as cursor:
        cursor.execute("CREATE SEQUENCE tries")  # the backend itself makes three
        cursor.execute(f"ALTER TABLE {RESULTS} ADD CONSTRAINT once CHECK (nextval('tries') > 3) NOT VALID")
        try:
            spawn_small_worker(cluster)
            failing.ends("COMPENSATED", REFUNDED)
            held.wait_until_held("charge")
        finally:
            cursor.execute(f"ALTER TABLE {RESULTS} DROP CONSTRAINT once")
            cursor.execute("DROP SEQUENCE tries")
    assert world.notes("crashes", "noted") == before
    held.release("charge").ends("COMPLETED", DONE)


def test_a_link_that_cannot_be_decoded_loses_none_of_those_around_it(cluster):
    runs = queue_orders(6)
    cluster.app.send_task("sagas.step", [str(uuid4()), "reserve"], serializer="pickle")  # which no worker accepts
    runs += queue_orders()
    spawn_small_worker(cluster)
    for run in runs:
        run.ends("COMPLETED", DONE)


def test_a_copy_of_the_message_in_hand_is_taken_and_ignored(cluster):
    runs = queue_orders(6)
    cluster.client.lpush("celery", cluster.client.lindex("celery", -1))
    runs += queue_orders()
    spawn_small_worker(cluster)
    for run in runs:
        run.ends("COMPLETED", DONE)
    assert names(runs[0].finished_tasks("IGNORED")) == ["reserve"]


def test_links_are_taken_and_put_back_under_the_hosts_key_prefix(cluster):
    with Celery(broker=cluster.redis.url, broker_transport_options={"global_keyprefix": "host:"}):
        try:
            runs = queue_orders()
            sent = cluster.client.lrange("host:celery", 0, -1)
            with internals.first_of_a_batch("celery", size=2) as (args, saga_id):
                assert cluster.client.llen("host:celery") == 1
        finally:
            cluster.app.set_current()
    assert (args, saga_id) == ([str(runs[0].id), "reserve"], runs[0].id)
    assert cluster.client.lrange("host:celery", 0, -1) == sent[:-1]
