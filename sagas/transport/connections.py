"""A pool of the engine's own connections to the broker. Kombu's pool would double the cost of a publish."""

import logging
import os
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeVar

from celery.app import app_or_default

from sagas.transport import brokers
from sagas.transport.brokers.base import Broker

logger = logging.getLogger("sagas")
T = TypeVar("T")

PAUSE = 1.0  # seconds for which callers skip the broker after it has failed them

_paused_until: dict[str, float] = {}
_idle: dict[tuple[Any, int], list[Broker]] = defaultdict(list)  # by app and process: a forked child shares no socket


def current_app() -> Any:
    return app_or_default()


def with_broker(work: Callable[[Broker], T]) -> T:
    app = current_app()
    idle = _idle[app, os.getpid()]
    try:
        broker = idle.pop()
    except IndexError:
        broker = brokers.connect(app)
    try:
        result = work(broker)
    except BaseException:
        broker.discard()  # it may be dead, or halfway through a reply
        raise
    idle.append(broker)
    return result


def with_broker_or_log(doing: str, work: Callable[[Broker], T]) -> T | None:
    """None if it failed, or if the same thing has only just failed."""
    try:
        return with_broker(work) if time.monotonic() >= _paused_until.get(doing, 0) else None
    except Exception as error:
        _paused_until[doing] = time.monotonic() + PAUSE
        logger.warning("Could not %s; the sweep sends again whatever is lost: %r", doing, error)
        return None
