"""One durable PostgreSQL and one Redis, in which every trial starts from empty databases."""

import json
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psycopg
import redis

from benchmarks.compare.trials import CONTENDERS, WORKLOADS, Trial
from sagaproject.servers import Postgres, Redis

ROOT = Path(__file__).parents[2]
DATABASES = ("trial", "trial_other")
PREPARE = """
import django; django.setup()
from django.conf import settings
from django.core.management import call_command
for alias in settings.DATABASES:
    call_command("migrate", database=alias, run_syncdb=True, verbosity=0)
if {with_dbos}:
    from dbos import DBOS
    DBOS(config={{"name": "trial", "system_database_url": settings.TRIAL.database_url, "log_level": "ERROR"}})
    DBOS.launch()
    DBOS.destroy()
"""


class Arena:
    def __init__(self, folder, postgres, broker, with_dbos):
        self.folder, self.postgres, self.broker = folder, postgres, broker
        self.url = postgres.create_database("trial")
        postgres.create_database("trial_other")
        self._python(WORKLOADS["atomic"], CONTENDERS["floor"], 0, "-c", PREPARE.format(with_dbos=with_dbos))
        with psycopg.connect(self.url, autocommit=True) as db:
            db.execute("CREATE EXTENSION pg_stat_statements")
        self._for_each_database("CREATE DATABASE empty_{0} TEMPLATE {0}")

    def _for_each_database(self, *statements):
        with psycopg.connect(self.postgres.url, autocommit=True) as db:
            for name in DATABASES:
                for statement in statements:
                    db.execute(statement.format(name))

    def _python(self, workload, contender, samples, *arguments):
        trial = Trial(workload, contender, self.url, self.broker.url, [self.postgres.pid, self.broker.pid], samples)
        env = trial.environment() | {"PYTHONPATH": str(ROOT)}
        return subprocess.check_output([sys.executable, *arguments], env=env, cwd=self.folder, text=True)

    def run(self, workload, contender, latency_samples=0, command=("benchmarks.compare.measure",)):
        self._for_each_database(
            "DROP DATABASE {0} WITH (FORCE)", "CREATE DATABASE {0} TEMPLATE empty_{0}", "CHECKPOINT"
        )
        with redis.Redis.from_url(self.broker.url) as client:
            client.flushall()
        return json.loads(self._python(workload, contender, latency_samples, "-m", *command).splitlines()[-1])


@contextmanager
def arena(with_dbos=True):
    options = {"max_connections": 400, "shared_preload_libraries": "pg_stat_statements"}
    options["pg_stat_statements.track_utility"] = "off"  # it would count a prepared BEGIN or COMMIT only once
    with (
        tempfile.TemporaryDirectory(prefix="bench-") as folder,
        Postgres(f"{folder}/postgres", options=options) as postgres,
        Redis(f"{folder}/redis") as broker,
    ):
        yield Arena(folder, postgres, broker, with_dbos)
