"""Starts a saga, inside the caller's transaction."""

from collections.abc import Iterable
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
from sagas.serialization.fingerprint import fingerprint
from sagas.serialization.inputs import StoredInput

MAX_LOCKS = 100
FIELDS = [field.attname for field in SagaInstance._meta.concrete_fields]


def new_row(saga: Saga[Any], key: str | None = None, names: Iterable[str] = ()) -> Row:
    saga.check_is_current()
    deadline = None if saga.deadline is None else runtime.current.now() + saga.deadline
    progress = Progress(deadline=deadline, locks=sorted(names), trace=observe.trace_context())
    text = saga.locked_plan_text if progress.locks else saga.plan_text
    return Row(store.new_id(), saga.name, plan_for(saga.name, text), progress, key)


def start(saga: Saga[Any], input: object, key: object, lock: str | Iterable[object]) -> SagaInstance:
    names = {values.name(name, "A lock's name") for name in ([lock] if isinstance(lock, str | int | UUID) else lock)}
    if len(names) > MAX_LOCKS:
        raise InvalidValue(f'Saga "{saga.name}" asks for {len(names)} locks and the limit is {MAX_LOCKS}.')
    row = new_row(saga, None if key is None else values.name(key, "A saga's key"), names)
    row.input_digest = saga.input_type.digest(input) if row.key else None
    try:
        stored = saga.dump_input(input)
    except InvalidValue:  # a request that was valid once is the same saga, though it would not be valid today
        repeated = SagaInstance.objects.filter(type=saga.name, key=row.key, input_digest=row.input_digest)
        if not (row.input_digest and (instance := repeated.first())):
            raise
    else:
        instance = _insert(row, stored) or _twin(saga, row, stored)
    runtime.current.started(instance)
    return instance


def _insert(row: Row, stored: StoredInput) -> SagaInstance | None:
    def with_wishes() -> tuple[Change, dict[str, Any]] | None:
        if created := create(row, stored):
            locks.wish(row)
        return created

    if not (created := db.atomically(ENGINE, with_wishes) if row.progress.locks else create(row, stored)):
        return None
    change, columns = created
    after_commit(announce, change)
    now = runtime.moment(change.decision.now)
    columns.update(id=row.id, type=row.type, key=row.key, plan=row.plan.text, version=0, parent_step="")
    columns.update(started_at=now, updated_at=now, input_json=stored.exact, input_digest=row.input_digest)
    return SagaInstance.from_db(ENGINE, FIELDS, list(map({**columns, "context": DEFERRED}.get, FIELDS)))


def _twin(saga: Saga[Any], row: Row, stored: StoredInput) -> SagaInstance:
    """The instance that has the key, if it was started with the same input."""
    instance = saga.get(row.key)
    is_repeat = row.input_digest and instance.input_digest == row.input_digest
    if not is_repeat and not _same_input(saga, store.read_input(instance.id), stored):
        raise KeyConflict(
            f'Saga "{saga.name}" was started under the key "{row.key}" with another input. Use a new key.'
        )
    return instance


def _same_input(saga: Saga[Any], old: StoredInput, new: StoredInput) -> bool:
    if old.exact is None and fingerprint(values.load(old.context)) == fingerprint(values.load(new.context)):
        return True
    return old.exact == new.exact or fingerprint(saga.input_type.read(old)) == fingerprint(saga.input_type.read(new))
