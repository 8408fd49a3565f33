"""Events are rows that commit with their cause. The relay turns each into one saga per subscriber."""

from collections.abc import Iterable, Sequence
from typing import Any
from uuid import UUID

from django.db import Error, connections
from django.db.models import QuerySet

from sagas import values
from sagas.core.plan import ENGINE
from sagas.engine import db, runtime, store
from sagas.engine.apply import after_commit, announce, create
from sagas.engine.starting import new_row
from sagas.models import OutboxEvent, SagaInstance
from sagas.saga import Saga, registry
from sagas.serialization.inputs import StoredInput

MAX_DEPTH = 50
MAX_TURNS = 10  # of one event in a chain of causes: a ring that forks would flood long before MAX_DEPTH


def event(
    name: str, payload_json: str, correlation: object, cause: UUID | None = None, path: Sequence[str] = ()
) -> OutboxEvent:
    return OutboxEvent(
        id=store.new_id(),
        type=values.name(name, "An event's name"),
        aggregateid=values.name(correlation, "A correlation"),
        payload=values.load(payload_json),
        payload_json=payload_json,
        cause=cause,
        path=list(path),
        created_at=runtime.moment(runtime.current.now()),
    )


def write(alias: str, events: Sequence[OutboxEvent]) -> None:
    """Store events in the current transaction of that database, and relay them once it commits."""
    if events:
        OutboxEvent.objects.using(alias).bulk_create(events)
        after_commit(relay, alias, events, using=alias)


def subscribers() -> list[Saga[Any]]:
    return [saga for saga in registry.values() if saga.listens_to]


def deliveries(events: Iterable[UUID]) -> QuerySet[SagaInstance]:
    """The subscribers' sagas for these events. Any saga may have such a key; only a subscriber's step insists."""
    return SagaInstance.objects.filter(key__in=[str(id) for id in events], plan__contains='"insist":true')


def relay(alias: str, events: Sequence[OutboxEvent]) -> None:
    """Start the subscribers, keyed by event, then mark the rows. Doing it twice changes nothing."""
    listening = subscribers()

    def mark() -> None:
        rows = OutboxEvent.objects.using(alias).filter(id__in=[event.id for event in events])
        db.atomically(alias, lambda: rows.update(relayed=True))

    def deliver() -> None:
        changes = []
        for event in sorted(events, key=lambda event: event.id):  # one order, so two relays cannot deadlock
            body = {"id": str(event.id), "name": event.type, "payload": event.exact_payload}
            text = values.wrap({**body, "correlation": event.aggregateid, "path": event.path})
            for saga in listening:
                if event.type in saga.listens_to and (
                    made := create(new_row(saga, str(event.id)), StoredInput(text, text), _cycle(event))
                ):
                    changes.append(made[0])
        after_commit(announce, *changes)
        after_commit(mark)  # not before: the engine's database may be inside a transaction of the caller's

    db.atomically(ENGINE, deliver)


def _cycle(event: OutboxEvent) -> str:
    path = [*event.path, event.type]
    if len(path) <= MAX_DEPTH and path.count(event.type) <= MAX_TURNS:
        return ""
    turns = [at for at, name in enumerate(event.path) if name == event.type]
    ring = " -> ".join(path[turns[-1] if turns else 0 :])
    return values.clean(f"Stopped a cycle of events, {len(path)} causes deep: {ring}")


_have_outbox: set[str] = set()


def databases() -> list[str]:
    """The aliases whose database has the outbox table, and those that are down and so may have it."""
    return [alias for alias in runtime.current.databases() if alias in _have_outbox or _may_have_outbox(alias)]


def _may_have_outbox(alias: str) -> bool:
    connection = connections[alias]
    if connection.settings_dict["TEST"].get("MIRROR"):
        return False
    try:
        if OutboxEvent._meta.db_table in connection.introspection.table_names():
            _have_outbox.add(alias)
    except Error:
        return True
    return alias in _have_outbox
