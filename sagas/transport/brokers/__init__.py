"""One small class for each kind of broker, which says what it can do."""

from typing import Any

from sagas.transport.brokers.base import Broker
from sagas.transport.brokers.redis import Redis

BROKERS: dict[str, type[Broker]] = {"redis": Redis}  # by kombu's `driver_type`


def connect(app: Any) -> Broker:
    """Open a new connection to the app's broker."""
    driver_type = app.connection_for_write().transport.driver_type
    return BROKERS.get(driver_type, Broker)(app)
