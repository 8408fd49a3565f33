"""A private PostgreSQL and Redis, started from the installed programs. Needs no Django settings."""

import os
import pwd
import shutil
import signal
import socket
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import psycopg
import redis
from psycopg import sql

# Where Debian, Red Hat and Homebrew keep PostgreSQL's server programs, which are seldom on PATH.
POSTGRES_FOLDERS = ("usr/lib/postgresql/*/bin", "usr/pgsql-*/bin", "opt/homebrew/opt/postgresql*/bin")
PATIENCE = 120  # seconds; crash recovery on a busy machine is slow


class ServerError(Exception):
    """A server would not start."""


class NotInstalled(ServerError):
    """A server's program is missing. The message says what to install."""


def find_program(name: str) -> str:
    extra = [str(path) for pattern in POSTGRES_FOLDERS for path in sorted(Path("/").glob(pattern), reverse=True)]
    if found := shutil.which(name, path=os.pathsep.join([*os.get_exec_path(), *extra])):
        return found
    raise NotInstalled(
        f"{name} is not installed. Install PostgreSQL and Redis: "
        "`apt install postgresql redis-server`, or `brew install postgresql redis`."
    )


def require_programs() -> None:
    """Raise `NotInstalled` unless both servers can be started."""
    for name in ("initdb", "redis-server"):
        find_program(name)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


class Server(ABC):
    """A server on loopback that keeps its data and log in `folder`, and its port across restarts.

    `options` are the server's own settings, and override the durable defaults. `password` must be safe in a URL.
    `preexec_fn` is passed to `subprocess.Popen`.
    """

    def __init__(
        self,
        folder: str | Path,
        *,
        options: Mapping[str, object] | None = None,
        port: int | None = None,
        password: str = "",
        preexec_fn: Callable[[], None] | None = None,
    ) -> None:
        self.folder = Path(folder).absolute()
        self.log = self.folder / "server.log"
        self.options = dict(options or {})
        self.port = port or free_port()
        self.password = password
        self._preexec_fn = preexec_fn
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    @property
    def pid(self) -> int:
        if self._process is None:
            raise ServerError(f"{type(self).__name__} has not been started.")
        return self._process.pid

    def start(self) -> None:
        """Return once the server answers. Does nothing to one that is running."""
        if self.running:
            return
        self.folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        self._process = self._launch()
        try:
            self._wait_for(self._answers)
        except BaseException:
            self.stop()
            raise

    def stop(self, how: signal.Signals = signal.SIGINT) -> None:
        """Return once the server has gone. SIGQUIT crashes PostgreSQL, and SIGKILL crashes Redis."""
        if self._process is not None:
            self._process.send_signal(how)
            self._process.send_signal(signal.SIGCONT)  # it may have been paused
            self._process.wait(PATIENCE)

    def restart(self, how: signal.Signals = signal.SIGINT) -> None:
        self.stop(how)
        self.start()

    def _spawn(self, *command: str, **how: Any) -> subprocess.Popen[bytes]:
        # A session of its own keeps Ctrl-C away, so that the server outlives its clients.
        how |= {"start_new_session": True, "preexec_fn": self._preexec_fn}
        with self.log.open("ab") as log:
            return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **how)

    def _wait_for(self, ready: Callable[[], bool]) -> None:
        until = time.monotonic() + PATIENCE
        while not ready():
            if not self.running or time.monotonic() > until:
                raise self._failure()
            time.sleep(0.02)

    def _failure(self) -> ServerError:
        tail = self.log.read_text(errors="replace")[-1500:]
        return ServerError(f"{type(self).__name__} did not start. The end of {self.log}:\n{tail}")

    @property
    @abstractmethod
    def url(self) -> str: ...

    @abstractmethod
    def _launch(self) -> subprocess.Popen[bytes]: ...

    @abstractmethod
    def _answers(self) -> bool: ...


class Postgres(Server):
    @property
    def url(self) -> str:
        return self._url("postgres")

    def create_database(self, name: str) -> str:
        """Return the URL of that database, creating it if needed."""
        with psycopg.connect(self.url, autocommit=True) as connection:
            if not connection.execute("SELECT 1 FROM pg_database WHERE datname = %s", [name]).fetchone():
                connection.execute(sql.SQL("CREATE DATABASE {}").format(sql.Identifier(name)))
        return self._url(name)

    def _url(self, database: str) -> str:
        login = f"postgres:{self.password}" if self.password else "postgres"
        return f"postgresql://{login}@127.0.0.1:{self.port}/{database}"

    def _launch(self) -> subprocess.Popen[bytes]:
        programs = Path(find_program("initdb")).resolve().parent
        if not (self.folder / "data").exists():
            self._create_cluster(programs)
        options = {"port": self.port, "listen_addresses": "127.0.0.1", "unix_socket_directories": ""} | self.options
        flags = [f"--{name}={value}" for name, value in options.items()]
        with self._as_owner(self.folder / "data") as (path, how):
            return self._spawn(f"{programs}/postgres", "-D", path, *flags, **how)

    def _create_cluster(self, programs: Path) -> None:
        # Built aside and renamed, so that an interrupted first run leaves no half-made cluster.
        draft = self.folder / "draft"
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(mode=0o700)
        auth = "scram-sha-256" if self.password else "trust"
        with self._as_owner(draft) as (path, how), self.log.open("ab") as log:
            initdb = [f"{programs}/initdb", "-D", path, "-U", "postgres", "-E", "UTF8", "--no-locale", "--no-sync"]
            failed = subprocess.run(initdb, stdout=log, stderr=log, **how).returncode
            if self.password and not failed:
                single = [f"{programs}/postgres", "--single", "-D", path, "postgres"]
                statement = sql.SQL("ALTER ROLE postgres PASSWORD {}\n").format(self.password).as_bytes(None)
                failed = subprocess.run(single, input=statement, stdout=log, stderr=log, **how).returncode
        if failed:
            raise self._failure()
        (draft / "pg_hba.conf").write_text(f"host all all 127.0.0.1/32 {auth}\n")
        draft.rename(self.folder / "data")

    @staticmethod
    @contextmanager
    def _as_owner(data: Path) -> Iterator[tuple[str, dict[str, Any]]]:
        """Yield the path by which PostgreSQL reaches `data`, and the arguments that start it as the owner."""
        if os.geteuid() != 0:
            yield str(data), {}
            return
        # PostgreSQL refuses to run as root, and another user may not enter the folders above (/root, say).
        # So that user is handed the one folder, already open.
        user = pwd.getpwnam("nobody")
        os.chown(data, user.pw_uid, user.pw_gid)
        handle = os.open(data, os.O_RDONLY)
        try:
            how = {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": [], "pass_fds": [handle], "cwd": "/"}
            yield f"/proc/self/fd/{handle}", how
        finally:
            os.close(handle)

    def _answers(self) -> bool:
        try:
            psycopg.connect(self.url, connect_timeout=5).close()
        except psycopg.OperationalError:
            return False
        return True


class Redis(Server):
    @property
    def url(self) -> str:
        login = f":{self.password}@" if self.password else ""
        return f"redis://{login}127.0.0.1:{self.port}/0"

    def _launch(self) -> subprocess.Popen[bytes]:
        defaults = {"port": self.port, "bind": "127.0.0.1", "appendonly": "yes", "save": ""}
        options = defaults | {"requirepass": self.password} | self.options
        config = self.folder / "redis.conf"
        config.touch(mode=0o600)
        config.write_text("".join(f"{name} {value if value != '' else repr('')}\n" for name, value in options.items()))
        return self._spawn(find_program("redis-server"), str(config), cwd=self.folder)

    def _answers(self) -> bool:
        try:
            with redis.Redis.from_url(self.url, socket_timeout=5) as client:
                return bool(client.ping())
        except redis.RedisError:
            return False
