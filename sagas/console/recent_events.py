"""The latest events, and who published them."""

from collections import defaultdict

from sagas.execution import outbox
from sagas.models import OutboxEvent, SagaInstance

SAMPLE = 200  # of each database's relayed events, and of its others


def latest_events() -> list[OutboxEvent]:
    """Latest first, from every database, without their payloads."""
    found = {
        event.id: event  # aliases may share a database
        for alias in outbox.databases()
        for relayed in (True, False)
        for event in OutboxEvent.objects.using(alias)
        .where_relayed(relayed)
        .defer("payload", "payload_json", "path")
        .order_by("-created_at")[:SAMPLE]
    }
    return sorted(found.values(), key=lambda event: event.created_at, reverse=True)


def seen_publishing(events: list[OutboxEvent]) -> dict[str, list[str]]:
    """Which events each type of saga has published. Only running the code can tell."""
    causes = SagaInstance.objects.filter(id__in={event.cause for event in events if event.cause})
    types, names = dict(causes.values_list("id", "type")), defaultdict(set)
    for event in events:
        if event.cause in types:
            names[types[event.cause]].add(event.type)
    return {type: sorted(names[type]) for type in sorted(names)}
