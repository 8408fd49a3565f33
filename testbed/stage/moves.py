"""What a script may ask of a step. Each move is given the `Call` in hand. See `testbed.scripts`."""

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
from testbed import world
from testbed.stage import internals
from testbed.stage.models import Account, Effect


def take_effect(call):
    """Add the step to `run.effects`: as a row in its transaction if it is atomic, and otherwise for good."""
    if call.alias:
        Effect.objects.using(call.alias).create(saga=call.saga, name=call.name)
    else:
        world.note(call.saga, "effect", call.name)


# Waiting


def hold(call):
    """Wait until the test calls `run.release(step)`."""
    world.note(call.saga, "held", call.name)
    world.wait(world.path(call.saga, call.name).exists, every=0.05)


def hold_with_heartbeats(call):
    """Wait to be released, with five heartbeats a second."""
    world.wait(lambda: call.ctx.heartbeat() or world.path(call.saga, call.name).exists(), every=0.2)


def hold_through_any_error(call):
    """Wait to be released, and ignore Celery's soft time limit."""
    while True:
        with suppress(Exception):
            return hold(call)


def heartbeat(call):
    """Send one heartbeat. If that raises `Abandoned`, let the test know."""
    try:
        call.ctx.heartbeat()
    except Abandoned:
        world.note(call.saga, "abandoned", call.name)
        raise


# Raising


def reject(call):
    """Refuse, for the reason "refused". The engine takes it that nothing was done."""
    raise Reject("refused")


def raise_error(call):
    """Fail in the ordinary way. The engine cannot know whether a plain step did anything."""
    raise RuntimeError("boom")


def raise_megabytes(call):
    """With NULs and a lone surrogate, which PostgreSQL cannot store."""
    raise ValueError("head\0\ud800" + "\0x" * 2_000_000 + "tail")


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError("no text")


def raise_unprintable(call):
    raise Unprintable


def raise_celery_ignore(call):
    raise exceptions.Ignore


def raise_celery_retry(call):
    raise exceptions.Retry


def raise_memory_error(call):
    raise MemoryError


def raise_cancelled_error(call):
    raise asyncio.CancelledError


def raise_keyboard_interrupt(call):
    raise KeyboardInterrupt


def raise_system_exit(call):
    sys.exit(3)


# Returning what cannot be stored


def return_object(call):
    return {"card": object()}


def return_nul(call):
    return {"card": "\0"}


def return_megabytes(call):
    return "x" * 2_000_000


# Processes


def _wait_until_accepted():
    """Celery calls no errback for a process that dies before its parent has heard it take the task."""
    world.wait(world.path("accepted", internals.message_in_hand()).exists, every=0.005)


def kill_process(call):
    """Die of SIGKILL. The worker's parent lives on."""
    _wait_until_accepted()
    os.kill(os.getpid(), signal.SIGKILL)


def exit_process(call):
    """Exit with status 0, and without unwinding."""
    _wait_until_accepted()
    os._exit(0)


def seem_dead(call):
    """Close the pipe by which the worker's parent sees this process exit, as dying does before it can be reaped."""
    results = os.fstat(current_process()._target.outq._writer.fileno())
    for fd in range(3, 256):
        with suppress(OSError):
            pipe, writing = os.fstat(fd), fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_WRONLY
            if stat.S_ISFIFO(pipe.st_mode) and writing and pipe.st_ino != results.st_ino:
                os.close(fd)


def stop_worker(call):
    """Ask this worker for a warm shutdown, and wait until that has begun."""
    os.kill(os.getppid(), signal.SIGTERM)
    world.wait(lambda: world.notes(os.getppid(), "stopping"), every=0.001)


def freeze_redis(call):
    """Pause the process whose id is `redis_pid` in the saga's input."""
    os.kill(call.ctx.input["redis_pid"], signal.SIGSTOP)


# Databases


def lock_row(call):
    """Lock a row that is this saga's own, until the transaction ends."""
    Account.objects.select_for_update().get_or_create(name=call.saga)


def run_slow_query(call):
    call.connection.cursor().execute("SELECT pg_sleep(100)")


def swallow_database_error(call):
    with suppress(DatabaseError), call.connection.cursor() as cursor:
        cursor.execute("SELECT 1 / 0")


def roll_back_a_savepoint(call):
    """After which psycopg discards every prepared statement."""
    for _ in range(5):
        call.connection.cursor().execute("SELECT %s", [1])
    with suppress(ZeroDivisionError), transaction.atomic(call.alias):
        raise ZeroDivisionError


def stream_locked_rows(call):
    """Through a server-side cursor, which can lock rows only if psycopg knows that it is in a transaction."""
    list(Effect.objects.using(call.alias).filter(saga=call.saga).select_for_update().iterator())


def break_a_deferred_constraint(call):
    """So that nothing fails until the commit."""
    with call.connection.cursor() as cursor:
        cursor.execute("CREATE TEMPORARY TABLE twice (n int UNIQUE INITIALLY DEFERRED)")
        cursor.execute("INSERT INTO twice VALUES (1), (1)")


def query_other_database(call):
    connections["other"].cursor().execute("SELECT 1")


def lose_other_database(call):
    """Have the server end this process's session there, which raises."""
    connections["other"].cursor().execute("SELECT pg_terminate_backend(pg_backend_pid())")


def close_connection(call):
    call.connection.close()


def raise_after_commit(call):
    transaction.on_commit(lambda: 1 / 0, call.alias)


def kill_process_after_commit(call):
    transaction.on_commit(lambda: kill_process(call), call.alias)


def leave_atomic_open(call):
    transaction.atomic(call.connection.alias).__enter__()


def leave_autocommit_off(call):
    call.connection.set_autocommit(False)


def leave_begin_open(call):
    call.connection.cursor().execute("BEGIN")
