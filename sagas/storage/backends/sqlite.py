"""SQLite, for trying out and for tests. It has one writer at a time, so the engine waits for its turn."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any
from uuid import UUID

from django.db import OperationalError, transaction
from pydantic_core import to_json

from sagas.storage.backends.base import Backend, T, TransactionState
from sagas.storage.rows import DERIVED_COLUMNS, RowUpdate

TAKE_WRITE_LOCK = "DELETE FROM saga_barrier WHERE 0"  # every database has that table
UPDATE_SAGA = f"""UPDATE saga_instance SET {", ".join(f"{name} = %s" for name in DERIVED_COLUMNS)},
                  plan = COALESCE(%s, plan), updated_at = %s, ended_at = CASE WHEN %s THEN COALESCE(ended_at, %s) END,
                  version = version + 1 WHERE id = %s AND version = %s"""


class SQLite(Backend):
    is_supported = True
    has_concurrent_writers = False

    def execute(self, sql: str, params: Sequence[Any] = ()) -> int:
        return self._waiting_for_the_lock(partial(super().execute, sql, params))

    def fetch(self, sql: str, params: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
        return self._waiting_for_the_lock(partial(super().fetch, sql, params))

    def atomically(self, work: Callable[[], T], token: str = "") -> T:
        commits: list[bool] = []

        def run() -> T:
            with transaction.atomic(self.alias):
                self.execute(TAKE_WRITE_LOCK)  # first: SQLite cannot wait for it once a transaction has read
                transaction.on_commit(lambda: commits.append(True), self.alias)
                return work()

        # After the commit, a locked database is an on_commit hook's trouble, and no reason to do the work again.
        return self._waiting_for_the_lock(run, may_repeat=lambda: not commits)

    def _waiting_for_the_lock(self, run: Callable[[], T], may_repeat: Callable[[], bool] = lambda: True) -> T:
        while True:
            try:
                return run()
            except OperationalError as error:
                if "is locked" not in str(error) or self.in_atomic_block() or not may_repeat():
                    raise
                time.sleep(0.01)

    def transaction_state(self) -> TransactionState:
        is_open = self.driver_connection and self.driver_connection.in_transaction
        return TransactionState.OPEN if is_open else TransactionState.IDLE

    def may_be_dead(self) -> bool:
        return False

    def fetch_sagas(self, select: str, saga_ids: Sequence[UUID]) -> list[tuple[Any, ...]]:
        ids = to_json([saga_id.hex for saga_id in saga_ids]).decode()
        return self.fetch(f"{select} WHERE id IN (SELECT value FROM json_each(%s))", [ids])

    def update_sagas(self, updates: Sequence[RowUpdate], *, skip_locked: bool) -> set[UUID]:
        return self.atomically(lambda: {update.id for update in updates if self._update(update)})

    def _update(self, update: RowUpdate) -> bool:
        now = self.time_parameter(update.now)
        params = [*update.columns.values(), update.plan_text, now, update.ended, now, update.id.hex, update.version]
        if written := bool(self.execute(UPDATE_SAGA, params)):
            self.append_history(update.id, update.now, update.entries)
        return written
