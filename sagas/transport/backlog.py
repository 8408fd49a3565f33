"""Behind a backlog, a process takes its next links from the broker itself, several at a time."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from typing import Any
from uuid import UUID

from django.db import Error

from sagas.storage import store
from sagas.storage.rows import SagaRow
from sagas.transport import connections
from sagas.transport.brokers.base import Broker, TakenMessage
from sagas.transport.signatures import COMPENSATE, STEP

LARGEST_BATCH = 40


def batch(queue: str, count: int, seconds: float) -> Generator[tuple[dict[str, Any], SagaRow | None], None, None]:
    """Take up to `count` links, and yield each one's request with its saga's row, if that could be read ahead.

    Those not yielded within `seconds`, or before the iterator is closed, go back, so a slow step holds none up.
    """

    def take(broker: Broker) -> list[TakenMessage]:
        return broker.take(queue, (STEP, COMPENSATE), min(count, LARGEST_BATCH)) if broker.can_take_from_backlog else []

    left = deque(connections.with_broker_or_log("take messages", take) or ())
    if not left:
        return
    saga_ids, rows = [_saga_id(message) for message in left], {}
    timer = threading.Timer(seconds, _put_back, (queue, left))
    try:
        timer.start()
        with suppress(Error):  # each claim then waits for the database itself
            rows = store.read_many(saga_ids, with_input=True)
        for message in _drain(left.popleft):
            yield message.request, rows.pop(_saga_id(message), None)
    finally:
        timer.cancel()
        _put_back(queue, left)


def _saga_id(message: TakenMessage) -> UUID:
    return UUID(message.request["args"][0])


def _put_back(queue: str, left: deque[TakenMessage]) -> None:
    if raw_messages := [message.raw for message in _drain(left.pop)][::-1]:
        connections.with_broker_or_log("put messages back", lambda broker: broker.put_back(queue, raw_messages))


def _drain(pop: Callable[[], TakenMessage]) -> Iterator[TakenMessage]:
    """The worker pops one end and the timer the other, so neither can look before it pops."""
    with suppress(IndexError):
        while True:
            yield pop()
