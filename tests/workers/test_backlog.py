"""Behind a backlog a process takes links from Redis itself. No beat runs here, so nothing lost is sent again."""

from contextlib import closing
from uuid import uuid4

import pytest
from celery import Celery
from django.db import connection
from django_celery_results.models import TaskResult

from sagas.engine import backlog
from testbed import world
from testbed.runs import DONE, REFUNDED, start

pytestmark = pytest.mark.on("stock", "recommended")
RESULTS = TaskResult._meta.db_table
PREFETCHED = 3  # at most, by a worker with one process


@pytest.fixture(autouse=True)
def stopped(cluster):
    cluster.stop_processes()
    cluster.client.delete("celery")


def work(cluster, *arguments, briefly=60, **settings):
    return cluster.spawn_worker("-c", "1", "--prefetch-multiplier", "1", *arguments, BRIEFLY=briefly, **settings)


def some(count=PREFETCHED):
    return [start("plain") for _ in range(count)]


def was_taken(run):
    return not world.path("accepted", run.notes("task")[0].id).exists()


def test_taken_links_run_once_each_as_the_tasks_that_were_sent(cluster):
    done, undone = some(10), [start("plain", ship="reject") for _ in range(3)]
    work(cluster)
    for run in done:
        run.ends("COMPLETED", DONE)
    for run in undone:
        run.ends("COMPENSATED", REFUNDED).history.get(task_id=run.notes("sent")[0].id, step="reserve")
        assert run.has("SUCCESS", "undo_reserve").names("task") == [*DONE, "undo_charge", "undo_reserve"]
        assert (run.names("sent"), run.notes("task")[0].shadow) == (["reserve"], "plain.reserve")
    assert all(map(was_taken, done[PREFETCHED:] + undone))


def test_nothing_is_taken_with_hand_off_off(cluster):
    runs = some(8)
    work(cluster, SAGAS={"HAND_OFF": False})
    for run in runs:
        run.ends("COMPLETED", DONE)
    assert not any(map(was_taken, runs))


@pytest.mark.parametrize("load", ["", '"task": "sagas.step"', "x" * 100_000], ids=["small", "lookalike", "huge"])
def test_the_hosts_own_tasks_are_left_to_the_worker(cluster, load):
    before, errand = some(6), str(uuid4())
    cluster.app.send_task("stage.errand", [errand, load], headers={"about": {"task": "sagas.step"}})
    after = some()
    work(cluster)
    for run in before + after:
        run.ends("COMPLETED", DONE)
    assert [each.under_a_link for each in world.wait(lambda: world.notes(errand, "ran"))] == [False]
    assert was_taken(before[-1])


def test_a_slow_step_holds_up_none_of_the_links_taken_with_it(cluster):
    some()
    slow, behind = start("plain", charge="hold effect"), some(5)
    ids = [run.notes("sent")[0].id for run in behind]
    work(cluster, briefly=8)
    slow.has("held", "charge")
    world.wait(lambda: cluster.queued()["sagas.step"] >= len(behind))
    work(cluster, SAGAS={"HAND_OFF": False})
    for run in behind:
        run.ends("COMPLETED", DONE)
    assert [run.notes("task")[0].id for run in sorted(behind, key=lambda run: run.notes("task")[0].at)] == ids
    slow.release("charge").ends("COMPLETED", DONE)
    assert was_taken(slow)


def test_a_warm_shutdown_puts_back_what_was_taken(cluster):
    some()
    stopping, behind = start("plain", ship="effect stop_worker"), some(5)
    work(cluster).wait()
    assert was_taken(stopping)
    assert not any(run.notes("task") for run in behind)
    work(cluster)
    for run in (stopping, *behind):
        run.ends("COMPLETED", DONE)


def test_a_crash_is_laid_at_the_saga_that_was_running_and_the_sweep_resends_the_rest(cluster):
    before, killing, behind = some(5), start("plain", charge="effect kill"), some()
    work(cluster)
    assert "SIGKILL" in killing.ends("COMPENSATED", REFUNDED).last_error
    assert was_taken(killing)
    cluster.spawn_beat()
    for run in before + behind:
        assert {entry.event for entry in run.ends("COMPLETED", DONE).history} == {"succeeded"}


def test_a_crash_does_not_give_up_a_remote_call_that_the_same_process_sent_earlier(cluster):
    some()
    remote, killing = start("remote"), start("plain", charge="effect kill")
    work(cluster)
    killing.ends("COMPENSATED", REFUNDED)
    cluster.spawn_billing()
    assert {entry.event for entry in remote.ends("COMPLETED").history} == {"succeeded"}


def test_a_connection_that_one_saga_loses_costs_the_next_ones_nothing(cluster):
    some()
    losing, behind = start("hasty first", charge=["lose_other", ""]), start("plain", reserve="query_other effect")
    work(cluster)
    assert {entry.event for entry in behind.ends("COMPLETED", DONE).history} == {"succeeded"}
    assert was_taken(losing)


@pytest.mark.on("recommended")
def test_a_result_backend_that_fails_once_is_not_taken_for_a_crash(cluster):
    some()
    before = world.notes("crashes", "noted")
    failing, held = start("plain", charge="effect raise"), start("plain", charge="hold effect")
    with connection.cursor() as cursor:
        cursor.execute("CREATE SEQUENCE tries")  # the backend itself makes three
        cursor.execute(f"ALTER TABLE {RESULTS} ADD CONSTRAINT once CHECK (nextval('tries') > 3) NOT VALID")
        try:
            work(cluster)
            failing.ends("COMPENSATED", REFUNDED)
            held.has("held", "charge")
        finally:
            cursor.execute(f"ALTER TABLE {RESULTS} DROP CONSTRAINT once")
            cursor.execute("DROP SEQUENCE tries")
    assert world.notes("crashes", "noted") == before
    held.release("charge").ends("COMPLETED", DONE)


def test_a_link_that_cannot_be_decoded_loses_none_of_those_around_it(cluster):
    runs = some(6)
    cluster.app.send_task("sagas.step", [str(uuid4()), "reserve"], serializer="pickle")  # which no worker accepts
    runs += some()
    work(cluster)
    for run in runs:
        run.ends("COMPLETED", DONE)


def test_a_copy_of_the_message_in_hand_is_taken_and_ignored(cluster):
    runs = some(6)
    cluster.client.lpush("celery", cluster.client.lindex("celery", -1))
    runs += some()
    work(cluster)
    for run in runs:
        run.ends("COMPLETED", DONE)
    assert runs[0].names("IGNORED") == ["reserve"]


def test_links_are_taken_and_put_back_under_the_hosts_key_prefix(cluster):
    with Celery(broker=cluster.redis.url, broker_transport_options={"global_keyprefix": "host:"}):
        try:
            runs = some()
            sent = cluster.client.lrange("host:celery", 0, -1)
            with closing(backlog.batch("celery", 2, 60)) as batch:
                request, row = next(batch)
                assert cluster.client.llen("host:celery") == 1
        finally:
            cluster.app.set_current()
    assert (request["args"], row.id) == ([str(runs[0].id), "reserve"], runs[0].id)
    assert cluster.client.lrange("host:celery", 0, -1) == sent[:-1]
