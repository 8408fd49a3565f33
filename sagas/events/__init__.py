"""Choreography: publish events through a transactional outbox, subscribe to them, and see the flow."""

from sagas.events.flows import Delivery, Occurrence, trace
from sagas.events.publishing import publish
from sagas.events.subscribers import Event, EventContext, subscribe

__all__ = ["Delivery", "Event", "EventContext", "Occurrence", "publish", "subscribe", "trace"]
