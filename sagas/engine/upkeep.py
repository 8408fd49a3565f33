"""Keeps a worker's database connections fit to use, whatever the server or users' code does to them."""

import select
import time
from collections.abc import Callable
from typing import Any, TypeVar

from django.db import InterfaceError, OperationalError, connections, transaction
from django.db.backends.base.base import BaseDatabaseWrapper

from sagas.engine.db import is_postgres
from sagas.engine.libpq import ABORTED, OPEN

T = TypeVar("T")

OUTAGE = 30  # seconds that a worker waits for the database before it leaves the saga to the sweep
MAX_AGE = 60  # seconds that a worker keeps its connections

_opened_at = 0.0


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
