"""One subject's servers and processes, in a folder of their own."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from pathlib import Path

from benchmarks.chaos import TIMEOUT
from sagaproject.environment import DATABASE_VARIABLES
from sagaproject.servers import Postgres, Redis

ROOT = Path(__file__).parents[2]
INHERITED = ("PATH", "HOME", "LANG")  # nothing that could name a real database, provider or mail server
Host = Callable[[], AbstractContextManager[object]]  # entered to start a process somewhere else


class Process:
    """A `celery` command in a process group of its own."""

    def __init__(self, log: Path, *arguments: str, host: Host = nullcontext) -> None:
        self.log, self.arguments, self.host = log, arguments, host
        self.start()

    def start(self) -> None:
        command = [sys.executable, "-m", "celery", "--quiet", *self.arguments]
        with self.log.open("ab") as log, self.host():
            self.popen = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, cwd=ROOT, start_new_session=True
            )

    def signal_group(self, how: signal.Signals) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.popen.pid, how)

    def stop(self, grace: float = 0) -> None:
        """Kill whatever is left after `grace` seconds, as a deploy does."""
        with suppress(subprocess.TimeoutExpired):
            self.popen.wait(grace)
        self.signal_group(signal.SIGKILL)
        self.popen.wait()


class Stack(ExitStack):
    postgres: Postgres
    redis: Redis

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder = folder
        self.processes: dict[str, Process] = {}
        self.busy = {name: threading.Lock() for name in ("postgres", "redis")}  # held by the fault that has it
        self.exits: list[str] = []

    def serve(self) -> None:
        self.postgres = self.enter_context(Postgres(self.folder / "postgres"))
        self.redis = self.enter_context(Redis(self.folder / "redis"))

    def urls(self) -> dict[str, str]:
        databases = DATABASE_VARIABLES | {"provider": "PROVIDER_URL"}
        urls = {variable: self.postgres.create_database(f"chaos_{name}") for name, variable in databases.items()}
        return urls | {"REDIS_URL": self.redis.url}

    def configure(self, **variables: str) -> None:
        """Give this process, and so all that it starts, the stack's environment and no other."""
        inherited = {name: os.environ[name] for name in INHERITED if name in os.environ}
        os.environ.clear()
        os.environ.update(
            inherited,
            DJANGO_SETTINGS_MODULE="benchmarks.chaos.settings",
            CELERY_SKIP_CHECKS="1",  # they are half of a worker's start
            DATA_DIR=str(self.folder),
            TMPDIR=str(self.folder),  # where kombu dumps the messages that it cannot give back
            SECRET_KEY="chaos",
            PAYMENT_PROVIDER="sandbox",
            CARRIER="sandbox",
            PAYMENT_STEP_TIMEOUT=str(TIMEOUT),
            PAYMENT_WAIT=str(2 * TIMEOUT),
            **variables,
        )

    def worker(self, name: str, queues: Sequence[str], children: int, host: Host = nullcontext) -> None:
        app = "benchmarks.chaos.billing" if name == "billing" else "sagaproject"
        options = [f"--queues={','.join(queues)}", f"--concurrency={children}", f"--hostname={name}@chaos"]
        alone = ["--without-gossip", "--without-mingle", "--without-heartbeat"]
        self._add(
            name, host, f"--app={app}", "worker", "--pool=prefork", "--include=benchmarks.chaos.marks", *options, *alone
        )

    def beat(self, host: Host = nullcontext) -> None:
        # Its schedule stays in memory: Celery's file does not survive being killed in the middle of a write.
        self._add("beat", host, "--app=sagaproject", "beat", "--scheduler=celery.beat:Scheduler")

    def _add(self, name: str, host: Host, *arguments: str) -> None:
        self.processes[name] = Process(self.folder / f"{name}.log", *arguments, host=host)
        self.busy[name] = threading.Lock()
        self.callback(self.processes[name].stop)

    def supervise(self) -> None:
        for name in self.processes:
            if self.busy[name].acquire(blocking=False):
                self.revive(name)
                self.busy[name].release()

    def revive(self, name: str) -> None:
        """Start a process again, and count it, if it exited though no fault had told it to."""
        if self.processes[name].popen.poll() is not None:
            self.exits.append(name)
            self.processes[name].stop()
            self.processes[name].start()
