"""Reads what a release stored, and puts it back into empty databases and into Redis. It uses no model."""

import base64
import json
import re
import time
from datetime import datetime, timedelta
from pathlib import Path

from django.db import connections, transaction
from django.db.migrations.executor import MigrationExecutor

ROOT = Path(__file__).parents[2]
FOLDER = Path(__file__).parent / "releases"
DOWNTIME = 120  # seconds: a step that was running has passed its timeout, and no order has passed its deadline


def read(release):
    """The recording, with every time in it moved as if the release had been stopped `DOWNTIME` ago."""
    text = (FOLDER / f"{release}.json").read_text(encoding="utf-8")
    shift = round(time.time() - DOWNTIME - json.loads(text)["stopped_at"])

    def move_seconds(match):
        return str(int(match[0]) + shift)

    def move_datetime(match):
        return str(datetime.fromisoformat(match[0]) + timedelta(seconds=shift))

    text = re.sub(r"\b\d{10}(?=\.\d)", move_seconds, text)  # since the epoch, also inside a column's JSON
    text = re.sub(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d", move_datetime, text)
    return json.loads(text)


def restore(recording, alias):
    """Give an empty database the release's tables and rows."""
    connection = connections[alias]
    executor = MigrationExecutor(connection)
    released = [(Path(path).parts[0], Path(path).stem) for path in recording["migrations"]]
    our_apps = {app for app, _ in released}
    others = [(app, name) for app, name in executor.loader.graph.leaf_nodes() if app not in our_apps]
    executor.migrate(others + released)

    with transaction.atomic(alias), connection.cursor() as cursor:
        for table, rows in recording["databases"][alias].items():
            columns = ", ".join(map(connection.ops.quote_name, rows[0]))
            places = ", ".join(["%s"] * len(rows[0]))
            for row in rows:
                cursor.execute(f"INSERT INTO {table} ({columns}) VALUES ({places})", list(row.values()))
            if connection.vendor == "postgresql" and isinstance(rows[0].get("id"), int):
                cursor.execute(f"SELECT setval(pg_get_serial_sequence('{table}', 'id'), MAX(id)) FROM {table}")


def tables(alias):
    """The rows of each table that has any."""
    connection, found = connections[alias], {}
    with connection.cursor() as cursor:
        for table in connection.introspection.table_names():
            cursor.execute(f"SELECT * FROM {table}")
            columns = [column[0] for column in cursor.description]
            if rows := cursor.fetchall():
                found[table] = [dict(zip(columns, row, strict=True)) for row in rows]
    return found


def from_redis(stored):
    """A message as Redis holds it, but with its body readable."""
    message = json.loads(stored)
    return message | {"body": json.loads(base64.b64decode(message["body"]))}


def to_redis(message):
    return json.dumps(message | {"body": base64.b64encode(json.dumps(message["body"]).encode()).decode()})
