"""A call: one node's action or compensation, from when it is due until it is settled."""

from dataclasses import dataclass
from typing import NamedTuple

from sagas.core import phases
from sagas.core.phases import Move, Phase


class CallId(NamedTuple):
    node: int  # its index in the plan
    turn: int = 0  # which time round a loop; no construct loops yet, so it is always 0

    def with_node(self, node: int) -> "CallId":
        """Another node, in the same turn."""
        return CallId(node, self.turn)


@dataclass(frozen=True, slots=True)
class Claim:
    """Who took a call for its latest attempt.

    The database and the retry limit are copied here at the claim, so a deploy cannot change how the attempt is judged.
    """

    token: str = ""  # only a report that carries it counts
    worker: str = ""
    message_id: str = ""  # of the message that the worker's process was given, which is all that a crash report names
    task_id: str = ""  # differs from `message_id` for a link that was handed off
    database: str = ""
    max_attempts: int = 0


@dataclass(slots=True)
class Call:
    id: CallId
    undo: bool = False  # it is the compensation
    phase: Phase = Phase.NEW
    due: float | None = None  # when it was sent, times out or may go on: each `Phase` says which
    began: float = 0  # when the latest attempt or wait began
    queue: str = ""
    resends: int = 0
    claim: Claim = Claim()

    key_version: int = 0  # part of the idempotency key
    attempt: int = 0  # the number of the latest
    failures: int = 0  # since it began, or was last resumed
    reason: str = ""  # of the latest failure
    rejected: bool = False  # that failure was a `Reject`

    # What its attempts may have left behind.
    unknown_attempts: int = 0  # that failed, but may have had an effect; starting children counts as one
    open_barrier: str = ""  # a database in which one may have committed, or may yet
    open_children: bool = False

    woken: bool = False  # what it waits for changed during this attempt, so it must look again
    resumed: bool = False  # by a person, since it last waited

    def move(self, move: Move) -> None:
        """The only way to change the phase."""
        self.phase = phases.after(self.phase, move)

    @property
    def pending_cleanup(self) -> bool:
        return bool(self.open_barrier) or self.open_children


class AbandonedAttempt(NamedTuple):
    """A plain attempt that was given up, and may yet report."""

    call_id: CallId
    undo: bool
    key_version: int
    attempt: int
