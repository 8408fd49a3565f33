"""Connections and transactions, and all that differs between PostgreSQL and SQLite."""

import logging
import select
import time
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, TypeVar

from django.db import Error, InterfaceError, OperationalError, connections, transaction
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.utils import CursorWrapper

from sagas.engine import libpq
from sagas.engine.libpq import ABORTED, OPEN
from sagas.engine.runtime import moment

logger = logging.getLogger("sagas")
T = TypeVar("T")

OUTAGE = 30  # seconds that a worker waits for the database before it leaves the saga to the sweep
LOCK = "SELECT pg_advisory_xact_lock(%s::bigint)"  # it dies with the transaction; a pooler would reuse a pid
MAX_AGE = 60  # seconds that a worker keeps its connections

_opened_at = 0.0


def is_postgres(connection: BaseDatabaseWrapper) -> bool:
    return connection.vendor == "postgresql"


def time_param(connection: BaseDatabaseWrapper, seconds: float) -> object:
    if is_postgres(connection):
        whole, micro = divmod(round(seconds * 1e6), 1_000_000)
        return f"{_second(whole)}.{micro:06}Z"
    return connection.ops.adapt_datetimefield_value(moment(seconds))


@lru_cache(maxsize=1)
def _second(whole: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(whole))


def execute(connection: BaseDatabaseWrapper, sql: str, params: Sequence[Any] = ()) -> int:
    """Run one statement, and return how many rows it changed."""
    if libpq.serves(connection):
        return libpq.execute(connection, sql, params)
    return int(_waiting_out_busy(connection, lambda: _run(connection, sql, params)).cursor.rowcount)


def fetch(connection: BaseDatabaseWrapper, sql: str, params: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
    return list(_waiting_out_busy(connection, lambda: _run(connection, sql, params).fetchall()))


def _run(connection: BaseDatabaseWrapper, sql: str, params: Sequence[Any]) -> CursorWrapper:
    """Each statement keeps its cursor: psycopg then reuses its adapters, which halves the cost of a checkpoint."""
    connection.close_if_health_check_failed()
    cursors: dict[str, CursorWrapper] = vars(connection).setdefault("sagas_cursors", {})
    cursor = cursors.get(sql)
    if cursor is None or cursor.cursor.connection is not connection.connection or connection.queries_logged:
        cursor = connection.cursor()
        if is_postgres(connection) and not connection.queries_logged:
            cursors[sql] = cursor
    cursor.execute(sql, params)
    return cursor


def atomically(alias: str, work: Callable[[], T], token: str = "") -> T:
    """Run `work` in a transaction. With an attempt's token, `evict` can end that transaction."""
    connection = connections[alias]
    if token and libpq.serves(connection) and connection.autocommit and connection.connection.isolation_level is None:
        return _quickly(connection, work, int(token, 16))
    committed: list[bool] = []  # after that, a busy error is an on_commit hook's, and no reason to run again

    def run() -> T:
        with transaction.atomic(alias):
            if not is_postgres(connection):
                # SQLite cannot wait for the write lock once a transaction has read, so take it first.
                execute(connection, "DELETE FROM saga_barrier WHERE 0")
                transaction.on_commit(lambda: committed.append(True), alias)
            elif token:
                execute(connection, LOCK, [int(token, 16)])
            return work()

    return _waiting_out_busy(connection, run, committed)


def _quickly(connection: Any, work: Callable[[], T], lock: int) -> T:
    """An outermost `transaction.atomic()`, less its two round trips of Python. Django's own ends any unusual one."""
    block, raw = transaction.Atomic(connection.alias, True, False), connection.connection
    connection.atomic_blocks.append(block)
    connection.in_atomic_block = connection.commit_on_exit = True
    try:
        raw.autocommit = connection.autocommit = False
        libpq.begin(connection, LOCK, [lock])
        result = work()
        if usual := not (connection.run_on_commit or connection.needs_rollback or raw.closed):
            libpq.execute(connection, "COMMIT")
    except BaseException as error:
        if raw.pgconn.transaction_status in (OPEN, ABORTED):
            raw.pgconn.exec_(b"ROLLBACK")  # psycopg's own rollback would also discard every prepared statement
        block.__exit__(type(error), error, None)
        raise
    if usual:
        connection.atomic_blocks.pop()
        connection.in_atomic_block = False
        raw.autocommit = connection.autocommit = True
    else:
        block.__exit__(None, None, None)
    return result


def check_intact(alias: str) -> None:
    connection = connections[alias]
    if connection.needs_rollback or (is_postgres(connection) and _status(connection.connection) == ABORTED):
        raise transaction.TransactionManagementError(
            "The step caught a database error and went on, so its transaction cannot commit. "
            "Let the error through, or wrap the query in transaction.atomic()."
        )


def _status(raw: Any) -> int:
    return int((getattr(raw, "pgconn", None) or raw.info).transaction_status)


def leaving_nothing_open(work: Callable[[], T]) -> T:
    """Run users' code. A transaction that it left open would swallow every later claim and checkpoint."""
    depths = [(each, len(each.atomic_blocks)) for each in map(connections.__getitem__, connections)]
    try:
        result = work()
    finally:
        left = [connection.alias for connection, depth in depths if _roll_back_to(connection, depth)]
    if left:
        raise transaction.TransactionManagementError(
            f'The step left a transaction open in database "{left[0]}", so it was rolled back. '
            "Use `with transaction.atomic():`."
        )
    return result


def _roll_back_to(connection: BaseDatabaseWrapper, depth: int) -> bool:
    """Roll back what is open beyond that many atomic blocks, and say whether anything was."""
    blocks, raw = connection.atomic_blocks[depth:], connection.connection
    for block in reversed(blocks):
        block.__exit__(transaction.TransactionManagementError, None, None)
    if blocks or depth or raw is None:
        return bool(blocks)
    begun = _status(raw) in (OPEN, ABORTED) if is_postgres(connection) else raw.in_transaction
    if left := connection.settings_dict["AUTOCOMMIT"] and (begun or not connection.autocommit):
        connection.rollback()
        connection.set_autocommit(True)
    return bool(left)


def _waiting_out_busy(connection: BaseDatabaseWrapper, run: Callable[[], T], committed: Sequence[bool] = ()) -> T:
    if is_postgres(connection) or connection.in_atomic_block:
        return run()
    while True:
        try:
            return run()
        except OperationalError as error:
            if committed or "is locked" not in str(error):
                raise
            time.sleep(0.01)


def evict(alias: str, token: str) -> None:
    """End the session of an attempt that was given up, so that it never commits and its row locks are freed."""
    if alias not in connections or not is_postgres(connections[alias]):
        return
    sql = """SELECT pg_terminate_backend(pid) FROM pg_locks WHERE locktype = 'advisory' AND objsubid = 1
             AND (classid::bigint << 32 | objid::bigint) = %s::bigint AND pid <> pg_backend_pid()"""
    try:
        execute(connections[alias], sql, [int(token, 16)])
    except Error as error:  # the token or the barrier still stops its commit
        logger.warning('Could not end a hung attempt\'s session in database "%s": %r', alias, error)


def persistently(work: Callable[[], T], repeatable: Callable[[], bool] = lambda: True) -> T:
    """Do something through a restart of the database, for as long as it is safe to repeat."""
    until = time.monotonic() + OUTAGE
    pause = 0.0
    while True:
        try:
            return work()
        except (OperationalError, InterfaceError):
            nested = any(each.in_atomic_block for each in connections.all(initialized_only=True))
            if nested or time.monotonic() > until or not repeatable():
                raise
            close_all()
            time.sleep(pause)
            pause = 0.25


def close_all() -> None:
    for connection in connections.all(initialized_only=True):
        if not connection.in_atomic_block:
            connection.close()


def freshen() -> None:
    """Drop the connections that are old, or that the server has closed, before a step could trip over one."""
    global _opened_at
    if time.monotonic() - _opened_at > MAX_AGE:
        _opened_at = time.monotonic()
        close_all()
    for connection in connections.all(initialized_only=True):
        raw = connection.connection
        if raw is None or connection.in_atomic_block:
            continue
        if connection.errors_occurred or not connection.autocommit or (is_postgres(connection) and _hung_up(raw)):
            if connection.autocommit and connection.is_usable():
                connection.errors_occurred = False
            else:
                connection.close()


def _hung_up(raw: Any) -> bool:
    """An idle connection has something to read only when the server says goodbye. This costs no round trip."""
    if raw.closed:
        return True
    poll = select.poll()
    poll.register(raw.fileno(), select.POLLIN)
    return bool(poll.poll(0))
