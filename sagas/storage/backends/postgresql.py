"""PostgreSQL, through psycopg 3 or psycopg2."""

import logging
import select
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any
from uuid import UUID

from django.db import Error, connections, transaction
from pydantic_core import to_json

from sagas.models import HistoryEntry, SagaInstance
from sagas.storage.backends.base import Backend, T, TransactionState
from sagas.storage.rows import DERIVED_COLUMNS, ENTRY_COLUMNS, RowUpdate

logger = logging.getLogger("sagas")

# An attempt's session is found by an advisory lock, and not by its process id, because a pooler reuses those.
MARK_TRANSACTION = "SELECT pg_advisory_xact_lock(%s::bigint)"
END_MARKED_SESSION = """SELECT pg_terminate_backend(pid) FROM pg_locks WHERE locktype = 'advisory' AND objsubid = 1
                        AND (classid::bigint << 32 | objid::bigint) = %s::bigint AND pid <> pg_backend_pid()"""
TRANSACTION_STATES = {2: TransactionState.OPEN, 3: TransactionState.ABORTED}  # by libpq's PGTransactionStatusType

# `new` has one row for each saga. With only one, the planner has no join to plan.
UPDATE_SAGAS = """
WITH written AS (
    UPDATE saga_instance AS saga SET {assignments},
        plan = COALESCE(new.plan, saga.plan),
        updated_at = to_timestamp(new.now),
        ended_at = CASE WHEN new.ended THEN COALESCE(saga.ended_at, to_timestamp(new.now)) END,
        version = saga.version + 1
    FROM (VALUES {rows}) AS new(id, version, now, ended, plan, entries, {derived_columns})
    WHERE saga.id = new.id AND saga.version = new.version {unless_locked}
    RETURNING saga.id, saga.updated_at, new.entries
), history AS (
    INSERT INTO saga_history (saga_id, at, {entry_columns})
    SELECT written.id, written.updated_at, entry.*
    FROM written, json_to_recordset(written.entries) AS entry({entry_types})
)
SELECT id FROM written
"""
UNLESS_LOCKED = "AND EXISTS (SELECT FROM saga_instance WHERE id = new.id FOR NO KEY UPDATE SKIP LOCKED)"


class PostgreSQL(Backend):
    is_supported = True
    can_prepare_statements = True
    an_error_aborts_the_transaction = True

    def time_parameter(self, seconds: float) -> object:
        """Always aware: without USE_TZ, a local time would be ambiguous when the clocks go back."""
        return datetime.fromtimestamp(seconds, UTC)

    def atomically(self, work: Callable[[], T], token: str = "") -> T:
        with transaction.atomic(self.alias):
            if token:
                self.execute(MARK_TRANSACTION, [int(token, 16)])
            return work()

    def terminate_session_of(self, token: str) -> None:
        try:
            with transaction.atomic(self.alias):
                # A session is ended by the role that logged in, which OPTIONS["assume_role"] has left.
                self.execute("SET LOCAL ROLE NONE")
                self.execute(END_MARKED_SESSION, [int(token, 16)])
                transaction.set_rollback(True, self.alias)  # which restores the role, even in an outer transaction
        except Error as error:
            logger.warning('Could not end a hung attempt\'s session in database "%s": %r', self.alias, error)

    def transaction_state(self) -> TransactionState:
        driver = self.driver_connection
        status = driver.info.transaction_status if driver and not driver.closed else 0
        return TRANSACTION_STATES.get(status, TransactionState.IDLE)

    def may_be_dead(self) -> bool:
        """An idle connection has something to read only when the server says goodbye."""
        if self.driver_connection.closed:
            return True
        poll = select.poll()
        poll.register(self.driver_connection.fileno(), select.POLLIN)
        return bool(poll.poll(0))

    def fetch_sagas(self, select: str, saga_ids: Sequence[UUID]) -> list[tuple[Any, ...]]:
        # Not `IN`, whose plan, prepared while the table was small, would go on to scan a large one.
        sql = f"""SELECT found.* FROM json_array_elements_text(%s::json) AS wanted,
                  LATERAL ({select} WHERE id = wanted::uuid LIMIT 1) AS found"""
        return self.fetch(sql, [to_json(saga_ids).decode()])

    def update_sagas(self, updates: Sequence[RowUpdate], *, skip_locked: bool) -> set[UUID]:
        params: list[object] = []
        for id, version, now, columns, ended, plan_text, entries in updates:
            params += [id, version, now, ended, plan_text, to_json(entries).decode(), *columns.values()]
        written = self.fetch(_update_sql(self.alias, len(updates), skip_locked), params)
        return {saga_id for (saga_id,) in written}


@lru_cache(maxsize=1024)
def _update_sql(alias: str, count: int, skip_locked: bool) -> str:
    def types(model: Any, columns: Sequence[str]) -> dict[str, str]:
        return {name: model._meta.get_field(name).db_type(connections[alias]) for name in columns}

    row_types = ("uuid", "bigint", "float8", "boolean", "text", "json", *types(SagaInstance, DERIVED_COLUMNS).values())
    row = ", ".join(f"%s::{type}" for type in row_types)
    return UPDATE_SAGAS.format(
        rows=", ".join([f"({row})"] * count),
        derived_columns=", ".join(DERIVED_COLUMNS),
        assignments=", ".join(f"{name} = new.{name}" for name in DERIVED_COLUMNS),
        unless_locked=UNLESS_LOCKED if skip_locked else "",
        entry_columns=", ".join(ENTRY_COLUMNS),
        entry_types=", ".join(f"{name} {type}" for name, type in types(HistoryEntry, ENTRY_COLUMNS).items()),
    )
