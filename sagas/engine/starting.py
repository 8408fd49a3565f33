"""Starts a saga, inside the caller's transaction."""

import json
from collections.abc import Iterable
from decimal import Decimal
from typing import Any
from uuid import UUID

from django.db.models import DEFERRED

from sagas import observe, values
from sagas.core.plan import ENGINE
from sagas.core.state import Progress
from sagas.engine import db, locks, runtime, store
from sagas.engine.apply import Change, after_commit, announce, create
from sagas.engine.store import Row
from sagas.errors import InvalidValue, KeyConflict
from sagas.models import SagaInstance
from sagas.saga import Saga, plan_for

MAX_LOCKS = 100
FIELDS = [field.attname for field in SagaInstance._meta.concrete_fields]


def new_row(saga: Saga[Any], key: str | None = None, names: Iterable[str] = ()) -> Row:
    deadline = None if saga.deadline is None else runtime.current.now() + saga.deadline
    progress = Progress(deadline=deadline, locks=sorted(names), trace=observe.trace_context())
    text = saga.locked_plan_text if progress.locks else saga.plan_text
    return Row(store.new_id(), saga.name, plan_for(saga.name, text), progress, key)


def start(saga: Saga[Any], input: object, key: object, lock: str | Iterable[object]) -> SagaInstance:
    input_text = saga.dump_input(input)
    names = {values.name(name, "A lock's name") for name in ([lock] if isinstance(lock, str | int | UUID) else lock)}
    if len(names) > MAX_LOCKS:
        raise InvalidValue(f'Saga "{saga.name}" asks for {len(names)} locks and the limit is {MAX_LOCKS}.')
    row = new_row(saga, None if key is None else values.name(key, "A saga's key"), names)

    def with_wishes() -> tuple[Change, dict[str, Any]] | None:
        if created := create(row, input_text):
            locks.wish(row)
        return created

    if not (created := db.atomically(ENGINE, with_wishes) if names else create(row, input_text)):
        return _twin(saga, key, input_text)
    change, columns = created
    after_commit(announce, change)
    now = runtime.moment(change.decision.now)
    columns.update(id=row.id, type=row.type, key=row.key, plan=row.plan.text, version=0, parent_step="")
    columns.update(started_at=now, updated_at=now)
    instance = SagaInstance.from_db(ENGINE, FIELDS, list(map({**columns, "context": DEFERRED}.get, FIELDS)))
    runtime.current.started(instance)
    return instance


def _twin(saga: Saga[Any], key: object, input_text: str) -> SagaInstance:
    instance = saga.get(key)
    stored = store.read(instance.id, with_input=True).stored_input()
    if not same_json(stored, input_text) and not (
        saga.typed and saga.load_input(stored) == saga.load_input(input_text)
    ):
        raise KeyConflict(f'Saga "{saga.name}" was started under the key "{key}" with another input. Use a new key.')
    runtime.current.started(instance)
    return instance


def same_json(one: str, other: str) -> bool:
    """Equal as PostgreSQL's jsonb sees it: in any order of keys, however a number is spelled."""

    def exact(number: str) -> tuple[Decimal]:
        return (Decimal(number),)  # not a bare number, which Python would take for true or false

    first, second = (json.loads(text, parse_float=exact, parse_int=exact) for text in (one, other))
    return bool(first == second)
