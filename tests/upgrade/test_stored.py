"""Straight after the migrations, all that the release stored is still there, and is read."""

import copy
import hashlib
import json
from collections import Counter, defaultdict
from io import StringIO
from uuid import UUID

import pytest
from django.apps import apps
from django.core.management import call_command
from django.db import connections, router
from django.urls import reverse
from django.utils.html import escape

from sagas.models import SagaInstance
from tests.upgrade import recording

pytestmark = pytest.mark.django_db(databases="__all__")

# Columns whose values a migration may change or drop. Say beside each what checks it instead.
CONVERTED = {
    "saga_instance.plan",  # the test of the JSON keys below, and every ending
    "saga_instance.progress",  # the same
}


def history_of(release, saga):
    return [row for row in release["databases"]["default"]["saga_history"] if UUID(row["saga_id"]) == saga.id]


def test_the_released_migrations_are_unchanged(release):
    today = {path: hashlib.sha256((recording.ROOT / path).read_bytes()).hexdigest() for path in release["migrations"]}
    assert today == release["migrations"], "A released migration never runs again. Add a new one."


def test_every_models_columns_exist():
    for model in apps.get_models():
        connection = connections[router.db_for_read(model)]
        with connection.cursor() as cursor:
            columns = connection.introspection.get_table_description(cursor, model._meta.db_table)
        assert {field.column for field in model._meta.concrete_fields} == {column.name for column in columns}, model


def values_by_column(tables):
    return {
        f"{table}.{column}": Counter(str(row[column]) for row in rows)
        for table, rows in tables.items()
        for column in rows[0]
    }


def test_every_columns_values_are_kept_under_its_name_or_a_new_one(release, tables_before):
    """A rename that is written as one column dropped and another added would lose them."""
    lost = set()
    for alias, recorded in release["databases"].items():
        before = values_by_column({table: tables_before[alias][table] for table in recorded})
        today = values_by_column(recording.tables(alias))
        new = [values for column, values in today.items() if column not in before]
        lost |= {column for column, values in before.items() if values != today.get(column) and values not in new}
    assert lost - CONVERTED == set()


def decode(saga, column, document, indent=None):
    """What the engine makes of this row with `document` in that column. The tests' only use of its internals."""
    saga = copy.copy(saga)
    saga.type = "undefined"  # or today's definition would replace the plan's stored timeouts and retries
    setattr(saga, column, json.dumps(document, indent=indent))
    plan, progress = saga.decode()
    return plan.nodes, progress


def keys_in(value, path=""):
    """Yield (path, object, key) for each key at any depth."""
    if isinstance(value, list):
        for item in value:
            yield from keys_in(item, path)
    elif isinstance(value, dict):
        for key, part in list(value.items()):
            name = f"{path}.{key if key.isidentifier() else '*'}"  # a node's number is not a field's name
            yield name, value, key
            yield from keys_in(part, name)


@pytest.mark.parametrize("column", ["plan", "progress"])
def test_every_key_in_the_stored_json_is_read(column):
    """A key that was renamed in the code alone is ignored, so spoiling its value changes nothing."""
    is_read = defaultdict(bool)
    for saga in SagaInstance.objects.all():
        document = json.loads(getattr(saga, column))
        intact = decode(saga, column, document)
        assert decode(saga, column, document, indent=1) == intact, "Any change would pass: leave the raw text out."
        for path, holder, key in keys_in(document, column):
            original = holder[key]
            for spoiled in (None, "spoiled"):
                holder[key] = spoiled
                try:
                    is_read[path] = is_read[path] or decode(saga, column, document) != intact
                except (ValueError, TypeError, LookupError, AttributeError):
                    is_read[path] = True
            holder[key] = original
    assert is_read
    assert [path for path in is_read if not is_read[path]] == []


def test_steps_and_results_are_as_the_release_showed_them(release):
    for shown in release["sagas"]:
        saga = SagaInstance.objects.get(id=shown["id"])
        assert {step.name: step.state for step in saga.steps} == shown["steps"], saga
        assert saga.results == shown["results"], saga


def test_the_command_shows_every_sagas_history(release):
    fields = ("event", "step", "compensation", "attempt", "error", "traceback", "actor", "note")
    for row in release["databases"]["default"]["saga_instance"]:
        saga, as_json, as_text = SagaInstance.objects.get(id=row["id"]), StringIO(), StringIO()
        call_command("sagas", "show", str(saga.id), "--json", stdout=as_json)
        call_command("sagas", "show", str(saga.id), stdout=as_text)
        shown, written = json.loads(as_json.getvalue()), history_of(release, saga)

        assert (shown["state"], shown["reason"], shown["last_error"]) == (
            row["state"],
            row["reason"],
            row["last_error"],
        )
        assert [[entry[field] for field in fields] for entry in shown["history"]] == [
            [entry[field] for field in fields] for entry in written
        ]
        for text in (row["state"], *(entry["error"].partition("\n")[0] for entry in written)):
            assert text in as_text.getvalue(), saga


def test_the_admin_shows_every_sagas_history(release, admin_client):
    for shown in release["sagas"]:
        saga = SagaInstance.objects.get(id=shown["id"])
        page = admin_client.get(reverse("admin:sagas_sagainstance_change", args=[saga.id]))
        told = [entry[field] for entry in history_of(release, saga) for field in ("error", "actor", "note")]
        assert page.status_code == 200
        for text in (*shown["steps"], *told):
            assert escape(text) in page.text, saga


def test_the_metrics_go_on_from_the_releases_totals(release, client, settings):
    settings.SAGAS = {"METRICS_TOKEN": "for tests"}
    lines = client.get("/metrics", headers={"Authorization": "Bearer for tests"}).text.splitlines()
    counted = sum(float(line.split()[-1]) for line in lines if line.startswith("sagas_step_failures_total"))
    events = Counter(row["event"] for row in release["databases"]["default"]["saga_history"])
    assert counted == events["failed"] + events["timed_out"] + events["crashed"] + events["rejected"] > 0
