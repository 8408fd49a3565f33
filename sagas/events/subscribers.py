"""A subscriber is a one-step saga, whose input is the event."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cached_property, wraps
from typing import Any, TypeVar
from uuid import UUID

from django.db import DEFAULT_DB_ALIAS

from sagas.core.durations import Duration
from sagas.core.plan import NodeCode
from sagas.core.retry import Retry
from sagas.definition import compiler
from sagas.definition.context import Context
from sagas.definition.steps import Step
from sagas.errors import DefinitionError
from sagas.execution import outbox
from sagas.models import SagaInstance
from sagas.saga import Saga
from sagas.serialization import values
from sagas.serialization.text import identifier


@dataclass(frozen=True)
class Event:
    id: UUID
    name: str
    payload: Any
    correlation: str


class EventContext(Context[Any]):
    """A subscriber's `ctx`."""

    @cached_property
    def event(self) -> Event:
        envelope = self.input
        return Event(UUID(envelope["id"]), envelope["name"], envelope["payload"], envelope["correlation"])

    @property
    def path(self) -> list[str]:
        """The names of the events that led here, ending with this one."""
        return [*self.input["path"], self.event.name]

    def publish(self, name: str, payload: object = None, *, correlation: object = None) -> None:
        """Publish an event if and when this attempt succeeds. It carries on the correlation."""
        self._attempt.publish(name, payload, self.event.correlation if correlation is None else correlation, self.path)


Function = TypeVar("Function", bound=Callable[[EventContext], object])

# A subscriber is also the cause of what it publishes without `ctx`, or a cycle through that would never stop.
running_subscriber: ContextVar[EventContext | None] = ContextVar("sagas.running_subscriber", default=None)


def subscribe(
    *names: str,
    name: str,
    atomic: bool | str = False,
    retry: Retry | None = None,
    timeout: Duration = 60,
    queue: str | None = None,
    on_reject: str | None = None,
) -> Callable[[Function], Function]:
    """Run the function once for each of these events, as a one-step saga of type `name` with a step's promises.

    If it fails for good it is FAILED. If it rejects, and no attempt's outcome is unknown, it is COMPENSATED
    and publishes `on_reject` with the event's payload and the `reason`.
    """
    if not names or not all(isinstance(each, str) for each in names):
        raise DefinitionError(f'Subscriber "{name}" needs the names of its events: @subscribe("OrderPlaced", ...).')

    def register(function: Function) -> Function:
        action: Any = function
        step = Step(action, name=name, atomic=atomic, retry=retry, timeout=timeout, queue=queue, pivot=True)
        Subscriber(step, names, on_reject)
        return function

    return register


class Subscriber(Saga[Any]):
    context_class = EventContext

    def __init__(self, step: Step[Any], event_names: tuple[str, ...], on_reject: str | None) -> None:
        self.listens_to = frozenset(identifier(name, "An event's name") for name in event_names)
        self.on_reject = on_reject and identifier(on_reject, "An event's name")
        super().__init__(step.name, step)

    def _compile(self, first: int) -> list[NodeCode]:
        (step,) = super()._compile(first)
        compiled = [
            replace(step, node=replace(step.node, is_subscriber=True), action=_with_current_subscriber(step.action))
        ]
        if self.on_reject:
            on_end = compiler.on_end(self._publish_rejection)
            compiled.append(replace(on_end, node=replace(on_end.node, only_if_compensated=True)))
        return compiled

    def _publish_rejection(self, instance: SagaInstance) -> None:
        _, progress = instance.decode()
        if not (self.on_reject and progress.rejected):
            return
        envelope = instance.input
        fields = envelope["payload"] if isinstance(envelope["payload"], dict) else {"payload": envelope["payload"]}
        payload, path = (
            values.dump_unchecked({**fields, "reason": instance.reason}),
            [*envelope["path"], envelope["name"]],
        )
        event = outbox.new_event(self.on_reject, payload, envelope["correlation"], instance.id, path)
        outbox.write(DEFAULT_DB_ALIAS, [event])


def _with_current_subscriber(function: Callable[[EventContext], object]) -> Callable[[EventContext], object]:
    @wraps(function)
    def run(ctx: EventContext) -> object:
        before = running_subscriber.set(ctx)
        try:
            return function(ctx)
        finally:
            running_subscriber.reset(before)

    return run
