"""Runs the whole shop on one machine: the servers if asked, then web, worker and beat, restarting any that dies."""

import fcntl
import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

from celery.platforms import set_pdeathsig  # type: ignore[attr-defined]

from sagaproject import environment
from sagaproject.environment import DATA_DIR, DATABASE_VARIABLES
from sagaproject.servers import Postgres, Redis, Server, require_programs

SECRETS = ("SECRET_KEY", "ADMIN_PASSWORD", "DEMO_TOKEN", "SERVER_PASSWORD")
# Saved with the stack, so that `audit` in another terminal talks to the same providers.
SHARED = ("REDIS_URL", "PGBOUNCER", "CHECKOUT", "CURRENCY", "PAYMENT_", "STRIPE_", "SHIP", "CARRIER", "EASYPOST_")
ROOT = Path(__file__).parent.parent  # a checkout or site-packages, whichever folder `up` was run from
LOGS = DATA_DIR / "logs"
START_PATIENCE, STOP_PATIENCE = 120, 20  # seconds


class LaunchError(Exception):
    """The stack cannot start. The message says why."""


def end_with_parent() -> None:
    set_pdeathsig("SIGTERM")  # so that even `kill -9` of the launcher leaves nothing running


class Process:
    def __init__(self, name: str, command: list[str], env: dict[str, str]) -> None:
        self.name, self.command, self.env = name, [sys.executable, "-P", "-m", *command], env
        self.log = LOGS / f"{name}.log"
        self.start()

    @property
    def running(self) -> bool:
        return self.process.poll() is None

    def start(self) -> None:
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                self.command,
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                preexec_fn=end_with_parent,
            )
        (DATA_DIR / f"{self.name}.pid").write_text(f"{self.process.pid}\n")

    def stop(self) -> None:
        """Let it finish what it is doing, then end it and its children."""
        self.process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(STOP_PATIENCE)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        (DATA_DIR / f"{self.name}.pid").unlink(missing_ok=True)

    def failure(self) -> LaunchError:
        tail = self.log.read_text(errors="replace")[-2000:]
        return LaunchError(f"The shop did not start. The end of {self.log}:\n{tail}")


class Stack:
    def __init__(self, port: int) -> None:
        self.port, self.url = port, f"http://127.0.0.1:{port}"
        self.values: dict[str, str] = {}
        self.servers: list[Server] = []
        self.processes: list[Process] = []

    @contextmanager
    def running(self, *, servers: bool) -> Iterator[None]:
        """Enter once the shop answers and the sweep has run; stop everything on the way out."""
        if servers:
            require_programs()
        with ExitStack() as cleanup:
            self._claim_folder_and_port(cleanup)
            self._configure(cleanup, servers)
            env = environment.given() | self.values | {"DATA_DIR": str(DATA_DIR)}
            env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), env.get("PYTHONPATH")]))
            prepare = Process("prepare", ["sagaproject", "prepare", "--demo"], env)
            try:
                if prepare.process.wait():
                    raise prepare.failure()
            finally:
                prepare.stop()
            cleanup.callback(self._stop_processes)
            for name, command in self._commands().items():
                self.processes.append(Process(name, command, env))
            self._wait_until_ready()
            yield

    def supervise(self, report: Callable[[str], None]) -> None:
        """Restart whatever dies, until interrupted."""
        while True:
            time.sleep(1)
            for server in self.servers:
                if not server.running:
                    report(f"{type(server).__name__} stopped; restarting it. See {server.log}")
                    server.start()
            for process in self.processes:
                if not process.running:
                    report(f"{process.name} stopped; restarting it. See {process.log}")
                    process.stop()
                    process.start()

    def _stop_processes(self) -> None:
        with ThreadPoolExecutor() as pool:
            list(pool.map(Process.stop, self.processes))

    def _claim_folder_and_port(self, cleanup: ExitStack) -> None:
        try:
            DATA_DIR.mkdir(mode=0o700, parents=True, exist_ok=True)
            for name in ("logs", "broker", "mail"):
                (DATA_DIR / name).mkdir(mode=0o700, exist_ok=True)
            fcntl.flock(cleanup.enter_context((DATA_DIR / "up.lock").open("w")), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise LaunchError(f"A shop is already running in {DATA_DIR}. Stop it, or set DATA_DIR.") from None
        except OSError as error:
            raise LaunchError(f"Cannot keep data in {DATA_DIR}: {error.strerror}. Set DATA_DIR.") from None
        try:
            socket.create_server(("127.0.0.1", self.port)).close()
        except OSError as error:
            raise LaunchError(f"Cannot use port {self.port}: {error.strerror}. Set PORT or pass --port.") from None

    def _configure(self, cleanup: ExitStack, servers: bool) -> None:
        given, saved = environment.given(), environment.saved()
        kept = {name: saved.get(name) or secrets.token_hex(32 if name == "SECRET_KEY" else 12) for name in SECRETS}
        environment.save(saved | kept)  # before a server is made with one of them
        local = {
            "SITE_URL": self.url,
            "EMAIL_URL": f"filemail:///{quote(str(DATA_DIR / 'mail'))}",
            "PAYMENT_PROVIDER": "sandbox",
            "CARRIER": "sandbox",
        }

        def start(kind: type[Server]) -> Server:
            server = kind(
                DATA_DIR / kind.__name__.lower(), password=kept["SERVER_PASSWORD"], preexec_fn=end_with_parent
            )
            self.servers.append(cleanup.enter_context(server))
            return server

        if "DATABASE_URL" not in given:
            postgres = start(Postgres) if servers else None
            for alias, variable in DATABASE_VARIABLES.items():
                if isinstance(postgres, Postgres):
                    local[variable] = postgres.create_database(alias.replace("default", "shop"))
                else:
                    local[variable] = sqlite_url(DATA_DIR / f"{alias}.sqlite3")
        if "REDIS_URL" not in given:
            local |= {"REDIS_URL": start(Redis).url} if servers else {"BROKER_DIR": str(DATA_DIR / "broker")}
        shared = (*kept, *local, *DATABASE_VARIABLES.values(), *SHARED)
        self.values = kept | local | {name: value for name, value in given.items() if name.startswith(shared)}
        environment.save(self.values)

    def _commands(self) -> dict[str, list[str]]:
        celery = ["celery", "--quiet", "--app=sagaproject"]
        pool = "threads" if sys.platform == "darwin" else "prefork"  # forking is unsafe on macOS
        alone = ["--without-gossip", "--without-mingle", "--without-heartbeat"]
        web = [f"--bind=127.0.0.1:{self.port}", "--workers=2", "--threads=4", "--preload", "--no-control-socket"]
        return {
            "worker": [*celery, "worker", f"--pool={pool}", "--concurrency=4", "--queues=celery", *alone],
            # A worker of its own, so that timeouts are noticed while every other process is busy.
            "sweeper": [
                *celery,
                "worker",
                f"--pool={pool}",
                "--concurrency=1",
                "--queues=sweep",
                "--hostname=sweeper@%h",
                *alone,
            ],
            "beat": [*celery, "beat", f"--schedule={DATA_DIR / 'beat'}"],
            "web": ["gunicorn", "sagaproject.wsgi", *web, "--graceful-timeout=5"],
        }

    def _wait_until_ready(self) -> None:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        began = time.monotonic()
        while (waited := time.monotonic() - began) < START_PATIENCE:
            for process in self.processes:
                if not process.running:
                    raise process.failure()
            with suppress(OSError), direct.open(f"{self.url}/healthz", timeout=10) as answer:
                age = json.load(answer)["sweep_age"]
                if age is not None and age < waited:  # an older sweep is the last run's
                    return
            time.sleep(0.1)
        raise LaunchError(f"The shop was not ready after {START_PATIENCE} s. See the logs in {LOGS}.")


def sqlite_url(path: Path) -> str:
    return f"sqlite:///{quote(str(path))}"
