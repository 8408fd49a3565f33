"""A private PostgreSQL and Redis, workers and beat, with this process as the application that starts sagas."""

import json
import os
import signal
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path

import psycopg
import redis
from celery import Celery
from django.conf import settings
from django.core.management import call_command
from django.db import connections

from sagaproject.servers import Postgres, Redis, Server, find_program
from testbed import world
from testbed.configurations import CONFIGURATIONS
from testbed.stage import internals

ROOT = Path(__file__).parents[1]


class PgBouncer(Server):
    """Transaction mode, and round robin so that a client seldom meets the same session twice."""

    @property
    def url(self):
        return f"postgresql://postgres@127.0.0.1:{self.port}/lab"

    def _launch(self):
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.options['postgres']} user=postgres\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = any\npool_mode = transaction\nserver_round_robin = 1\nserver_login_retry = 1\n"
        )
        user = ["-u", "nobody"] if os.geteuid() == 0 else []
        return self._spawn(find_program("/usr/sbin/pgbouncer"), *user, str(self.folder / "pgbouncer.ini"))

    def _answers(self):
        with suppress(psycopg.OperationalError), psycopg.connect(self.url):
            return True
        return False


class Process(subprocess.Popen):
    """A Celery program, in a process group of its own."""

    def __init__(self, arguments, log, **how):
        self.log = log
        with log.open("wb") as output:
            command = [sys.executable, "-m", "celery", *arguments]
            super().__init__(command, stdout=output, stderr=output, start_new_session=True, **how)

    def ready(self):
        world.wait(lambda: world.notes(self.pid, "ready") or not self.alive, self.log.read_text)
        assert self.alive, self.log.read_text()
        return self

    @property
    def alive(self):
        return self.poll() is None

    def signal_all(self, how):
        with suppress(ProcessLookupError):
            os.killpg(self.pid, how)

    def kill_all(self):
        if not getattr(self, "killed", False):  # once it has gone, its id may be someone else's
            self.killed = True
            self.signal_all(signal.SIGKILL)
            self.wait()


class Cluster(ExitStack):
    def __init__(self, folder, name):
        super().__init__()
        self.folder, self.name, self.settings = Path(folder), name, dict(CONFIGURATIONS[name])
        self.hands_off = "SAGAS" not in self.settings
        self.processes, self.numbers = [], count()
        self.worker = self.beat = None

    def __enter__(self):
        self.callback(connections.close_all)
        (self.folder / "world").mkdir()
        os.environ["WORLD"] = str(self.folder / "world")
        self.postgres = self.enter_context(Postgres(self.folder / "postgres", options={"fsync": "off"}))
        self.redis = self.enter_context(Redis(self.folder / "redis", options={"appendonly": "no"}))
        self.callback(self.stop_processes)
        self.client = self.enter_context(redis.Redis.from_url(self.redis.url))
        for database in settings.DATABASES.values():
            self.postgres.create_database(database["NAME"])
        self.settings["PORT"] = self.postgres.port
        if self.name == "pgbouncer":
            pooler = PgBouncer(self.folder / "pgbouncer", options={"postgres": self.postgres.port})
            self.settings["PORT"] = self.enter_context(pooler).port
        for alias, database in settings.DATABASES.items():
            database.update(PORT=self.settings["PORT"], OPTIONS=self.settings.get("OPTIONS", {}))
            call_command("migrate", database=alias, run_syncdb=True, verbosity=0)
        options = self.settings.get("CELERY_BROKER_TRANSPORT_OPTIONS", {})
        self.app = self.enter_context(Celery(broker=self.redis.url, broker_transport_options=options))
        self.app.set_default()
        return self

    def spawn(self, *arguments, release="old", **overrides):
        env = {"LAB_SETTINGS": json.dumps(self.settings | overrides), "RELEASE": release}
        return self._spawn(["-A", "testbed.celery", *arguments], os.environ | env)

    def _spawn(self, arguments, env):
        log = self.folder / f"{arguments[2]}-{next(self.numbers)}.log"
        self.processes.append(Process(arguments, log, cwd=ROOT, env=env | {"TEST_REDIS_URL": self.redis.url}))
        return self.processes[-1]

    def spawn_worker(self, *arguments, **overrides):
        pool = self.settings.get("CELERY_WORKER_POOL", "prefork")
        return self.spawn("worker", "-P", pool, "-c", "10", "-n", f"w{next(self.numbers)}", *arguments, **overrides)

    def spawn_beat(self, **overrides):
        return self.spawn("beat", "-s", str(self.folder / f"schedule-{next(self.numbers)}"), **overrides)

    def spawn_billing(self):
        env = {name: value for name, value in os.environ.items() if name != "DJANGO_SETTINGS_MODULE"}
        return self._spawn(["-A", "testbed.billing.app", "worker", "-Q", "billing", "-c", "4"], env)

    def run_as_usual(self):
        """Have both servers, one worker and one beat running, whatever the last test left."""
        self.postgres.start()
        self.redis.start()
        self.stop_processes(but=(self.worker, self.beat))
        self.worker = self.worker if self.worker in self.processes else self.spawn_worker()
        self.beat = self.beat if self.beat in self.processes else self.spawn_beat()
        self.worker.ready()
        self.beat.ready()

    def stop_processes(self, but=()):
        kept = [process for process in self.processes if process in but and process.alive]
        for process in set(self.processes) - set(kept):
            process.kill_all()
        self.processes = kept

    def queued(self, queue="celery"):
        """How many messages for each task wait in the queue."""
        return Counter(json.loads(raw)["headers"]["task"] for raw in self.client.lrange(queue, 0, -1))

    def let_sweeps_pass(self, sweeps=2):
        for _ in range(sweeps + 1):
            last = internals.time_of_last_sweep()
            world.wait(lambda last=last: internals.time_of_last_sweep() != last)

    def logs(self):
        return "\n".join(f"{each.log}\n{each.log.read_text(errors='replace')[-20_000:]}" for each in self.processes)
