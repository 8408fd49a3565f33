"""The engine's writes on psycopg 3, sent through its `pq` layer: the cursors above that cost as much as the server."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from itertools import count
from typing import Any, TypeVar

from django.db import Error, transaction

T = TypeVar("T")

IDLE, OPEN, ABORTED = 0, 2, 3  # libpq's PQTRANS_IDLE, PQTRANS_INTRANS and PQTRANS_INERROR
FATAL_ERROR = 7

_numbers = count()


def serves(connection: Any) -> bool:
    """Not before the connection is open and checked, nor while its queries are watched, nor before psycopg's BEGIN."""
    libpq = getattr(connection.connection, "pgconn", None)
    if not libpq or libpq.pipeline_status or connection.needs_rollback:
        return False
    unchecked = connection.health_check_enabled and not connection.health_check_done
    watched = connection.execute_wrappers or connection.queries_logged
    return not (unchecked or watched) and libpq.transaction_status == (IDLE if connection.autocommit else OPEN)


def can_begin(connection: Any) -> bool:
    outermost = serves(connection) and connection.autocommit
    return outermost and connection.connection.isolation_level is None and connection.Database.Pipeline.is_supported()


def execute(connection: Any, sql: str, params: Sequence[object] = ()) -> int:
    """Run one statement, and return how many rows it changed."""
    try:
        _send(connection.connection.pgconn, sql, _name(connection, sql), params)
        return _result(connection).command_tuples or 0
    except Exception:
        with connection.wrap_database_errors:
            raise


def atomically(connection: Any, sql: str, params: Sequence[object], work: Callable[[], T]) -> T:
    """Run a statement and then `work`, as in an outermost `transaction.atomic()`. Django's own ends an unusual one."""
    block, raw = transaction.Atomic(connection.alias, savepoint=True, durable=False), connection.connection
    connection.atomic_blocks.append(block)
    try:
        connection.in_atomic_block = connection.commit_on_exit = True
        raw.autocommit = connection.autocommit = False
        _begin(connection, sql, params)
        result = work()
        if not (connection.run_on_commit or connection.needs_rollback):
            execute(connection, "COMMIT")
            raw.autocommit = connection.autocommit = True
            connection.in_atomic_block = False
            connection.atomic_blocks.pop()
            return result
    except BaseException as error:
        try:
            if connection.connection is raw and raw.pgconn.transaction_status in (OPEN, ABORTED):
                with suppress(Error):
                    execute(connection, "ROLLBACK")  # psycopg's own would also discard every prepared statement
        finally:
            block.__exit__(type(error), error, None)
        raise
    block.__exit__(None, None, None)
    return result


def _begin(connection: Any, sql: str, params: Sequence[object]) -> None:
    """Begin a transaction and run its first statement, in one round trip."""
    raw = connection.connection
    libpq = raw.pgconn
    try:
        begin, name = _name(connection, "BEGIN"), _name(connection, sql)
        libpq.enter_pipeline_mode()
        _send(libpq, "BEGIN", begin, ())
        _send(libpq, sql, name, params)
        libpq.pipeline_sync()
        _result(connection)
        _result(connection)
        raw.wait(connection.Database.generators.fetch_many(libpq))  # the end of the pipeline
        libpq.exit_pipeline_mode()
    except BaseException:
        raw.close()  # it is halfway through a reply
        with connection.wrap_database_errors:
            raise


def _send(libpq: Any, sql: str, name: bytes | None, params: Sequence[object]) -> None:
    texts = [None if each is None else (each if isinstance(each, str) else str(each)).encode() for each in params]
    if name:
        libpq.send_query_prepared(name, texts)
    else:
        libpq.send_query_params(_numbered(sql), texts)


def _result(connection: Any) -> Any:
    raw, psycopg = connection.connection, connection.Database
    results = raw.wait(psycopg.generators.execute(raw.pgconn))
    for result in results:  # in autocommit, a commit that fails follows its statement's success
        if result.status == FATAL_ERROR:
            raise psycopg.errors.error_from_result(result)
    return results[0]


def _name(connection: Any, sql: str) -> bytes | None:
    """The statement's name, if the host prepares any. It is kept on psycopg's list, which a rollback empties."""
    prepared = connection.connection._prepared
    if prepared.prepare_threshold is None:
        return None
    name: bytes | None = prepared._names.get(sql)
    if not name:
        name = b"sagas_%d" % next(_numbers)
        connection.connection.pgconn.send_prepare(name, _numbered(sql))
        _result(connection)
        prepared._names[sql] = name
    return name


@cache
def _numbered(sql: str) -> bytes:
    numbers = count(1)
    return re.sub("%s", lambda _: f"${next(numbers)}", sql).encode()
