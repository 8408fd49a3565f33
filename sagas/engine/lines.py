"""The engine's own connections to the broker, which never block for long."""

import logging
import os
import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache
from typing import Any, TypeVar

from celery import current_app
from kombu.serialization import prepare_accept_content

logger = logging.getLogger("sagas")
T = TypeVar("T")

PATIENCE = 0.4  # seconds for any one exchange with the broker
REST = 1.0  # after a failure, callers skip the broker for this long
BOUNDED = {"socket_timeout": PATIENCE, "socket_connect_timeout": PATIENCE, "max_retries": 0, "retry_on_timeout": False}

_resting_until: dict[str, float] = {}


class Line:
    """One connection, with what is slow to look up for each message."""

    def __init__(self, app: Any, connection: Any) -> None:
        self.app, self.connection, self.channel = app, connection, connection.default_channel
        self.producer = app.amqp.Producer(self.channel, auto_declare=False)
        self.declared: set[object] = set()
        self.sends_events, self.accepts = app.conf.task_send_sent_event, prepare_accept_content(app.conf.accept_content)
        self.redis: Any = None
        if connection.transport.driver_type == "redis":
            self.redis = self.channel.Client(connection_pool=self.channel.pool)
            # Or kombu would build a client for each publish.
            self.channel.conn_or_acquire = lambda client=None: nullcontext(client or self.redis)


def app() -> Any:
    return current_app._get_current_object()  # type: ignore[attr-defined]


@cache
def _idle(app: Any, pid: int) -> list[Line]:
    """For each process, because a forked child must not share its parent's sockets."""
    return []


def use(work: Callable[[Line], T]) -> T:
    """Not kombu's pool, which binds a producer anew on each use and so doubles the cost of a publish."""
    celery = app()
    idle = _idle(celery, os.getpid())
    try:
        line = idle.pop()
    except IndexError:
        line = Line(celery, celery.connection_for_write(transport_options=BOUNDED, connect_timeout=PATIENCE))
    try:
        result = work(line)
    except BaseException:
        line.connection.collect()  # it may be dead, or halfway through a reply
        raise
    idle.append(line)
    return result


def quietly(doing: str, work: Callable[[Line], T]) -> T | None:
    """None if it failed, or if the same thing has only just failed."""
    try:
        return use(work) if time.monotonic() >= _resting_until.get(doing, 0) else None
    except Exception as error:
        _resting_until[doing] = time.monotonic() + REST
        logger.warning("Could not %s; the sweep sends again whatever is lost: %r", doing, error)
        return None
