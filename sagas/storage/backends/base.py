"""What the engine asks of a database."""

from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import Any, TypeVar
from uuid import UUID

from django.db import transaction
from django.db.backends.base.base import BaseDatabaseWrapper

from sagas.core.history import Entry
from sagas.models import HistoryEntry
from sagas.storage.rows import ENTRY_COLUMNS, RowUpdate
from sagas.storage.times import to_datetime

T = TypeVar("T")

INSERT_ENTRY = f"""INSERT INTO saga_history (saga_id, at, {", ".join(ENTRY_COLUMNS)})
                   VALUES (%s, %s{", %s" * len(ENTRY_COLUMNS)})"""


class TransactionState(Enum):
    """As the driver sees it, which Django does not if users' code has sent its own BEGIN."""

    IDLE = auto()
    OPEN = auto()
    ABORTED = auto()


class Backend:
    """Used as it is for a database that the engine does not support, but that the host's own code may use."""

    is_supported = False  # for sagas, and for `atomic=` steps
    has_concurrent_writers = True  # otherwise one open transaction makes every other writer wait
    can_prepare_statements = False
    an_error_aborts_the_transaction = False

    def __init__(self, connection: BaseDatabaseWrapper) -> None:
        self.connection, self.alias = connection, connection.alias

    # Statements.

    def execute(self, sql: str, params: Sequence[Any] = ()) -> int:
        """Run one statement, and return how many rows it changed."""
        with self.connection.cursor() as cursor:
            cursor.execute(sql, params)
            return int(cursor.rowcount)

    def fetch(self, sql: str, params: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
        with self.connection.cursor() as cursor:
            cursor.execute(sql, params)
            return list(cursor.fetchall())

    def time_parameter(self, seconds: float) -> object:
        return HistoryEntry._meta.get_field("at").get_db_prep_value(to_datetime(seconds), self.connection)

    # Transactions and sessions.

    def atomically(self, work: Callable[[], T], token: str = "") -> T:
        """Run `work` in a transaction. With an attempt's token, `terminate_session_of` can end it from elsewhere."""
        with transaction.atomic(self.alias):
            return work()

    def terminate_session_of(self, token: str) -> None:
        """Free the row locks of an attempt that was given up, if the database can. Its commit is barred anyway."""

    def in_atomic_block(self) -> bool:
        """`get_rollback` raises outside a block, which is Django's one public way to ask this without connecting."""
        try:
            transaction.get_rollback(self.alias)
        except transaction.TransactionManagementError:
            return False
        return True

    @property
    def driver_connection(self) -> Any:
        """None until Django has connected."""
        return self.connection.connection

    def transaction_state(self) -> TransactionState:
        return TransactionState.IDLE

    def may_be_dead(self) -> bool:
        """Whether an idle connection should be closed. One that cannot be checked cheaply is, as Celery would."""
        return True

    # Sagas.

    def fetch_sagas(self, select: str, saga_ids: Sequence[UUID]) -> list[tuple[Any, ...]]:
        """Run `select`, which has no WHERE, for these rows of `saga_instance`."""
        raise NotImplementedError

    def update_sagas(self, updates: Sequence[RowUpdate], *, skip_locked: bool) -> set[UUID]:
        """Write each row that is still at its version, with its history, in one transaction. Return their ids."""
        raise NotImplementedError

    def append_history(self, saga_id: UUID, now: float, entries: Sequence[Entry]) -> None:
        for entry in entries:
            columns = {name: getattr(entry, name) for name in ENTRY_COLUMNS} | {"event": entry.event.value}
            self.execute(INSERT_ENTRY, [saga_id.hex, self.time_parameter(now), *columns.values()])
