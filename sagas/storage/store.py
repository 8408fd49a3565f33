"""Reads and writes sagas' rows, in SQL: a checkpoint and its history are one statement, which the ORM cannot make."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple
from uuid import UUID

from sagas import formats
from sagas.core.decision import Decision
from sagas.core.history import EntryType
from sagas.definition.registry import decode
from sagas.errors import UnreadableSaga
from sagas.models import SagaInstance
from sagas.serialization.inputs import StoredInput
from sagas.storage.backends import backend_for
from sagas.storage.rows import InputText, RowUpdate, SagaRow, derived_columns


class Columns(NamedTuple):
    """What is read of a row. SQLite gives its ids as text."""

    id: UUID | str
    type: str
    plan: str
    progress: str
    key: str | None
    parent_id: UUID | str | None
    parent_step: str
    position: int | None
    version: int
    format_version: int
    state: str
    due_at: float | None


INPUT = "COALESCE(input_json, CAST(context AS text), 'null'), input_json IS NOT NULL"
SELECT = f"SELECT {', '.join(Columns._fields)} FROM saga_instance"
SELECT_WITH_INPUT = f"SELECT {', '.join(Columns._fields)}, {INPUT} FROM saga_instance"


def read(saga_id: UUID, *, with_input: bool = False) -> SagaRow:
    """Read one row, with no lock: the version guards the next write. Raises `DoesNotExist` or `UnreadableSaga`."""
    found = backend_for().fetch(f"{SELECT_WITH_INPUT if with_input else SELECT} WHERE id = %s", [saga_id.hex])
    if not found:
        raise SagaInstance.DoesNotExist(f"There is no saga {saga_id}.")
    return _parse(found[0])


def read_many(saga_ids: Sequence[UUID], *, with_input: bool = False) -> dict[UUID, SagaRow]:
    """Read them in one statement. Rows that are missing or unreadable are left out."""
    rows = {}
    for found in backend_for().fetch_sagas(SELECT_WITH_INPUT if with_input else SELECT, saga_ids):
        with suppress(UnreadableSaga):
            row = _parse(found)
            rows[row.id] = row
    return rows


def row_of(instance: SagaInstance) -> SagaRow:
    """The row as the ORM has read it. Raises `UnreadableSaga`."""
    return _parse([getattr(instance, column) for column in Columns._fields])


def read_input(saga_id: UUID) -> StoredInput:
    sql = "SELECT CAST(context AS text), input_json FROM saga_instance WHERE id = %s"
    [(context, exact)] = backend_for().fetch(sql, [saga_id.hex])
    return StoredInput(context or "null", exact)


def _parse(values: Sequence[Any]) -> SagaRow:
    stored, input = Columns(*values[: len(Columns._fields)]), values[len(Columns._fields) :]
    plan, progress = decode(stored.type, stored.plan, stored.progress, stored.format_version)
    return SagaRow(
        id=_uuid(stored.id),
        type=stored.type,
        plan=plan,
        progress=progress,
        key=stored.key,
        parent_id=None if stored.parent_id is None else _uuid(stored.parent_id),
        parent_step=stored.parent_step,
        position=stored.position,
        version=stored.version,
        format_version=stored.format_version,
        state=stored.state,
        due_at=stored.due_at,
        input=InputText(input[0], bool(input[1])) if input else None,
    )


def _uuid(value: UUID | str) -> UUID:
    return value if isinstance(value, UUID) else UUID(value)


def insert(row: SagaRow, decision: Decision, written_once: dict[str, Any]) -> tuple[SagaRow, dict[str, Any]] | None:
    """Store a new saga, and return its row and its columns, or None if its key is taken."""
    backend, derived = backend_for(), derived_columns(decision.progress, decision.now)
    now = backend.time_parameter(decision.now)
    columns = {
        "id": row.id.hex,
        "type": row.type,
        "key": row.key,
        "parent_id": row.parent_id.hex if row.parent_id else None,
        "parent_step": row.parent_step,
        "position": row.position,
        "version": 0,
        "started_at": now,
        "updated_at": now,
        **written_once,
        **derived,
    }
    placeholders = ", ".join(["%s"] * len(columns))
    sql = f"INSERT INTO saga_instance ({', '.join(columns)}) VALUES ({placeholders}) ON CONFLICT DO NOTHING"
    if not backend.execute(sql, list(columns.values())):
        return None
    backend.append_history(row.id, decision.now, decision.entries)
    return _as_written(row, decision, derived, version=0), columns


def write(decided: Sequence[tuple[SagaRow, Decision]], *, by_sweep: bool = False) -> list[SagaRow | None]:
    """Store each decision with its history, all in one write. Return each new row, or None where it had changed.

    A decision that changes nothing is written only `by_sweep`, which has to move `due_at` forward.
    The sweep, and a write that several sagas share, never wait for a row that someone has locked: it counts as changed.
    """
    updates = {row.id: update for row, decision in decided if (update := _update(row, decision, by_sweep))}
    skip_locked = by_sweep or len(updates) > 1
    written = backend_for().update_sagas(list(updates.values()), skip_locked=skip_locked) if updates else set()
    rows: list[SagaRow | None] = []
    for row, decision in decided:
        if row.id in written:
            rows.append(_as_written(row, decision, updates[row.id].columns, row.version + 1))
        else:
            rows.append(None if row.id in updates else row)
    return rows


def _update(row: SagaRow, decision: Decision, by_sweep: bool) -> RowUpdate | None:
    progress = decision.progress
    if not (decision.entries or by_sweep) and progress == row.progress:
        return None
    columns = derived_columns(progress, decision.now)
    only_puts_off_the_timer = row.due_at and columns["due_at"] and decision.now < row.due_at <= columns["due_at"]
    if only_puts_off_the_timer and columns["is_running"]:
        columns["due_at"] = row.due_at  # an early visit is harmless, and PostgreSQL then has no index to update
    plan_text = None if row.format_version == formats.CURRENT else formats.dump_plan(row.plan.stored)
    return RowUpdate(row.id, row.version, decision.now, columns, progress.ended, plan_text, decision.entries)


def _as_written(row: SagaRow, decision: Decision, columns: dict[str, Any], version: int) -> SagaRow:
    new_results = {
        entry.step: entry.result_json or "null"
        for entry in decision.entries
        if entry.event is EntryType.SUCCEEDED and not entry.compensation
    }
    return replace(
        row,
        progress=decision.progress,
        version=version,
        format_version=formats.CURRENT,
        state=columns["state"],
        due_at=columns["due_at"],
        results=row.results | new_results,
    )
