"""Turns each committed event into one saga for each of its subscribers."""

import time
from collections.abc import Iterator, Sequence
from typing import Any

from django.db import Error
from django.dispatch import receiver

from sagas.definition.registry import subscribers
from sagas.execution import new_sagas, outbox, signals
from sagas.execution.apply import after_commit, create_and_send
from sagas.execution.new_sagas import NewSaga
from sagas.models import OutboxEvent
from sagas.serialization import values
from sagas.serialization.inputs import StoredInput
from sagas.serialization.text import clean
from sagas.storage.backends import backend_for
from sagas.storage.connections import is_outage
from sagas.storage.times import to_datetime

MAX_CAUSES = 50  # in one chain
MAX_REPEATS = 10  # of one event in a chain of causes: a ring that forks would flood long before MAX_CAUSES
BATCH = 500
BUDGET = 2.0  # seconds that one sweep spends on one database's leftovers


@receiver(signals.events_committed)
def relay(alias: str, events: Sequence[OutboxEvent], **kwargs: Any) -> None:
    """Start the subscribers, keyed by event, then mark the rows. Doing it twice changes nothing."""

    def mark_as_relayed() -> None:
        rows = OutboxEvent.objects.using(alias).filter(id__in=[event.id for event in events])
        backend_for(alias).atomically(lambda: rows.update(relayed=True))

    def deliver() -> None:
        in_one_order = sorted(events, key=lambda event: event.id)  # so that two relays cannot deadlock
        create_and_send([saga for event in in_one_order for saga in _sagas_for(event)])
        after_commit(mark_as_relayed)  # not before: the default database may be inside a transaction of the caller's

    backend_for().atomically(deliver)


def _sagas_for(event: OutboxEvent) -> Iterator[NewSaga]:
    envelope = {
        "id": str(event.id),
        "name": event.type,
        "payload": event.exact_payload,
        "correlation": event.aggregateid,
        "path": event.path,
    }
    text = values.dump_unchecked(envelope)
    for subscriber in subscribers():
        if event.type in subscriber.listens_to:
            saga = new_sagas.from_definition(subscriber, StoredInput.of_json(text), key=str(event.id))
            saga.error = _cycle_error(event)
            yield saga


def _cycle_error(event: OutboxEvent) -> str:
    path = [*event.path, event.type]
    if len(path) <= MAX_CAUSES and path.count(event.type) <= MAX_REPEATS:
        return ""
    earlier = [position for position, name in enumerate(event.path) if name == event.type]
    ring = " -> ".join(path[earlier[-1] if earlier else 0 :])
    return clean(f"Stopped a cycle of events, {len(path)} causes deep: {ring}")


def relay_leftovers(before: float) -> None:
    """Relay the events whose publisher died after its commit. There is no cursor, so a late commit is found too."""
    for alias in outbox.databases():
        left = OutboxEvent.objects.using(alias).where_relayed(False).filter(created_at__lte=to_datetime(before))
        until = time.monotonic() + BUDGET
        try:
            while time.monotonic() < until and (events := list(left.order_by("created_at")[:BATCH])):
                relay(alias, events)
                if len(events) < BATCH:
                    break
        except Error as error:
            if not is_outage(error):  # one service's outage is no reason to stop
                raise
