"""Behind a backlog, a process takes its next links from Redis itself, several at a time."""

import threading
from collections import deque
from contextlib import suppress
from typing import Any, NamedTuple
from uuid import UUID

from sagas.engine import broker, store
from sagas.engine.store import Row

MOST = 25  # links in one batch


class Taken(NamedTuple):
    request: dict[str, Any]
    row: Row | None  # read ahead. If it changes meanwhile, the version guard says so


class Batch:
    """Links that have left their queue. Those not begun within `seconds` go back, so a slow step holds none up."""

    def __init__(self, queue: str, count: int, seconds: float) -> None:
        self._queue, self._messages = queue, deque(broker.take(queue, min(count, MOST)))
        self._timer = threading.Timer(seconds, self._put_back)
        self._rows: dict[UUID, Row] | None = None
        if self._messages:
            self._timer.start()

    def next(self) -> Taken | None:
        try:
            request = self._messages.popleft().request
        except IndexError:
            return None
        if self._rows is None:
            requests = [request, *(message.request for message in self._messages.copy())]
            self._rows = store.read_many([UUID(each["args"][0]) for each in requests])
        return Taken(request, self._rows.pop(UUID(request["args"][0]), None))

    def close(self) -> None:
        self._timer.cancel()
        self._put_back()

    def _put_back(self) -> None:
        left = []
        with suppress(IndexError):  # the worker's thread may be taking from the other end
            while True:
                left.append(self._messages.pop())
        broker.put_back(self._queue, left)
