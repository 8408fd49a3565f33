"""Where one saga stands. Its size follows the work in hand, not the length of the plan."""

from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from enum import StrEnum
from operator import attrgetter
from typing import NamedTuple

from pydantic import TypeAdapter


class State(StrEnum):
    """The `state` column holds one of these, or the last `reaches=` milestone."""

    STARTED = "STARTED"
    COMPLETED = "COMPLETED"
    COMPENSATING = "COMPENSATING"
    COMPENSATED = "COMPENSATED"
    FAILED = "FAILED"


STARTED, COMPENSATING, FAILED = State.STARTED.value, State.COMPENSATING.value, State.FAILED.value
ENDED = (State.COMPLETED.value, State.COMPENSATED.value)
CHILDREN = ":children"


class Phase(StrEnum):
    QUEUED = "queued"  # a message is owed or on its way; `due` is when it was sent
    RUNNING = "running"  # claimed; `due` is the attempt's timeout
    BACKOFF = "backoff"  # `due` is the next attempt
    WAITING = "waiting"  # for a signal, a timer, children or locks; `due` is when the wait ends, if it does
    STUCK = "stuck"  # for a person


@dataclass(slots=True)
class Call:
    """One node's action or compensation, from when it is due until it is settled."""

    phase: Phase = Phase.QUEUED
    undo: bool = False
    due: float | None = None
    queue: str = ""
    resends: int = 0
    epoch: int = 0  # part of the idempotency key
    attempt: int = 0
    failures: int = 0  # since the budget was last renewed

    # Recorded by the claim, so that an attempt is judged by the code that ran it.
    token: str = ""
    message: str = ""
    task: str = ""
    began: float = 0
    mode: str = ""
    budget: int = 0

    unknown: int = 0  # attempts that may have had an effect
    loose: str = ""  # what to close before the call counts as failed: a database's barrier, or CHILDREN
    closing: bool = False
    reason: str = ""
    rejected: bool = False

    woken: bool = False  # what it waits for changed while it was looking
    blocked: bool = False  # it waits for a child that needs a person
    resumed: bool = False


class Ghost(NamedTuple):
    """A plain attempt that was given up, and may yet report."""

    at: int
    undo: bool
    epoch: int
    attempt: int


@dataclass(slots=True)
class Progress:
    calls: dict[int, Call] = field(default_factory=dict)  # by node
    ahead: dict[int, int] = field(default_factory=dict)  # nodes not begun, with how many predecessors have passed
    done: list[tuple[int, int]] = field(default_factory=list)  # succeeded nodes in order, as runs (first, last)
    owed: list[tuple[int, int]] = field(default_factory=list)  # (node, epoch) to compensate before those
    ghosts: dict[str, Ghost] = field(default_factory=dict)  # by token
    heard: dict[int, str | None] = field(default_factory=dict)  # a wait's early payload, or None once it is over
    epochs: dict[int, int] = field(default_factory=dict)  # actions that an operator gave a new key
    serial: int = 0

    deadline: float | None = None
    milestone: str = ""
    committed: bool = False  # the pivot has been claimed
    cause: str = ""  # why the saga is being undone
    cause_error: str = ""
    error: str = ""
    rejected: bool = False  # the cause is a step's refusal
    recalled: bool = False  # the cause is the parent
    outcome: str = ""  # set once only `on_end` is left

    locks: list[str] = field(default_factory=list)
    watched: bool = False  # a parent waits for it
    news: int = 0  # not 0 while the parent or the next in line for a lock has yet to be told
    origin: str = ""  # the ended saga whose late effect this one undoes
    trace: dict[str, str] = field(default_factory=dict)

    def dump(self) -> str:
        return _ADAPTER.serializer.to_json(self, exclude_defaults=True).decode()

    @staticmethod
    def load(text: str) -> "Progress":
        progress: Progress = _ADAPTER.validator.validate_json(text)
        return progress

    def copy(self) -> "Progress":
        """It shares only `locks` and `trace`, which never change."""
        new = Progress(*_PROGRESS_PARTS(self))
        new.calls = {at: Call(*_CALL_PARTS(call)) for at, call in self.calls.items()}
        new.ahead, new.done, new.owed = self.ahead.copy(), self.done.copy(), self.owed.copy()
        new.ghosts, new.heard, new.epochs = self.ghosts.copy(), self.heard.copy(), self.epochs.copy()
        return new

    @property
    def ended(self) -> bool:
        return bool(self.outcome) and not self.calls

    @property
    def state(self) -> str:
        if self.ended:
            return self.outcome
        for call in self.calls.values():
            if call.phase is Phase.STUCK or call.blocked:
                return FAILED
        return COMPENSATING if self.cause else self.milestone or STARTED

    @property
    def reason(self) -> str:
        return self.cause or next((c.reason for c in self.calls.values() if c.phase is Phase.STUCK or c.blocked), "")

    @property
    def last_error(self) -> str:
        if self.cause_error and self.error != self.cause_error:
            return f"{self.error}\nFirst cause: {self.cause_error}"
        return self.error

    @property
    def can_turn_back(self) -> bool:
        return not (self.cause or self.committed or self.outcome)

    @property
    def is_running(self) -> bool:
        return Phase.RUNNING in [call.phase for call in self.calls.values()]

    def running(self, token: str) -> tuple[int, Call] | None:
        """The call that this attempt owns, unless it was given up."""
        for at, call in self.calls.items():
            if call.phase is Phase.RUNNING and call.token == token:
                return at, call
        return None

    def push_done(self, at: int) -> None:
        if self.done and self.done[-1][1] == at - 1:
            self.done[-1] = (self.done[-1][0], at)
        else:
            self.done.append((at, at))

    def pop_done(self) -> int:
        first, last = self.done.pop()
        if first < last:
            self.done.append((first, last - 1))
        return last

    def to_undo(self) -> Iterator[int]:
        """The nodes whose compensation has not begun, in the order that it will."""
        yield from (at for at, _ in reversed(self.owed))
        for first, last in reversed(self.done):
            yield from range(last, first - 1, -1)

    def next_serial(self) -> int:
        self.serial += 1
        return self.serial


_ADAPTER = TypeAdapter(Progress)
_PROGRESS_PARTS, _CALL_PARTS = (attrgetter(*(each.name for each in fields(kind))) for kind in (Progress, Call))
