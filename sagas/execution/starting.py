"""Starts a saga, inside the caller's transaction."""

from collections.abc import Iterable
from typing import Any
from uuid import UUID

from django.db import DEFAULT_DB_ALIAS
from django.db.models import DEFERRED

from sagas.definition.registry import Definition
from sagas.errors import InvalidValue, KeyConflict
from sagas.execution import new_sagas, runtime
from sagas.execution.apply import Change, after_commit, create, send_and_notify
from sagas.execution.new_sagas import NewSaga
from sagas.models import SagaInstance
from sagas.serialization import values
from sagas.serialization.fingerprint import fingerprint
from sagas.serialization.inputs import StoredInput
from sagas.serialization.text import identifier
from sagas.storage import locks, store
from sagas.storage.backends import backend_for
from sagas.storage.times import to_datetime

MAX_LOCKS = 100
FIELDS = [field.attname for field in SagaInstance._meta.concrete_fields]


def start(definition: Definition, input: object, key: object, lock: str | Iterable[object]) -> SagaInstance:
    lock_names = _lock_names(definition, lock)
    key = None if key is None else identifier(key, "A saga's key")
    digest = definition.input_type.digest(input) if key else None
    try:
        stored = definition.dump_input(input)
    except InvalidValue:  # a request that was valid once is the same saga, though it would not be valid today
        same_request = SagaInstance.objects.filter(type=definition.name, key=key, input_digest=digest)
        if not (digest and (instance := same_request.first())):
            raise
    else:
        saga = new_sagas.from_definition(definition, stored, key, lock_names)
        saga.input_digest = digest
        instance = _insert(saga) or _existing(definition, saga)
    runtime.current.started(instance)
    return instance


def _lock_names(definition: Definition, lock: str | Iterable[object]) -> set[str]:
    given = [lock] if isinstance(lock, str | int | UUID) else lock
    names = {identifier(name, "A lock's name") for name in given}
    if len(names) > MAX_LOCKS:
        raise InvalidValue(f'Saga "{definition.name}" asks for {len(names)} locks and the limit is {MAX_LOCKS}.')
    return names


def _insert(saga: NewSaga) -> SagaInstance | None:
    """Store the saga and return its instance, or None if its key is taken."""

    def create_and_request_locks() -> tuple[Change, dict[str, Any]] | None:
        if created := create(saga):
            locks.request(saga.row)
        return created

    created = backend_for().atomically(create_and_request_locks) if saga.row.progress.locks else create(saga)
    if not created:
        return None
    change, columns = created
    after_commit(send_and_notify, change)
    # Made from what was written, which saves a read.
    now = to_datetime(change.decision.now)
    columns |= {"id": change.row.id, "started_at": now, "updated_at": now, "context": DEFERRED}
    return SagaInstance.from_db(DEFAULT_DB_ALIAS, FIELDS, [columns.get(field) for field in FIELDS])


def _existing(definition: Definition, saga: NewSaga) -> SagaInstance:
    """The instance that has the key, if it was started with the same input."""
    instance = SagaInstance.objects.get(type=definition.name, key=saga.row.key)
    is_same_request = saga.input_digest and instance.input_digest == saga.input_digest
    if not is_same_request and not _is_same_input(definition, store.read_input(instance.id), saga.input):
        raise KeyConflict(
            f'Saga "{definition.name}" was started under the key "{saga.row.key}" with another input. Use a new key.'
        )
    return instance


def _is_same_input(definition: Definition, old: StoredInput, new: StoredInput) -> bool:
    if old.exact is None and fingerprint(values.load(old.context)) == fingerprint(values.load(new.context)):
        return True
    read = definition.input_type.read
    return old.exact == new.exact or fingerprint(read(old)) == fingerprint(read(new))
