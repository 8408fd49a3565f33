"""Everything that can happen to a saga. Each is an argument for `decide`."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from sagas.core.history import EntryType

# From the engine.


@dataclass(slots=True)
class Begin:
    """The saga is new. With an `error`, it goes straight to a person."""

    error: str = ""


@dataclass(slots=True)
class Tick:
    """Time has passed. Messages sent to a queue before `drained_until[queue]` have arrived or are lost."""

    drained_until: Mapping[str, float] = field(default_factory=dict)


@dataclass(slots=True)
class Wake:
    """A child has ended or failed, or a lock is free, so this step should look again."""

    step: str


@dataclass(slots=True)
class Notified:
    """The sagas that waited for this one have been woken, as the `pending_notification` of this number asked."""

    number: int


@dataclass(slots=True)
class Crashed:
    """Celery reports that the process which held this message is gone."""

    message_id: str
    error: str


# From a worker that wants a call, or has one.


@dataclass(frozen=True, slots=True)
class Claimant:
    token: str
    worker: str
    message_id: str
    task_id: str


@dataclass(slots=True)
class ClaimCall:
    """The worker wants the call that its message names."""

    claimant: Claimant
    step: str
    undo: bool


@dataclass(slots=True)
class ClaimNext:
    """The worker wants any call that this same decision has made due on its queue."""

    claimant: Claimant
    queue: str


@dataclass(slots=True)
class Heartbeat:
    token: str


# How an attempt went.


@dataclass(slots=True)
class Succeeded:
    token: str
    result: str = "null"  # JSON


@dataclass(slots=True)
class Failed:
    token: str
    error: str
    traceback: str = ""
    entry_type: EntryType = EntryType.FAILED
    reason: str = "error"
    may_still_run: bool = False  # and so may report again


@dataclass(slots=True)
class NotYet:
    """The call looked at its children or its locks, and must wait to be woken."""

    token: str
    failed_child_error: str = ""  # says which child needs a person, if one does


@dataclass(slots=True)
class CleanedUp:
    """The barrier is closed and no attempt had committed, or the open children have been cancelled."""

    token: str


def timed_out(token: str, *, may_still_run: bool) -> Failed:
    return Failed(token, "The attempt passed its timeout.", "", EntryType.TIMED_OUT, "timed_out", may_still_run)


# From a person or the application.


@dataclass(slots=True, kw_only=True)
class Request:
    actor: str = ""
    note: str = ""


@dataclass(slots=True)
class Cancel(Request):
    reason: str = "cancelled"
    by_parent: bool = False


@dataclass(slots=True)
class Signal(Request):
    name: str
    payload: str = "null"


@dataclass(slots=True)
class RetryNow(Request):
    pass


@dataclass(slots=True)
class Resume(Request):
    pass


@dataclass(slots=True)
class Resolve(Request):
    step: str
    happened: bool
    result: str = "null"


AttemptReport = Succeeded | Failed | NotYet | CleanedUp
Trigger = Begin | Tick | Wake | Notified | Crashed | ClaimCall | ClaimNext | Heartbeat | AttemptReport | Request
