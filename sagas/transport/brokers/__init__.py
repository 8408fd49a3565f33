"""One small class for each kind of broker, which says what it can do."""

import time
from typing import Any

from sagas.transport.brokers.base import TIMEOUT, Broker
from sagas.transport.brokers.redis import Redis

BROKERS: dict[str, type[Broker]] = {"redis": Redis}  # by kombu's `driver_type`

_failed_at: dict[str | None, float] = {}  # by failover URL; None stands for the first


def connect(app: Any) -> Broker:
    """Open a new connection to the app's broker, or to one of those that it fails over to.

    One that has failed is tried last next time, since a frozen one uses up all the time that a caller has.
    """
    settings = app.connection_for_write()
    broker_class = BROKERS.get(settings.transport.driver_type, Broker)
    urls: list[str | None] = sorted([None, *settings.alt[1:]], key=lambda url: _failed_at.get(url, 0))
    until = time.monotonic() + TIMEOUT
    while True:
        url = urls.pop(0)
        try:
            return broker_class(app, url)
        except Exception:
            _failed_at[url] = time.monotonic()
            if not urls or time.monotonic() >= until:
                raise
