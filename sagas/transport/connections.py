"""A pool of the engine's own connections to the broker. Kombu's pool would double the cost of a publish."""

import logging
import os
import time
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from celery.app import app_or_default

from sagas.transport import brokers
from sagas.transport.brokers.base import Broker

logger = logging.getLogger("sagas")
T = TypeVar("T")

PAUSE = 1.0  # seconds for which callers skip the broker after it has failed them

_paused_until: dict[str, float] = {}


def current_app() -> Any:
    return app_or_default()


@cache
def _idle(app: Any, pid: int) -> list[Broker]:
    """For each process, because a forked child must not share its parent's sockets."""
    return []


def use(work: Callable[[Broker], T]) -> T:
    app = current_app()
    idle = _idle(app, os.getpid())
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


def use_or_log(doing: str, work: Callable[[Broker], T]) -> T | None:
    """None if it failed, or if the same thing has only just failed."""
    try:
        return use(work) if time.monotonic() >= _paused_until.get(doing, 0) else None
    except Exception as error:
        _paused_until[doing] = time.monotonic() + PAUSE
        logger.warning("Could not %s; the sweep sends again whatever is lost: %r", doing, error)
        return None
