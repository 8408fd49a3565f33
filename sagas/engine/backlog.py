"""Behind a backlog, a process takes its next links from Redis itself, several at a time."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from django.db import Error
from pydantic_core import from_json

from sagas.engine import lines, store
from sagas.engine.lines import Line
from sagas.engine.messages import COMPENSATE, STEP
from sagas.engine.store import Row

MOST = 40  # links in one batch

# It stops at the first message that is not a link, so no task of the host's leaves the queue or is overtaken in it.
TAKE = """
local taken = {}
for at = 1, ARGV[1] do
    local message = redis.call('LINDEX', KEYS[1], -1)
    if not message or #message > 50000 then break end  -- too long for a link, and slow to parse
    local _, task = pcall(function() return cjson.decode(message).headers.task end)
    if task ~= ARGV[2] and task ~= ARGV[3] then break end
    taken[at] = redis.call('RPOP', KEYS[1])
end
return taken
"""


class Message(NamedTuple):
    raw: bytes
    request: dict[str, Any]  # for Celery's tracer


def batch(queue: str, count: int, seconds: float) -> Generator[tuple[dict[str, Any], Row | None], None, None]:
    """Take up to `count` links, and yield each with its saga's row, if that could be read ahead.

    Those not yielded within `seconds`, or before the iterator is closed, go back, so a slow step holds none up.
    """
    left = deque(lines.quietly("take messages", lambda line: _take(line, queue, min(count, MOST))) or ())
    if not left:
        return
    sagas, rows = [message.request["args"][0] for message in left], {}
    timer = threading.Timer(seconds, _put_back, (queue, left))
    try:
        timer.start()
        with suppress(Error):  # each claim then waits for the database itself
            rows = store.read_many(sagas)
        for message in _drain(left.popleft):
            yield message.request, rows.pop(message.request["args"][0], None)
    finally:
        timer.cancel()
        _put_back(queue, left)


def _take(line: Line, queue: str, count: int) -> list[Message]:
    found = line.redis.register_script(TAKE)([queue], (count, STEP, COMPENSATE)) if line.redis else ()
    messages = []
    for at, raw in enumerate(found):
        try:
            messages.append(Message(raw, _request(line, raw)))
        except Exception:  # the worker's parent knows how to report it
            line.redis.rpush(queue, *reversed(found[at:]))
            break
    return messages


def _request(line: Line, raw: bytes) -> dict[str, Any]:
    message = line.channel.Message(from_json(raw), line.channel, accept=line.accepts)
    args, _, canvas = message.decode()
    return {**message.headers, **canvas, "args": args, "properties": message.properties}


def _put_back(queue: str, left: deque[Message]) -> None:
    if last_first := [message.raw for message in _drain(left.pop)]:
        lines.quietly("put messages back", lambda line: line.redis.rpush(queue, *last_first))


def _drain(pop: Callable[[], Message]) -> Iterator[Message]:
    """The worker pops one end and the timer the other, so neither can look before it pops."""
    with suppress(IndexError):
        while True:
            yield pop()
