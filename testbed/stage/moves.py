"""A step that follows a script in its saga's input.

`{"charge": ["effect raise", "effect"]}` has the first attempt at `charge` take effect and then raise, and every later
one take effect. `undo_charge` scripts its compensation. With no script, a call takes effect and returns.
"""

import asyncio
import fcntl
import os
import signal
import stat
import sys
from contextlib import suppress

from billiard import current_process
from celery import exceptions
from django.db import DatabaseError, connections, transaction

from sagas import Abandoned, Reject
from sagas.engine.handoff import holding
from testbed import world
from testbed.stage.models import Account, Effect


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError("no text")


ERRORS = {
    "raise": lambda: RuntimeError("boom"),
    "reject": lambda: Reject("refused"),
    "raise_megabytes": lambda: ValueError("head\0\ud800" + "\0x" * 2_000_000 + "tail"),
    "raise_unprintable": Unprintable,
    "raise_ignore": exceptions.Ignore,
    "raise_retry": exceptions.Retry,
    "raise_memory": MemoryError,
    "raise_cancelled": asyncio.CancelledError,
    "raise_interrupt": KeyboardInterrupt,
}
RESULTS = {"return_object": {"card": object()}, "return_nul": {"card": "\0"}, "return_megabytes": "x" * 2_000_000}


class Performance:
    def __init__(self, ctx, name, alias):
        self.ctx, self.name, self.alias, self.saga = ctx, name, alias, ctx.saga_id
        self.connection = connections[alias or "default"]

    def run(self):
        ctx, scripts = self.ctx, self.ctx.input.get(self.name, "effect")
        scripts = [scripts] if isinstance(scripts, str) else scripts
        keys = {"key": ctx.idempotency_key, "action_key": ctx.action_key}
        world.note(self.saga, "began", self.name, attempt=ctx.attempt, release=os.environ.get("RELEASE"), **keys)
        try:
            for move in scripts[min(ctx.attempt, len(scripts)) - 1].split():
                if move in ERRORS:
                    raise ERRORS[move]()
                if move in RESULTS:
                    return RESULTS[move]
                getattr(self, move)()
        finally:
            world.note(self.saga, "left", self.name)
        return ctx.attempt

    def effect(self):
        if self.alias:
            Effect.objects.using(self.alias).create(saga=self.saga, name=self.name)
        else:
            world.note(self.saga, "effect", self.name)

    def hold(self):
        world.note(self.saga, "held", self.name)
        world.wait(world.path(self.saga, self.name).exists, every=0.05)

    def hold_beating(self):
        world.wait(lambda: self.ctx.heartbeat() or world.path(self.saga, self.name).exists(), every=0.2)

    def hold_until_abandoned(self):
        self.hold()
        try:
            self.ctx.heartbeat()
        except Abandoned:
            world.note(self.saga, "abandoned", self.name)
            raise

    def hold_through_anything(self):
        while True:
            with suppress(Exception):
                return self.hold()

    def lock_row(self):
        Account.objects.select_for_update().get_or_create(name=self.saga)

    def slow_query(self):
        self.connection.cursor().execute("SELECT pg_sleep(100)")

    def be_seen(self):
        """Celery calls no errback for a process that dies before its parent has heard it take the task."""
        world.wait(world.path("accepted", holding.hold.request.id).exists, every=0.005)

    def kill(self):
        self.be_seen()
        os.kill(os.getpid(), signal.SIGKILL)

    def seem_dead(self):
        """Close the pipe by which the worker's parent sees this process exit, as dying does before it can be reaped."""
        results = os.fstat(current_process()._target.outq._writer.fileno())
        for fd in range(3, 256):
            with suppress(OSError):
                pipe, writing = os.fstat(fd), fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_WRONLY
                if stat.S_ISFIFO(pipe.st_mode) and writing and pipe.st_ino != results.st_ino:
                    os.close(fd)

    def freeze_redis(self):
        os.kill(self.ctx.input["redis"], signal.SIGSTOP)

    def stop_worker(self):
        os.kill(os.getppid(), signal.SIGTERM)
        world.wait(lambda: world.notes(os.getppid(), "stopping"), every=0.001)

    def exit(self):
        sys.exit(3)

    def exit_at_once(self):
        self.be_seen()
        os._exit(0)

    def swallow_database_error(self):
        with suppress(DatabaseError), self.connection.cursor() as cursor:
            cursor.execute("SELECT 1 / 0")

    def roll_back_a_savepoint(self):
        """After which psycopg discards every prepared statement."""
        for _ in range(5):
            self.connection.cursor().execute("SELECT %s", [1])
        with suppress(ZeroDivisionError), transaction.atomic(self.alias):
            raise ZeroDivisionError

    def stream_locked_rows(self):
        """Through a server-side cursor, which can lock rows only if psycopg knows that it is in a transaction."""
        list(Effect.objects.using(self.alias).filter(saga=self.saga).select_for_update().iterator())

    def break_a_deferred_constraint(self):
        with self.connection.cursor() as cursor:
            cursor.execute("CREATE TEMPORARY TABLE twice (n int UNIQUE INITIALLY DEFERRED)")
            cursor.execute("INSERT INTO twice VALUES (1), (1)")

    def query_other(self):
        connections["other"].cursor().execute("SELECT 1")

    def lose_other(self):
        connections["other"].cursor().execute("SELECT pg_terminate_backend(pg_backend_pid())")

    def close_connection(self):
        self.connection.close()

    def raise_after_commit(self):
        transaction.on_commit(lambda: 1 / 0, self.alias)

    def die_after_commit(self):
        transaction.on_commit(self.kill, self.alias)

    def leave_atomic_open(self):
        transaction.atomic(self.connection.alias).__enter__()

    def leave_autocommit_off(self):
        self.connection.set_autocommit(False)

    def leave_begin_open(self):
        self.connection.cursor().execute("BEGIN")
