"""An event is a row in `saga_outbox` that commits with its cause. `sagas.events` relays it from there."""

from collections.abc import Sequence
from typing import Any
from uuid import UUID

from django.conf import settings
from django.db import Error, connections
from uuid_utils.compat import uuid7

from sagas.execution import runtime, signals
from sagas.execution.apply import after_commit
from sagas.models import OutboxEvent
from sagas.serialization import values
from sagas.serialization.text import identifier
from sagas.storage.times import to_datetime

_have_outbox: set[str] = set()


def new_event(
    name: str, payload_json: str, correlation: object, cause: UUID | None = None, path: Sequence[str] = ()
) -> OutboxEvent:
    return OutboxEvent(
        id=uuid7(),
        type=identifier(name, "An event's name"),
        aggregateid=identifier(correlation, "A correlation"),
        payload=values.load(payload_json),
        payload_json=payload_json,
        cause=cause,
        path=list(path),
        created_at=to_datetime(runtime.current.now()),
    )


def write(alias: str, events: Sequence[OutboxEvent]) -> None:
    """Store events in the current transaction of that database, and have them relayed once it commits."""
    OutboxEvent.objects.using(alias).bulk_create(events)
    after_commit(lambda: signals.events_committed.send(None, alias=alias, events=events), using=alias)


def databases() -> list[str]:
    """The aliases whose database has the outbox table, and those that are down and so may have it."""
    return [alias for alias in runtime.current.databases() if alias in _have_outbox or _may_have_outbox(alias)]


def _may_have_outbox(alias: str) -> bool:
    if is_mirror(alias):
        return False
    try:
        if OutboxEvent._meta.db_table in connections[alias].introspection.table_names():
            _have_outbox.add(alias)
    except Error:
        return True
    return alias in _have_outbox


def is_mirror(alias: str) -> bool:
    """Whether the settings say that this database is a replica of another."""
    database: dict[str, Any] = settings.DATABASES.get(alias, {})
    return bool(database.get("TEST", {}).get("MIRROR"))
