"""A flow: the events of one correlation, as trees of cause and effect."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any
from uuid import UUID

from django.db.models import QuerySet

from sagas.definition.registry import plan_of
from sagas.errors import UnreadableSaga
from sagas.execution import outbox
from sagas.models import OutboxEvent, SagaInstance
from sagas.serialization.text import identifier


@dataclass
class Delivery:
    """One subscriber's run for one event, and the events that it published."""

    subscriber: str
    instance: SagaInstance
    events: list["Occurrence"] = field(default_factory=list)


@dataclass
class Occurrence:
    id: UUID
    name: str
    payload: Any
    created_at: datetime
    relayed: bool
    deliveries: list[Delivery] = field(default_factory=list)


def trace(correlation: object) -> list[Occurrence]:
    """The flow as trees of cause and effect, oldest first. It takes one query for each database, and one more."""
    wanted = identifier(correlation, "A correlation")
    events = {
        event.id: event  # aliases may share a database
        for alias in outbox.databases()
        for event in OutboxEvent.objects.using(alias).filter(aggregateid=wanted)
    }
    by_event: dict[str | None, list[Delivery]] = defaultdict(list)
    by_saga: dict[UUID | None, Delivery] = {}
    for instance in subscriber_sagas(events, SagaInstance.objects.order_by("type")):
        by_saga[instance.id] = Delivery(instance.type, instance)
        by_event[instance.key].append(by_saga[instance.id])
    roots: list[Occurrence] = []
    for event in sorted(events.values(), key=lambda event: (event.created_at, event.id)):
        deliveries = by_event[str(event.id)]
        occurrence = Occurrence(event.id, event.type, event.exact_payload, event.created_at, event.relayed, deliveries)
        (by_saga[event.cause].events if event.cause in by_saga else roots).append(occurrence)
    return roots


def subscriber_sagas(event_ids: Iterable[UUID], among: QuerySet[SagaInstance]) -> list[SagaInstance]:
    """Their key is the event's id. Any other saga may have such a key too, so their plans are asked."""
    return [saga for saga in among.filter(key__in=[str(id) for id in event_ids]) if _is_subscriber(saga)]


def _is_subscriber(saga: SagaInstance) -> bool:
    try:
        return plan_of(saga.type, saga.plan, saga.format_version).is_subscriber
    except UnreadableSaga:  # it is better shown, and its event kept
        return True
