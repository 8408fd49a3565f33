"""Everything that can happen to a saga, and the history entries that come of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum


class Event(StrEnum):
    """What a history entry records."""

    SUCCEEDED = "succeeded"
    SKIPPED = "skipped"  # by `when=`, or an optional step that failed: the result is None
    REJECTED = "rejected"
    FAILED = "failed"
    TIMED_OUT = "timed_out"
    CRASHED = "crashed"
    LATE = "late"
    INTERRUPTED = "interrupted"
    STUCK = "stuck"
    SIGNALLED = "signalled"
    DEADLINE = "deadline"
    CANCELLED = "cancelled"
    RETRIED = "retried"
    RESUMED = "resumed"
    RESOLVED = "resolved"


@dataclass(slots=True)
class Entry:
    event: Event
    step: str = ""
    compensation: bool = False
    attempt: int = 0
    mode: str = ""
    seconds: float | None = None
    result_json: str | None = None
    error: str = ""
    traceback: str = ""
    task_id: str = ""
    actor: str = ""
    note: str = ""


@dataclass(slots=True)
class Begin:
    """The saga is new. With `stuck`, it goes straight to a person with that error."""

    stuck: str = ""


@dataclass(slots=True)
class Claim:
    """A worker wants to run a call. With no `at`, it takes one that this same decision queued on `queue`."""

    token: str
    message: str
    task: str
    at: int | None = None
    undo: bool = False
    queue: str = ""


@dataclass(slots=True)
class Succeeded:
    token: str
    result: str


@dataclass(slots=True)
class Failed:
    token: str
    error: str
    traceback: str = ""
    event: Event = Event.FAILED
    reason: str = "error"
    lingers: bool = False  # the attempt may still be at work, and report again


@dataclass(slots=True)
class Pending:
    """The call looked, and must wait to be woken. `blocked` says why a person is needed, if one is."""

    token: str
    blocked: str = ""


@dataclass(slots=True)
class Closed:
    """What the call left loose is closed, and it had not landed."""

    token: str


@dataclass(slots=True)
class Heartbeat:
    token: str


@dataclass(slots=True)
class Crashed:
    """Celery reports that the process which held this message is gone."""

    message: str
    error: str


@dataclass(slots=True)
class Tick:
    """Time has passed. Every message sent to a queue before its time in `drained` has arrived or is lost."""

    drained: Mapping[str, float] = field(default_factory=dict)


@dataclass(slots=True)
class Wake:
    step: str


@dataclass(slots=True)
class Told:
    news: int


@dataclass(slots=True, kw_only=True)
class Request:
    """Something that a person or the application asked for."""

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


Report = Succeeded | Failed | Pending | Closed
Happening = Begin | Claim | Report | Heartbeat | Crashed | Tick | Wake | Told | Request
