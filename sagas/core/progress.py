"""Where one saga stands. Its size follows the open calls, not the length of the plan."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Annotated, NamedTuple

from pydantic import AfterValidator, ConfigDict, GetPydanticSchema, PlainSerializer, with_config

from sagas.core.calls import AbandonedAttempt, Call, CallId
from sagas.core.phases import NEEDS_A_PERSON, ON_A_WORKER


class State(StrEnum):
    """The `state` column holds one of these, or the last `reaches=` milestone."""

    STARTED = "STARTED"
    COMPLETED = "COMPLETED"
    COMPENSATING = "COMPENSATING"
    COMPENSATED = "COMPENSATED"
    FAILED = "FAILED"


ENDED = (State.COMPLETED.value, State.COMPENSATED.value)

# A dict that is stored as a list of pairs, since a key in JSON can only be text.
_AS_PAIRS = GetPydanticSchema(lambda _, schema_of: schema_of(list[tuple[CallId, int]]))
IntByCallId = Annotated[dict[CallId, int], _AS_PAIRS, AfterValidator(dict), PlainSerializer(lambda d: [*d.items()])]


class NodeRange(NamedTuple):
    """Neighbouring nodes that succeeded one after another, so that a long plan takes no more room than a short one."""

    first: int
    last: int
    turn: int = 0


class PendingCompensation(NamedTuple):
    call_id: CallId
    key_version: int = 0  # a compensation that runs a second time has a new key


@with_config(ConfigDict(extra="forbid"))
@dataclass(slots=True)
class Progress:
    # The open calls. With no default it is always written: format 1 expects a dict, so old code fails, not misreads.
    calls: list[Call]

    join_counts: IntByCallId = field(default_factory=dict)  # calls not begun, with how many predecessors have passed
    succeeded: list[NodeRange] = field(default_factory=list)  # and not yet compensated, in order
    pending_compensations: list[PendingCompensation] = field(default_factory=list)  # of unknown and late effects
    abandoned_attempts: dict[str, AbandonedAttempt] = field(default_factory=dict)  # by token
    early_signals: dict[int, str] = field(default_factory=dict)  # payloads by node, for waits that have not begun
    finished_waits: list[int] = field(default_factory=list)
    key_versions: IntByCallId = field(default_factory=dict)  # of the actions that an operator gave a new key
    last_number: int = 0  # the last one given out, for key versions and notifications' numbers

    deadline: float | None = None
    milestone: str = ""
    past_pivot: bool = False  # from the pivot's first claim on
    latest_error: str = ""
    undo_reason: str = ""  # why the saga is being undone
    error_that_began_undo: str = ""
    rejected: bool = False  # it is being undone because of a `Reject`
    undone_by_parent: bool = False
    outcome: str = ""  # set once only `on_end` is left

    locks: list[str] = field(default_factory=list)
    parent_waits: bool = False
    pending_notification: int = 0  # a number, while the parent or the next saga in line for a lock has to be woken
    late_effect_of: str = ""  # the id of the ended saga whose late effect this one undoes
    trace: dict[str, str] = field(default_factory=dict)

    def copy(self) -> "Progress":
        """It shares only `locks` and `trace`, which never change."""
        return replace(
            self,
            calls=[replace(call) for call in self.calls],
            join_counts=self.join_counts.copy(),
            succeeded=self.succeeded.copy(),
            pending_compensations=self.pending_compensations.copy(),
            abandoned_attempts=self.abandoned_attempts.copy(),
            early_signals=self.early_signals.copy(),
            finished_waits=self.finished_waits.copy(),
            key_versions=self.key_versions.copy(),
        )

    @property
    def is_compensating(self) -> bool:
        """Whether the saga is being undone, or has been."""
        return bool(self.undo_reason)

    @property
    def ended(self) -> bool:
        return bool(self.outcome) and not self.calls

    @property
    def state(self) -> str:
        if self.ended:
            return self.outcome
        if self._call_that_needs_a_person():
            return State.FAILED.value
        return State.COMPENSATING.value if self.is_compensating else self.milestone or State.STARTED.value

    @property
    def reason(self) -> str:
        call = self._call_that_needs_a_person()
        return self.undo_reason or (call.reason if call else "")

    def _call_that_needs_a_person(self) -> Call | None:
        return next((call for call in self.calls if call.phase in NEEDS_A_PERSON), None)

    @property
    def error_with_first_cause(self) -> str:
        if self.error_that_began_undo and self.latest_error != self.error_that_began_undo:
            return f"{self.latest_error}\nFirst cause: {self.error_that_began_undo}"
        return self.latest_error

    @property
    def can_be_undone(self) -> bool:
        return not (self.is_compensating or self.past_pivot or self.outcome)

    @property
    def is_running(self) -> bool:
        return any(call.phase in ON_A_WORKER for call in self.calls)

    def call(self, call_id: CallId) -> Call | None:
        return next((call for call in self.calls if call.id == call_id), None)

    def call_at(self, node: int) -> Call | None:
        """A node has one open call at most, so messages and people need not say which turn they mean."""
        return next((call for call in self.calls if call.id.node == node), None)

    def claimed_with(self, token: str) -> Call | None:
        """The call that this attempt owns, unless it was given up."""
        return next((call for call in self.calls if call.phase in ON_A_WORKER and call.claim.token == token), None)

    def push_succeeded(self, call_id: CallId) -> None:
        latest = self.succeeded[-1] if self.succeeded else None
        if latest and call_id == CallId(latest.last + 1, latest.turn):
            self.succeeded[-1] = NodeRange(latest.first, call_id.node, latest.turn)
        else:
            self.succeeded.append(NodeRange(call_id.node, call_id.node, call_id.turn))

    def pop_succeeded(self) -> CallId:
        first, last, turn = self.succeeded.pop()
        if first < last:
            self.succeeded.append(NodeRange(first, last - 1, turn))
        return CallId(last, turn)

    def to_undo(self) -> Iterator[CallId]:
        """The calls whose compensation has not begun, in the order that it will."""
        yield from (pending.call_id for pending in reversed(self.pending_compensations))
        for first, last, turn in reversed(self.succeeded):
            yield from (CallId(node, turn) for node in range(last, first - 1, -1))

    def next_number(self) -> int:
        self.last_number += 1
        return self.last_number
