"""What a step is given."""

from collections.abc import Mapping, Sequence
from typing import Any, Generic, Protocol
from uuid import UUID

from django.utils.functional import cached_property
from typing_extensions import TypeVar

Input = TypeVar("Input", default=Any)


class RunningAttempt(Protocol):
    """What a `Context` needs from the engine."""

    saga_id: UUID
    step: str
    number: int

    def load_input(self) -> Any: ...
    def results(self) -> Mapping[str, Any]: ...
    def result_to_undo(self) -> Any: ...
    def idempotency_key(self) -> str: ...
    def action_key(self) -> str: ...
    def heartbeat(self) -> None: ...
    def publish(self, name: str, payload: object, correlation: object, path: Sequence[str] = ()) -> None: ...


class Context(Generic[Input]):
    """One attempt's view of its saga. Values are always as read back from the database."""

    def __init__(self, attempt: RunningAttempt) -> None:
        self._attempt = attempt
        self.saga_id = attempt.saga_id
        self.step = attempt.step
        self.attempt = attempt.number

    @cached_property
    def input(self) -> Input:
        value: Input = self._attempt.load_input()
        return value

    @cached_property
    def results(self) -> Mapping[str, Any]:
        """The results so far, by step name. A skipped step's is None."""
        return self._attempt.results()

    @cached_property
    def idempotency_key(self) -> str:
        """A UUID that is the same on every attempt, and different for each saga, step and direction."""
        return self._attempt.idempotency_key()

    @cached_property
    def action_key(self) -> str:
        """The `idempotency_key` of this step's action: what a compensation should undo, and bar."""
        return self._attempt.action_key()

    @cached_property
    def result(self) -> Any:
        """In a compensation, what the action returned: None if its outcome is unknown."""
        return self._attempt.result_to_undo()

    def heartbeat(self) -> None:
        """Raise `Abandoned` if this attempt was given up. Otherwise, in a plain step, restart its timeout."""
        self._attempt.heartbeat()

    def publish(self, name: str, payload: object = None, *, correlation: object = None) -> None:
        """Publish an event if and when this attempt succeeds, in the same transaction as that success.

        The correlation defaults to the saga's key, or its id if it has none.
        """
        self._attempt.publish(name, payload, correlation)
