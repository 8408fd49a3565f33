"""Reads and writes a saga's row. Raw SQL, because a checkpoint and its history are one statement."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields
from functools import cache
from operator import attrgetter
from typing import Any
from uuid import UUID

from django.db import connections

from sagas import values
from sagas.core.flow import Decision
from sagas.core.happenings import Entry
from sagas.core.plan import ENGINE, Plan
from sagas.core.state import Phase, Progress
from sagas.engine import db
from sagas.models import SagaInstance
from sagas.saga import input_type, plan_for
from sagas.serialization.inputs import StoredInput

LOOK_AGAIN = 2.0  # seconds until the sweep sees to what the process that wrote the row should have done at once


@dataclass(slots=True)
class Row:
    id: UUID
    type: str
    plan: Plan
    progress: Progress
    key: str | None = None
    version: int = 0
    text: str = ""  # the progress as stored
    state: str = ""
    due_at: float | None = None
    parent: UUID | None = None
    parent_step: str = ""
    position: int | None = None
    input: tuple[str, bool] | None = None  # its text, and whether that is exact; read only when it is needed
    input_digest: str | None = None
    results: dict[str, str] = field(default_factory=dict)  # those seen so far by this process

    @property
    def origin(self) -> UUID:
        """The saga whose results and action keys this one's steps see."""
        return UUID(self.progress.origin) if self.progress.origin else self.id

    def load_input(self) -> Any:
        self.input = self.input or read(self.id, with_input=True).input
        text, exact = self.input or ("null", True)
        return input_type(self.type).load(text, exact=exact)


def new_id() -> UUID:
    """A version 7 UUID. Ids sort by start, so new rows share index pages however large the table is."""
    milliseconds, rest = divmod(time.time_ns(), 1_000_000)
    random = int.from_bytes(os.urandom(8)) >> 2
    return UUID(int=milliseconds << 80 | 7 << 76 | rest * 4096 // 1_000_000 << 64 | 2 << 62 | random)


READ = "SELECT id, parent_id, type, plan, progress, key, version, state, due_at, parent_step, position"
WITH_INPUT = f"{READ}, COALESCE(input_json, CAST(context AS text)), input_json IS NOT NULL FROM saga_instance"
WITHOUT_INPUT = f"{READ}, NULL, NULL FROM saga_instance"


def read(saga: UUID, *, with_input: bool = False) -> Row:
    """The row as committed. It takes no lock: the write that follows is guarded by the version."""
    connection = connections[ENGINE]
    found = db.fetch(connection, f"{WITH_INPUT if with_input else WITHOUT_INPUT} WHERE id = %s", [saga.hex])
    if not found:
        raise SagaInstance.DoesNotExist(f"There is no saga {saga}.")
    return _row(*found[0])


def read_input(saga: UUID) -> StoredInput:
    sql = "SELECT CAST(context AS text), input_json FROM saga_instance WHERE id = %s"
    [(context, exact)] = db.fetch(connections[ENGINE], sql, [saga.hex])
    return StoredInput(context or "null", exact)


def read_many(sagas: Sequence[str]) -> dict[str, Row]:
    """These rows with their inputs, but for any that is missing or unreadable."""
    connection, rows = connections[ENGINE], {}
    ids = values.dump([saga.replace("-", "") for saga in sagas], "ids")
    if db.is_postgres(connection):
        # Not `IN`, whose plan, prepared while the table was small, would go on to scan a large one.
        sql = f"""SELECT found.* FROM json_array_elements_text(%s::json) AS saga,
                  LATERAL ({WITH_INPUT} WHERE id = saga::uuid LIMIT 1) AS found"""
    else:
        sql = f"{WITH_INPUT} WHERE id IN (SELECT value FROM json_each(%s))"
    for found in db.fetch(connection, sql, [ids]):
        with suppress(ValueError):
            row = _row(*found)
            rows[str(row.id)] = row
    return rows


def _row(saga: UUID | str, parent: UUID | str | None, type: str, plan_text: str, text: str, *rest: Any) -> Row:
    key, version, state, due_at, step, position, input_text, exact = rest
    saga, parent = UUID(saga) if isinstance(saga, str) else saga, UUID(parent) if isinstance(parent, str) else parent
    plan, progress = plan_for(type, plan_text), Progress.load(text)
    input = None if input_text is None else (input_text, bool(exact))
    return Row(saga, type, plan, progress, key, version, text, state, due_at, parent, step, position, input)


def columns(progress: Progress, now: float) -> dict[str, Any]:
    """The columns that follow from the progress: for people to query, and for the sweep."""
    due, queued = [], []
    for call in progress.calls.values():
        if call.due is not None and call.phase is Phase.QUEUED:
            queued.append((call.due, call.queue))
        elif call.due is not None:
            due.append(call.due)
    if progress.deadline is not None and progress.can_turn_back:
        due.append(progress.deadline)
    queued_at, queue = min(queued, default=(None, ""))
    if progress.news or any(other != queue for _, other in queued):  # the row can name only one queue
        due.append(now + LOOK_AGAIN)
    return {
        "progress": progress.dump(),
        "state": progress.state,
        "reason": progress.reason,
        "last_error": progress.last_error,
        "due_at": min(due, default=None),
        "queue": queue,
        "queued_at": queued_at,
    }


DERIVED = tuple(columns(Progress(), 0))
FAMILY = ("parent_id", "parent_step", "position")
INSERTED = ("id", "type", "key", "context", "input_json", "input_digest", "plan", *FAMILY, "started_at", "updated_at")
INSERT = f"""INSERT INTO saga_instance ({", ".join(INSERTED + DERIVED)}, version)
             VALUES ({", ".join(["%s"] * len(INSERTED + DERIVED))}, 0) ON CONFLICT DO NOTHING"""
ENTRY = tuple(each.name for each in fields(Entry))
ENTRY_TYPES = ("text", "text", "boolean", "integer", "text", "float8", "text", "text", "text", "text", "text", "text")
HISTORY = f"INSERT INTO saga_history (saga_id, at, {', '.join(ENTRY)})"
_row_values = attrgetter(*(each.name for each in fields(Row)))
_entry_values = attrgetter("event._value_", *ENTRY[1:])


def insert(row: Row, input: StoredInput, decision: Decision) -> dict[str, Any] | None:
    """Store a new row and return its derived columns, or None if its key is taken."""
    connection = connections[ENGINE]
    derived = columns(decision.progress, decision.now)
    saga, now = row.id.hex, db.time_param(connection, decision.now)
    family = (row.parent and row.parent.hex, row.parent_step, row.position)
    params = [saga, row.type, row.key, *input, row.input_digest, row.plan.text, *family, now, now, *derived.values()]
    if not db.execute(connection, INSERT, params):
        return None
    _append(saga, now, decision.entries)
    row.progress, row.text = decision.progress, derived["progress"]
    row.state, row.due_at = derived["state"], derived["due_at"]
    return derived


def write(row: Row, decision: Decision, *, sweeping: bool = False) -> Row | None:
    """Store a decision with its history, unless the row has changed since it was read.

    The sweep always writes, to put off its next visit, and passes over a row that someone has locked.
    """
    progress, entries = decision.progress, decision.entries
    derived = columns(progress, decision.now)
    if derived["progress"] == row.text and not (entries or sweeping):
        return row
    due_at = derived["due_at"]
    if row.due_at and due_at and decision.now < row.due_at <= due_at and progress.is_running:
        derived["due_at"] = row.due_at  # an early visit is harmless, and PostgreSQL then has no index to update

    connection = connections[ENGINE]
    saga, now = row.id.hex, db.time_param(connection, decision.now)
    params = [*derived.values(), now, progress.ended, now, saga, row.version]
    if db.is_postgres(connection):
        for entry in entries:
            params += _entry_values(entry)
        written = db.execute(connection, _write_sql(len(entries), sweeping), params)
    else:

        def both() -> int:
            if written := db.execute(connection, _write_sql(0, False), params):
                _append(saga, now, entries)
            return written

        written = db.atomically(ENGINE, both)
    if not written:
        return None
    after = Row(*_row_values(row))
    after.progress, after.version = progress, row.version + 1
    after.text, after.state, after.due_at = derived["progress"], derived["state"], derived["due_at"]
    return after


@cache
def _write_sql(entries: int, skip_locked: bool) -> str:
    guard = "id = %s AND version = %s"
    if skip_locked:
        guard = f"id = (SELECT id FROM saga_instance WHERE {guard} FOR NO KEY UPDATE SKIP LOCKED)"
    derived = ", ".join(f"{name} = %s" for name in DERIVED)
    update = f"""UPDATE saga_instance SET {derived}, updated_at = %s,
                 ended_at = CASE WHEN %s THEN COALESCE(ended_at, %s) END, version = version + 1 WHERE {guard}"""
    if not entries:
        return update
    one = "(" + ", ".join(f"%s::{type}" for type in ENTRY_TYPES) + ")"
    return f"""WITH saga AS ({update} RETURNING id, updated_at)
               {HISTORY} SELECT * FROM saga, (VALUES {", ".join([one] * entries)}) AS entries"""


def _append(saga: object, now: object, entries: Sequence[Entry]) -> None:
    sql = f"{HISTORY} VALUES ({', '.join(['%s'] * (len(ENTRY) + 2))})"
    for entry in entries:
        db.execute(connections[ENGINE], sql, [saga, now, *_entry_values(entry)])
