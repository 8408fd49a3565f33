"""The admin and the metrics with a million sagas stored: python -m benchmarks.console [--sagas N] [--explain]

A few real sagas are run, and PostgreSQL copies their rows and history. Exits 1 if a page takes over 300 ms.
"""

import argparse
import json
import logging
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import testbed.celery  # noqa: F401 (the project's Celery app, whose broker is in memory)
from sagaproject.servers import Postgres

LIMIT = 0.3
REPEATS = 13  # psycopg prepares a statement on its third run, and PostgreSQL may change its plan five runs later
DAYS = 2


def nothing(ctx):
    return {"reference": "r_4f1c9a"}


def run_originals():
    """One real saga of each kind, by the name under which it is copied."""
    from sagas import Child, Reject, Retry, Saga, Sleep, Step
    from sagas.events import publish, subscribe
    from sagas.models import SagaInstance
    from sagas.testing import Harness

    checkout = Saga(
        "checkout",
        Step(nothing, name="reserve", compensate=nothing, atomic=True, reaches="RESERVED"),
        Step(nothing, name="charge", compensate=nothing, compensate_retry=Retry(2)),
        Step(nothing, name="ship"),
    )
    subscribe("Placed", name="mailer")(lambda ctx: ctx.publish("Mailed"))
    basket = {"order": 1, "total": "12.50"}
    with Harness() as h:
        made = {"completed": checkout.start(basket), "parent": Saga("batch", Child(checkout)).start(basket)}
        publish("Placed", basket, correlation="order-1")
        h.finish()
        h.fail("charge", Reject("payment_failed"))
        made["compensated"] = checkout.start(basket)
        h.finish()
        h.fail("ship", ConnectionError("No route to the carrier"))
        h.fail("charge", TimeoutError("The bank does not answer"), times=2, compensation=True)
        made["failed"] = checkout.start(basket)
        h.finish()
        made["asleep"] = Saga("reminder", Sleep("a_month", 30 * 86_400)).start(basket)
        h.run()
        made["queued"] = checkout.start(basket)
        made["child"] = SagaInstance.objects.get(parent=made["parent"].id)
    return made


def copy(cursor, made, total):
    """The oldest 1% are one parent's children, the next 10% sleep and the latest 1% are queued.

    Of the rest, one in ten is compensated and one in a hundred is FAILED. One in five has an event.
    """
    from sagas.models import HistoryEntry, SagaInstance

    tables = "('saga_instance', 'saga_history', 'saga_outbox')"
    cursor.execute(f"SELECT indexname, indexdef FROM pg_indexes WHERE tablename IN {tables} AND indexname !~ '_pkey'")
    indexes = cursor.fetchall()  # building them afterwards is several times quicker
    cursor.execute(f"DROP INDEX {', '.join(name for name, _ in indexes)}")
    ids = {name: f"'{instance.id}'::uuid" for name, instance in made.items()}
    cursor.execute(
        f"""CREATE TEMP TABLE copies AS SELECT n, at,
            (lpad(to_hex((extract(epoch FROM at) * 1000)::bigint), 12, '0') || '7' || lpad(to_hex(n), 19, '0'))::uuid
            AS id,
            CASE WHEN n <= {total // 100} THEN {ids["child"]} WHEN n <= {total * 11 // 100} THEN {ids["asleep"]}
                 WHEN n > {total * 99 // 100} THEN {ids["queued"]} WHEN mod(n, 100) = 1 THEN {ids["failed"]}
                 WHEN mod(n, 10) = 0 THEN {ids["compensated"]} ELSE {ids["completed"]} END original
            FROM generate_series(1, {total}) n,
                 LATERAL (SELECT now() - interval '{DAYS} days' * (1 - n::float / {total}) AS at) moment"""
    )
    own = {"id": "c.id", "key": "'order-' || n", "started_at": "c.at", "updated_at": "c.at"}
    own["ended_at"] = "CASE WHEN ended_at IS NOT NULL THEN c.at END"
    own["queued_at"] = "CASE WHEN queued_at IS NOT NULL THEN extract(epoch FROM c.at) END"
    for model, key, changed in (
        (SagaInstance, "id", own),
        (HistoryEntry, "saga_id", {"saga_id": "c.id", "at": "c.at"}),
    ):
        table = model._meta.db_table
        columns = [field.column for field in model._meta.concrete_fields if field is not model._meta.auto_field]
        cursor.execute(f"CREATE TEMP TABLE originals AS SELECT * FROM {table} ORDER BY id")
        cursor.execute(
            f"""INSERT INTO {table} ({", ".join(columns)})
                SELECT {", ".join(changed.get(column, f"o.{column}") for column in columns)}
                FROM copies c, LATERAL (SELECT * FROM originals WHERE {key} = c.original OFFSET 0) o"""
        )
        cursor.execute("DROP TABLE originals")
    cursor.execute(
        """INSERT INTO saga_outbox (id, aggregatetype, aggregateid, type, payload, cause, path, created_at, relayed)
           SELECT id, 'sagas', 'order-' || n, 'Confirmed', '{}', id, '[]', at, true FROM copies WHERE mod(n, 5) = 2"""
    )
    for _, definition in indexes:
        cursor.execute(definition)
    cursor.execute("VACUUM ANALYZE")  # as autovacuum would have done along the way


def requests(made, total):
    from sagas.console.listing import Selection

    sagas, failed = "/admin/sagas/sagainstance/", made["failed"].id
    middle = Selection(q=f"order-{total // 2}").page().sagas[0]
    error = "undo charge: TimeoutError: The bank does not answer"
    lists = {
        "List": "",
        "List, far from the first page": f"after={middle.id}~{middle.id}",
        "List: FAILED": "state=FAILED",
        "List: FAILED with one error": f"state=FAILED&type=checkout&error={error}",
        "List: STARTED": "state=STARTED",
        "List: open": "state=:open",
        "List: overdue": "state=:overdue",
        "List: COMPLETED": "state=COMPLETED",
        "List: COMPENSATED": "state=COMPENSATED",
        "List: a rare type": "type=batch",
        "List: a rare type, COMPLETED": "type=batch&state=COMPLETED",
        "List: a rare type, open": "type=batch&state=:open",
        "List: one parent's children": f"parent={made['parent'].id}",
        "Search by id": f"q={middle.id}",
        "Search by key": f"q={middle.key}",
        "Search by an id's beginning": f"q={str(middle.id)[:8]}",
        "Search by a key's beginning": "q=order-",
        "Search that finds nothing": "q=nobody",
    }
    return [
        ("Overview", "/admin/sagas/overview/", None),
        *((name, f"{sagas}?{query}", None) for name, query in lists.items()),
        ("A FAILED saga", f"{sagas}{failed}/change/", None),
        (f"A parent of {total // 100:,}", f"{sagas}{made['parent'].id}/change/", None),
        ("JSON download", f"{sagas}{failed}/download/", None),
        ("Confirm a resolve", f"{sagas}{failed}/do/resolve/", None),
        ("Confirm a bulk resume of 500", f"{sagas}bulk/?state=FAILED", {"action": "resume", "all": "1"}),
        ("Events", "/admin/sagas/outboxevent/", None),
        ("One flow", "/admin/sagas/outboxevent/?correlation=order-1", None),
        ("Metrics", "/sagas/metrics", None),
    ]


def measure(made, total, explain):
    from django.contrib.auth.models import User
    from django.db import connection
    from django.test import Client

    client, queries, slowest = Client(headers={"Authorization": "Bearer benchmark"}), [], 0
    client.force_login(User.objects.create_superuser("operator"))

    def timed(execute, sql, params, many, context):
        began = time.perf_counter()
        result = execute(sql, params, many, context)
        queries.append((time.perf_counter() - began, sql, params))
        return result

    print("| Page | Median ms | Slowest ms | Queries |\n|---|---|---|---|")
    for name, url, form in requests(made, total):
        seconds = []
        for _ in range(REPEATS + 1):
            queries.clear()
            began = time.perf_counter()
            with connection.execute_wrapper(timed):
                answer = client.post(url, form) if form else client.get(url)
            seconds.append(time.perf_counter() - began)
            assert answer.status_code == 200, (url, answer.status_code)
        del seconds[0]  # it compiles the templates
        slowest = max(slowest, *seconds)
        print(f"| {name} | {statistics.median(seconds) * 1000:.0f} | {max(seconds) * 1000:.0f} | {len(queries)} |")
        for took, sql, params in queries if explain else ():
            if took > 0.025:
                with connection.cursor() as cursor:
                    cursor.execute(f"EXPLAIN {sql}", params)
                    print(f"{took * 1000:.0f} ms", *(line for (line,) in cursor.fetchall()[:12]), sep="\n    ")
    return slowest


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sagas", type=int, default=1_000_000)
    parser.add_argument("--explain", action="store_true", help="print the plan of each query that takes over 25 ms")
    given = parser.parse_args()
    loading = {"fsync": "off", "wal_level": "minimal", "max_wal_senders": 0, "maintenance_work_mem": "256MB"}
    with tempfile.TemporaryDirectory() as folder, Postgres(Path(folder) / "postgres", options=loading) as postgres:
        postgres.create_database("lab"), postgres.create_database("lab_other")
        settings = {
            "SAGAS": {"METRICS_TOKEN": "benchmark"},
            "OPTIONS": {"server_side_binding": True, "prepare_threshold": 2},
            "ALLOWED_HOSTS": ["testserver"],
        }
        os.environ.pop("TEST_REDIS_URL", None)
        os.environ.update(TEST_DATABASE_URL=postgres.url, LAB_SETTINGS=json.dumps(settings))
        os.environ["DJANGO_SETTINGS_MODULE"] = "testbed.settings"
        import django
        from django.core.management import call_command
        from django.db import connection, connections

        django.setup()
        logging.getLogger("sagas").disabled = True
        for alias in connections:
            call_command("migrate", database=alias, verbosity=0)
        made, began = run_originals(), time.perf_counter()
        with connection.cursor() as cursor:
            copy(cursor, made, given.sagas)
            cursor.execute("SELECT (SELECT count(*) FROM saga_instance), (SELECT count(*) FROM saga_history)")
            sagas, entries = cursor.fetchone()
        print(f"{sagas:,} sagas and {entries:,} history entries, made in {time.perf_counter() - began:.0f} s\n")
        slowest = measure(made, given.sagas, given.explain)
        connections.close_all()
    return int(slowest > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
