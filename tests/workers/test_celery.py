"""Sagas are ordinary Celery chains to whoever watches, and Celery's sharp edges cut none of them."""

import threading
from contextlib import contextmanager, suppress
from statistics import median_low

import pytest
from django.db import connection
from django_celery_results.models import TaskResult

from testbed import world
from testbed.runs import DONE, REFUNDED, RELEASED, names, start
from testbed.scripts import attempts
from testbed.stage.moves import hold, hold_through_any_error, raise_error, reject, run_slow_query, take_effect
from testbed.stage.sagas import atomic_order, atomic_order_with_timeout, order, order_charged_elsewhere

pytestmark = pytest.mark.usefixtures("cluster")


def one_by_one(state, **scripts):
    """Several runs, because on a busy machine any one may be too slow to hand off, or have a message sent again."""
    runs = []
    for _ in range(9):
        runs.append(start(order, **scripts))
        runs[-1].ends(state)
    return runs


def test_a_saga_costs_one_message_with_hand_off_and_one_for_each_link_without(cluster):
    for state, scripts, links in (
        ("COMPLETED", {}, DONE),
        ("COMPENSATED", {"ship": [reject]}, [*DONE, "undo_charge", "undo_reserve"]),
    ):
        runs = one_by_one(state, **scripts)
        assert median_low(len(run.tasks()) for run in runs) == len(links)
        if cluster.hands_off:
            world.wait(lambda: any(names(run.messages()) == ["reserve"] for run in one_by_one(state, **scripts)))  # noqa: B023
        else:
            assert sum(names(run.messages()) == links for run in runs) > len(runs) / 2


@pytest.mark.on("stock-chained", "recommended-chained")
def test_steps_are_a_chain_whose_errback_sends_the_compensations_as_a_chain_in_reverse():
    expected = [
        ("reserve", ["charge", "ship"], ""),
        ("charge", ["ship"], "sagas.step"),
        ("ship", [], "sagas.step"),
        ("undo_charge", ["undo_reserve"], "link_error"),
        ("undo_reserve", [], "sagas.compensate"),
    ]
    sent = [run.messages() for run in one_by_one("COMPENSATED", ship=[reject])]
    assert expected in [[(each.name, each.chain, each.by) for each in messages] for messages in sent]
    assert all(each.errbacks == ["sagas.failed"] for messages in sent for each in messages)
    assert all(len({each.id for each in messages}) == len(messages) for messages in sent)


@contextmanager
def events(cluster):
    """Collect task events as Flower does: by asking running workers to turn them on."""
    seen, listening = [], threading.Event()
    with cluster.app.connection_for_read() as channel:
        receiver = cluster.app.events.Receiver(channel, handlers={"*": seen.append})
        receiver.on_consume_ready = lambda *args, **kwargs: listening.set()

        def listen():
            with suppress(*channel.connection_errors):
                receiver.capture()

        thread = threading.Thread(target=listen)
        thread.start()
        try:
            world.wait(listening.is_set)
            world.wait(lambda: cluster.app.control.enable_events(reply=True, limit=1))
            yield seen
        finally:
            receiver.should_stop = True
            thread.join()
            cluster.app.control.disable_events()


def test_every_link_has_its_own_signals_and_events(cluster):
    with events(cluster) as seen:
        runs = one_by_one("COMPENSATED", ship=[reject])
        for entry in (entry for run in runs for entry in run.instance.history.exclude(task_id="")):
            last = "task-failed" if entry.event == "rejected" else "task-succeeded"
            world.wait(lambda: (entry.task_id, last) in [(e.get("uuid"), e["type"]) for e in list(seen)])  # noqa: B023
            own = {event["type"]: event for event in list(seen) if event.get("uuid") == entry.task_id}
            assert set(own) == {"task-received", "task-started", last}
            assert own["task-received"]["name"] == f"order.{entry.step}"
    for run in runs:
        for step in ("reserve", "charge", "undo_reserve"):
            run.wait_for_task("SUCCESS", step)
        run.wait_for_task("FAILURE", "ship")
        tasks = {task.id: task for task in run.tasks()}
        assert all(tasks[e.task_id].shadow == f"order.{e.step}" for e in run.instance.history.exclude(task_id=""))
    assert any([task.parent for task in r.tasks()[1:]] == [task.id for task in r.tasks()[:-1]] for r in runs)


@pytest.mark.on("recommended", "recommended-chained")
def test_a_failed_attempt_has_a_task_result_and_a_broken_backend_stops_nothing():
    failed = start(order, charge=[take_effect, raise_error]).ends("COMPENSATED", REFUNDED).history.get(event="failed")
    assert "boom" in TaskResult.objects.get(task_id=failed.task_id, status="FAILURE").result

    table = TaskResult._meta.db_table
    with connection.cursor() as cursor:
        cursor.execute(f"ALTER TABLE {table} ADD CONSTRAINT broken CHECK (false) NOT VALID")
        try:
            run = start(order, charge=[take_effect, raise_error])
            failed = run.ends("COMPENSATED", REFUNDED).history.get(event="failed")
        finally:
            cursor.execute(f"ALTER TABLE {table} DROP CONSTRAINT broken")
    assert not TaskResult.objects.filter(task_id=failed.task_id).exists()


def test_a_revoked_message_is_sent_again_under_a_fresh_id(cluster):
    run = start(order_charged_elsewhere)
    revoked = run.wait(lambda: run.messages("charge"))[0].id
    world.wait(lambda: cluster.app.control.revoke(revoked, reply=True, limit=1))
    world.wait(lambda: cluster.app.control.add_consumer("elsewhere", reply=True, limit=1))
    run.ends("COMPLETED", DONE)
    cluster.app.control.cancel_consumer("elsewhere")
    assert revoked not in [task.id for task in run.tasks()]


def test_time_limits_free_the_process_and_the_saga_is_undone_once(cluster):
    cluster.worker.kill_all()
    cluster.spawn_worker(CELERY_TASK_SOFT_TIME_LIMIT=4, CELERY_TASK_TIME_LIMIT=7).ready()
    soft = start(order, charge=[take_effect, hold])
    hard = start(order, charge=[take_effect, hold_through_any_error])
    mid_query = start(atomic_order, charge=attempts([take_effect, run_slow_query], [take_effect]))
    assert soft.ends("COMPENSATED", REFUNDED).reason == "timed_out"
    assert "limit" in hard.ends("COMPENSATED", REFUNDED).last_error.lower()
    mid_query.ends("COMPLETED", DONE)
    start(order, charge=[reject]).ends("COMPENSATED", RELEASED)


@pytest.mark.on("threads")
def test_the_solo_pool_keeps_the_promises_while_a_second_worker_sweeps(cluster):
    cluster.stop_processes()
    solo = cluster.spawn("worker", "-P", "solo", "-n", "solo")
    cluster.spawn("worker", "-P", "solo", "-n", "sweeper", "-Q", "sweep")
    cluster.spawn_beat(SAGAS={"SWEEP_QUEUE": "sweep"})
    start(order).ends("COMPLETED", DONE)
    start(order, charge=[take_effect, raise_error]).ends("COMPENSATED", REFUNDED)
    late = start(atomic_order_with_timeout, charge=[take_effect, hold]).wait_for_history("timed_out", "charge")
    late.release("charge").ends("COMPENSATED", RELEASED)
    assert solo.alive
