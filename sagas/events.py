"""Choreography: publish events through a transactional outbox, subscribe to them, and see the flow."""

import uuid
from collections import defaultdict
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property, wraps
from typing import Any, TypeVar

from django.db import IntegrityError

from sagas import compiler, values
from sagas.context import Context
from sagas.core.plan import ENGINE, Code, Duration, Retry
from sagas.engine import db, outbox
from sagas.errors import DefinitionError, KeyConflict
from sagas.models import OutboxEvent, SagaInstance
from sagas.saga import Saga
from sagas.serialization.fingerprint import fingerprint
from sagas.steps import Step

KEYS = uuid.UUID("6f1d3c0e-54a7-4b0b-9d53-0c2a8e7b41f9")  # the namespace of keyed events' ids


@dataclass(frozen=True)
class Event:
    id: uuid.UUID
    name: str
    payload: Any
    correlation: str


class EventContext(Context[Any]):
    """A subscriber's `ctx`."""

    @cached_property
    def event(self) -> Event:
        body = self.input
        return Event(uuid.UUID(body["id"]), body["name"], body["payload"], body["correlation"])

    def publish(self, name: str, payload: object = None, *, correlation: object = None) -> None:
        """Publish an event if and when this attempt succeeds. It carries on the correlation."""
        correlation = self.event.correlation if correlation is None else correlation
        self._attempt.publish(name, payload, correlation, self._path)

    @property
    def _path(self) -> list[str]:
        return [*self.input["path"], self.event.name]


_handling: ContextVar[EventContext | None] = ContextVar("handling", default=None)


def _as_cause(function: Callable[[EventContext], object]) -> Callable[[EventContext], object]:
    """A subscriber is also the cause of what it publishes without `ctx`, or a cycle through that would never stop."""

    @wraps(function)
    def handle(ctx: EventContext) -> object:
        before = _handling.set(ctx)
        try:
            return function(ctx)
        finally:
            _handling.reset(before)

    return handle


Handler = TypeVar("Handler", bound=Callable[[EventContext], object])


def publish(name: str, payload: object, *, correlation: object, using: str = ENGINE, key: object = None) -> uuid.UUID:
    """Write an event to the outbox of database `using`, in the caller's transaction, and return its id.

    The same name and `key` publish once; with another payload or correlation they raise `KeyConflict`.
    """
    event = outbox.event(name, values.dump(payload, "payload"), correlation)
    if ctx := _handling.get():
        event.cause, event.path = ctx.saga_id, ctx._path
    if key is not None:
        event.id = uuid.uuid5(KEYS, values.dump([event.type, values.name(key, "An event's key")], "key"))
    try:
        db.atomically(using, lambda: outbox.write(using, [event]))
    except IntegrityError:
        twin = OutboxEvent.objects.using(using).get(id=event.id)
        if twin.aggregateid != event.aggregateid or fingerprint(twin.exact_payload) != fingerprint(event.payload):
            raise KeyConflict(f'Event "{name}" was published under the key "{key}" with other content.') from None
    return event.id


def subscribe(
    *names: str,
    name: str,
    atomic: bool | str = False,
    retry: Retry | None = None,
    timeout: Duration = 60,
    queue: str | None = None,
    on_reject: str | None = None,
) -> Callable[[Handler], Handler]:
    """Run the function once for each of these events, as a one-step saga of type `name` with a step's promises.

    If it fails for good it is FAILED. If it rejects, and no attempt's outcome is unknown, it is COMPENSATED
    and publishes `on_reject` with the event's payload and the `reason`.
    """
    if not names or not all(isinstance(each, str) for each in names):
        raise DefinitionError(f'Subscriber "{name}" needs the names of its events: @subscribe("OrderPlaced", ...).')

    def register(function: Handler) -> Handler:
        action: Any = function
        step = Step(action, name=name, atomic=atomic, retry=retry, timeout=timeout, queue=queue, pivot=True)
        Subscriber(step, names, on_reject)
        return function

    return register


class Subscriber(Saga[Any]):
    context = EventContext

    def __init__(self, step: Step[Any], names: tuple[str, ...], on_reject: str | None) -> None:
        self.listens_to = frozenset(values.name(name, "An event's name") for name in names)
        self.on_reject = on_reject and values.name(on_reject, "An event's name")
        super().__init__(step.name, step)

    def _compile(self, first: int) -> list[Code]:
        (only,) = super()._compile(first)
        nodes = [replace(only, node=replace(only.node, insist=True), action=_as_cause(only.action))]
        if self.on_reject:
            end = compiler.on_end(self._publish_rejection)
            nodes.append(replace(end, node=replace(end.node, undone_only=True)))
        return nodes

    def _publish_rejection(self, instance: SagaInstance) -> None:
        if self.on_reject and instance.decode()[1].rejected:
            body = instance.input
            known = body["payload"] if isinstance(body["payload"], dict) else {"payload": body["payload"]}
            payload, path = values.wrap({**known, "reason": instance.reason}), [*body["path"], body["name"]]
            outbox.write(ENGINE, [outbox.event(self.on_reject, payload, body["correlation"], instance.id, path)])


@dataclass
class Delivery:
    """One subscriber's run for one event, and the events that it published."""

    subscriber: str
    instance: SagaInstance
    events: list["Occurrence"] = field(default_factory=list)


@dataclass
class Occurrence:
    id: uuid.UUID
    name: str
    payload: Any
    created_at: datetime
    relayed: bool
    deliveries: list[Delivery] = field(default_factory=list)


def trace(correlation: object) -> list[Occurrence]:
    """The flow as trees of cause and effect, oldest first. It takes one query for each database, and one more."""
    wanted = values.name(correlation, "A correlation")
    rows = {
        row.id: row  # aliases may share a database
        for alias in outbox.databases()
        for row in OutboxEvent.objects.using(alias).filter(aggregateid=wanted)
    }
    deliveries: dict[str | None, list[Delivery]] = defaultdict(list)
    by_saga: dict[uuid.UUID | None, Delivery] = {}
    for instance in outbox.deliveries(rows).order_by("type"):
        by_saga[instance.id] = Delivery(instance.type, instance)
        deliveries[instance.key].append(by_saga[instance.id])
    roots: list[Occurrence] = []
    for row in sorted(rows.values(), key=lambda row: (row.created_at, row.id)):
        occurrence = Occurrence(
            row.id, row.type, row.exact_payload, row.created_at, row.relayed, deliveries[str(row.id)]
        )
        (by_saga[row.cause].events if row.cause in by_saga else roots).append(occurrence)
    return roots
