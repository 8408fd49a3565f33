"""Record what a release stores: python -m tests.upgrade.record NAME

Run it on the release's commit. It needs redis-server, and writes releases/NAME.json.
"""

import argparse
import hashlib
import json
import os
import re
import socket
import sysconfig
import tempfile
from pathlib import Path

import django
from django.conf import settings
from django.core.management import call_command
from redis import Redis as RedisClient

from sagaproject.servers import Redis
from tests.upgrade import recording

# `migrate` fills these, and the test starts with no calls noted.
LEFT_OUT = ("django_migrations", "django_content_type", "auth_permission", "upgrade_call")


def record(redis):
    # These need Django to be set up.
    from sagas.models import SagaInstance
    from sagas.testing import Harness
    from tests.upgrade import aftermath, cases

    for alias in settings.DATABASES:
        call_command("migrate", database=alias, verbosity=0)
    stopped_at = cases.leave_everything(redis)
    migrations = sorted(recording.ROOT.glob("*/migrations/0*.py"))
    found = {
        "stopped_at": stopped_at,
        "migrations": {
            path.relative_to(recording.ROOT).as_posix(): hashlib.sha256(path.read_bytes()).hexdigest()
            for path in migrations
        },
        "databases": {
            alias: {table: rows for table, rows in recording.tables(alias).items() if table not in LEFT_OUT}
            for alias in settings.DATABASES
        },
        "queues": {
            queue: [recording.from_redis(message) for message in reversed(redis.lrange(queue, 0, -1))]
            for queue in ("celery", "parcels", "billing", "sweep")
        },
        "sagas": [
            {"id": saga.id, "steps": {step.name: step.state for step in saga.steps}, "results": saga.results}
            for saga in SagaInstance.objects.order_by("id")
        ],
        "calls_before": aftermath.calls_made(),
    }
    with Harness() as harness:
        harness.advance(max(stopped_at + recording.DOWNTIME - harness.now.timestamp(), 0))
        aftermath.end_everything(harness)
    return found | {"calls_after": aftermath.calls_made()[len(found["calls_before"]) :]}


def as_text(value, indent=""):
    """JSON with one row or message on each line."""
    inner = indent + " "
    if isinstance(value, dict):
        lines = [f"{inner}{json.dumps(key)}: {as_text(part, inner)}" for key, part in value.items()]
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    if isinstance(value, list):
        return "[\n" + ",\n".join(inner + json.dumps(row, default=str) for row in value) + f"\n{indent}]"
    return json.dumps(value)


def without_this_machine(text):
    for folder in (sysconfig.get_path("purelib"), sysconfig.get_path("stdlib"), recording.ROOT):
        text = text.replace(f"{folder}/", "")
    return re.sub(rf"@{re.escape(socket.gethostname())}\b", "@host", text)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.upgrade.record", description=__doc__)
    parser.add_argument("name", metavar="NAME")
    parser.add_argument("--folder", type=Path, default=recording.FOLDER, help="write there instead of releases/")
    asked = parser.parse_args()
    path = asked.folder / f"{asked.name}.json"
    if path.exists():
        parser.error(f"{path} exists, and a recording is never made again")
    with tempfile.TemporaryDirectory() as folder, Redis(folder) as server:
        os.environ.pop("TEST_DATABASE_URL", None)  # PostgreSQL takes values as SQLite spells them, not the reverse
        os.environ.update(DJANGO_SETTINGS_MODULE="tests.upgrade.settings", TEST_REDIS_URL=server.url)
        django.setup()
        text = as_text(record(RedisClient.from_url(server.url)))
    path.write_text(without_this_machine(text) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
