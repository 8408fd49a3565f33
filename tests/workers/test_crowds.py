"""Races that take many tries to lose, and costs that take many rows to see."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection, connections, transaction

from sagas.events import publish
from sagas.models import OutboxEvent, SagaInstance
from testbed import world
from testbed.runs import RELEASED, names, start
from testbed.scripts import attempts
from testbed.stage import internals
from testbed.stage.models import Account, Effect
from testbed.stage.moves import kill_process, reject
from testbed.stage.sagas import order, order_awaiting_approval, order_with_long_sleep, racing_branches, transfer

pytestmark = [pytest.mark.usefixtures("cluster"), pytest.mark.on("recommended"), pytest.mark.slow]


def test_branches_that_finish_at_the_same_instant_join_once_1000_times_out_of_1000():
    runs = []
    for _ in range(10):
        runs += [start(racing_branches) for _ in range(100)]
        runs[-1].ends()
    for run in runs:
        run.ends("COMPLETED")
        assert sorted(names(run.outside_effects())) == ["joined", "left", "right"]
        assert names(run.outside_effects())[-1] == "joined"
    gaps = [abs(run.outside_effects("left")[0].at - run.outside_effects("right")[0].at) for run in runs]
    assert sum(gap < 0.005 for gap in gaps) > 100, "The branches hardly raced."


def test_a_signal_that_races_its_timeout_has_exactly_one_outcome():
    def race(offset):
        run = start(order_awaiting_approval).wait_for_history("succeeded", "reserve")
        instance = run.instance
        time.sleep(max(internals.next_timer(instance) + offset - time.time(), 0))
        with transaction.atomic():
            accepted = instance.signal("approval", "yes")
            time.sleep(1.2 if offset == -0.1 else 0)  # uncommitted while the timeout passes and a sweep comes
        assert not instance.signal("approval", "again")
        ended = run.ends(*(("COMPLETED", ["reserve", "ship"]) if accepted else ("COMPENSATED", RELEASED)))
        assert ended.results.get("approval") == ("yes" if accepted else None)
        connections.close_all()
        return accepted

    offsets = [-60, -0.1, -0.02, -0.005, -0.001, 0, 0.005, 0.3, 0.6, 0.9] * 6
    with ThreadPoolExecutor(20) as pool:
        assert set(pool.map(race, offsets)) == {True, False}


def test_200_transfers_among_5_locked_accounts_conserve_money_through_worker_kills(cluster):
    dice, expected = random.Random(7), dict.fromkeys("abcde", 1000)
    Account.objects.bulk_create(Account(name, balance) for name, balance in expected.items())
    runs = {}
    for number in range(200):
        (source, target), amount = dice.sample("abcde", 2), dice.randint(1, 99)
        refused, crashes = number % 10 == 3, number % 50 == 9
        run = start(
            transfer,
            {"from": source, "to": target, "amount": amount},
            lock=[source, target],
            debit=attempts([kill_process], []) if crashes else [],
            credit=[reject] if refused else [],
        )
        runs[run] = "COMPENSATED" if refused else "COMPLETED"
        if not refused:
            expected[source] -= amount
            expected[target] += amount
    ended = SagaInstance.objects.ended().filter(type=transfer.name)
    for point in (70, 130):
        world.wait(lambda point=point: ended.count() >= point, every=0.02)
        cluster.worker.kill_all()
        cluster.run_as_usual()
    for run, state in runs.items():
        run.ends(state)
    assert dict(Account.objects.filter(name__in=expected).values_list()) == expected
    world.wait(lambda: not internals.any_lock_is_held())


@pytest.mark.parametrize("alias", ["default", "other"])
def test_an_event_that_commits_after_later_ones_is_delivered_once_though_its_publisher_dies(cluster, alias):
    def counted(event):
        return Effect.objects.using("other").filter(saga=event).count()

    def publish_later_ones():
        events = [publish("Placed", number, correlation="later", using=alias) for number in range(3)]
        world.wait(lambda: all(map(counted, events)))
        cluster.let_sweeps_pass()
        connections.close_all()
        return events

    with pytest.raises(ZeroDivisionError), transaction.atomic(alias), ThreadPoolExecutor(1) as aside:
        transaction.on_commit(lambda: 1 / 0, alias)  # no later hook runs, so only the sweep can relay it
        early = publish("Placed", 0, correlation="early", using=alias)
        later = aside.submit(publish_later_ones).result()
        assert not counted(early)
    world.wait(lambda: counted(early))
    cluster.let_sweeps_pass(1)
    assert [counted(event) for event in (early, *later)] == [1] * 4


def test_the_sweeps_cost_follows_the_work_that_is_due_not_the_size_of_the_tables(cluster):
    def clone(model, id, times):
        others = ", ".join(field.column for field in model._meta.concrete_fields[1:])
        table, source = model._meta.db_table, f"generate_series(1, {times}) WHERE id = '{id}'"
        connection.cursor().execute(
            f"INSERT INTO {table} (id, {others}) SELECT gen_random_uuid(), {others} FROM {table}, {source}"
        )

    def rows_read():
        # These counts are the session's own, and stay put until its transaction ends.
        with connection.cursor() as cursor:
            cursor.execute("SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class WHERE relname LIKE 'saga%'")
            return cursor.fetchone()[0]

    def rows_read_by_a_sweep():
        before = rows_read()
        internals.run_sweep()
        return rows_read() - before

    ended, asleep = start(order), start(order_with_long_sleep).wait_for_history("succeeded", "reserve")
    event = publish("Placed", 0, correlation="old")
    ended.ends("COMPLETED")
    world.wait(Effect.objects.using("other").filter(saga=event).exists)
    cluster.stop_processes()
    queued = start(order)
    connection.cursor().execute("VACUUM")
    with transaction.atomic():
        for model, id in [(OutboxEvent, event), *((SagaInstance, run.id) for run in (ended, asleep, queued))]:
            clone(model, id, 20_000)
        connection.cursor().execute("ANALYZE")
        idle = max(rows_read_by_a_sweep() for _ in range(15))  # enough for prepared statements to go generic
        some = SagaInstance.objects.filter(type=order_with_long_sleep.name).values("id")[:100]
        internals.make_overdue(some)
        busy = rows_read_by_a_sweep()
        transaction.set_rollback(True)
    assert idle < 50
    assert 100 <= busy < 1_000
