"""What a step is given."""

import uuid
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Generic

from django.utils.functional import cached_property
from typing_extensions import TypeVar

if TYPE_CHECKING:
    from sagas.engine.attempts import Attempt

Input = TypeVar("Input", default=Any)


class Context(Generic[Input]):
    """One attempt's view of its saga. Values are always as read back from the database."""

    def __init__(self, attempt: "Attempt") -> None:
        self._attempt = attempt
        self.saga_id: uuid.UUID = attempt.row.origin  # a late effect is undone in the name of the saga that made it
        self.step: str = attempt.node.name
        self.attempt: int = attempt.call.attempt

    @cached_property
    def input(self) -> Input:
        value: Input = self._attempt.row.load_input()
        return value

    @cached_property
    def results(self) -> Mapping[str, Any]:
        """The results so far, by step name. A skipped step's is None."""
        return self._attempt.results()

    @cached_property
    def idempotency_key(self) -> str:
        """A UUID that is the same on every attempt, and different for each saga, step and direction."""
        call = self._attempt.call
        return key_for(self._attempt.row.id, self.step, call.undo, call.epoch)

    @cached_property
    def action_key(self) -> str:
        """The `idempotency_key` of this step's action: what a compensation should undo, and bar."""
        row = self._attempt.row
        return key_for(row.origin, self.step, False, row.progress.epochs.get(self._attempt.at, 0))

    @cached_property
    def result(self) -> Any:
        """In a compensation, what the action returned: None if its outcome is unknown."""
        return self._attempt.results().to_undo(self.step)

    def heartbeat(self) -> None:
        """Raise `Abandoned` if this attempt was given up. Otherwise, in a plain step, restart its timeout."""
        self._attempt.heartbeat()

    def publish(self, name: str, payload: object = None, *, correlation: object = None) -> None:
        """Publish an event if and when this attempt succeeds, in the same transaction as that success.

        The correlation defaults to the saga's key, or its id if it has none.
        """
        self._attempt.publish(name, payload, self._attempt.correlation() if correlation is None else correlation, ())


def key_for(saga_id: uuid.UUID, step: str, undo: bool, epoch: int) -> str:
    return str(uuid.uuid5(saga_id, f"{step}:{'undo' if undo else 'do'}:{epoch}"))
