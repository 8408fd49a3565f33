"""Keeps a worker's database connections fit to use, whatever the server or users' code does to them."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from django.conf import settings
from django.db import Error, InterfaceError, OperationalError, transaction

from sagas.storage.backends import backend_for, backends_in_use
from sagas.storage.backends.base import Backend, TransactionState

T = TypeVar("T")

LONGEST_OUTAGE = 30  # seconds that a worker waits for the database before it leaves the saga to the sweep
READ_ONLY_SQLSTATE = "25006"
MAX_AGE = 60  # seconds that a worker keeps its connections

_closed_at = 0.0


def is_outage(error: BaseException) -> bool:
    """Whether the database is away, or is read-only as it is during a failover. Neither is the fault of any saga."""
    sqlstate = getattr(getattr(error.__cause__, "diag", None), "sqlstate", None)
    return isinstance(error, OperationalError | InterfaceError) or sqlstate == READ_ONLY_SQLSTATE


def retry_through_outage(work: Callable[[], T], may_repeat: Callable[[], bool] = lambda: True) -> T:
    """Do something through a restart or a failover of the database, for as long as it is safe to repeat."""
    until = time.monotonic() + LONGEST_OUTAGE
    pause = 0.0
    while True:
        try:
            return work()
        except Error as error:
            in_a_transaction = any(backend.in_atomic_block() for backend in backends_in_use())
            if not is_outage(error) or in_a_transaction or time.monotonic() > until or not may_repeat():
                raise
            close_all_outside_transactions()
            time.sleep(pause)
            pause = 0.25


def close_all_outside_transactions() -> None:
    for backend in _idle():
        backend.connection.close()


def close_stale() -> None:
    """Drop the connections that are old, or that the server has closed, before a step could trip over one."""
    global _closed_at
    if time.monotonic() - _closed_at > MAX_AGE:
        _closed_at = time.monotonic()
        close_all_outside_transactions()
    for backend in _idle():
        if backend.may_be_dead() or not transaction.get_autocommit(backend.alias):
            backend.connection.close()


def _idle() -> list[Backend]:
    return [backend for backend in backends_in_use() if backend.driver_connection and not backend.in_atomic_block()]


def check_can_commit(alias: str) -> None:
    if transaction.get_rollback(alias) or backend_for(alias).transaction_state() is TransactionState.ABORTED:
        raise transaction.TransactionManagementError(
            "The step caught a database error and went on, so its transaction cannot commit. "
            "Let the error through, or wrap the query in transaction.atomic()."
        )


@contextmanager
def leaving_no_transaction_open(backends: Callable[[], list[Backend]] = backends_in_use) -> Iterator[None]:
    """For users' code. A transaction that it left open would swallow every later claim and checkpoint."""
    already_open = {backend.alias for backend in backends() if backend.in_atomic_block()}
    try:
        yield
    finally:
        left_open = [each.alias for each in backends() if each.alias not in already_open and _roll_back(each)]
    if left_open:
        raise left_open_error(left_open[0])


def left_open_error(alias: str) -> Exception:
    return transaction.TransactionManagementError(
        f'The step left a transaction open in database "{alias}", so it was rolled back. '
        "Use `with transaction.atomic():`."
    )


def roll_back_innermost_block(alias: str) -> None:
    """Django keeps a block's state on the connection, so any `atomic` can end one that another began."""
    transaction.atomic(alias).__exit__(transaction.TransactionManagementError, None, None)


def _roll_back(backend: Backend) -> bool:
    """Roll back whatever is open, and say whether anything was."""
    alias = backend.alias
    if backend.in_atomic_block():
        while backend.in_atomic_block():
            roll_back_innermost_block(alias)
        return True
    if not backend.driver_connection or not settings.DATABASES.get(alias, {}).get("AUTOCOMMIT", True):
        return False
    if backend.transaction_state() is TransactionState.IDLE and transaction.get_autocommit(alias):
        return False
    transaction.rollback(alias)
    transaction.set_autocommit(True, alias)
    return True
