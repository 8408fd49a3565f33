"""Statements and transactions, and all that differs between PostgreSQL and SQLite."""

import logging
import time
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, TypeVar

from django.db import Error, OperationalError, connections, transaction
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.utils import CursorWrapper

from sagas.engine import libpq
from sagas.engine.runtime import moment

logger = logging.getLogger("sagas")
T = TypeVar("T")

LOCK = "SELECT pg_advisory_xact_lock(%s::bigint)"  # it dies with the transaction; a pooler would reuse a pid


def is_postgres(connection: BaseDatabaseWrapper) -> bool:
    return connection.vendor == "postgresql"


def time_param(connection: BaseDatabaseWrapper, seconds: float) -> object:
    if is_postgres(connection):
        carry, micro = divmod(round(seconds % 1 * 1e6), 1_000_000)  # `isoformat` takes five times as long
        return f"{_second(int(seconds) + carry)}.{micro:06}Z"
    return connection.ops.adapt_datetimefield_value(moment(seconds))


@lru_cache(maxsize=1)
def _second(whole: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(whole))


def execute(connection: BaseDatabaseWrapper, sql: str, params: Sequence[Any] = ()) -> int:
    """Run one statement, and return how many rows it changed."""
    connection.ensure_connection()  # which is also where a test that may not use the database is stopped
    if libpq.serves(connection):
        return libpq.execute(connection, sql, params)
    return int(_waiting_out_busy(connection, lambda: _run(connection, sql, params)).cursor.rowcount)


def fetch(connection: BaseDatabaseWrapper, sql: str, params: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
    return list(_waiting_out_busy(connection, lambda: _run(connection, sql, params).fetchall()))


def _run(connection: BaseDatabaseWrapper, sql: str, params: Sequence[Any]) -> CursorWrapper:
    """Each statement keeps its cursor: psycopg then reuses its adapters, which halves its cost."""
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
    if token and libpq.can_begin(connection):
        return libpq.atomically(connection, LOCK, [int(token, 16)], work)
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
