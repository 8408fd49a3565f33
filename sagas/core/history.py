"""What a decision adds to a saga's history."""

from dataclasses import dataclass
from enum import StrEnum


class EntryType(StrEnum):
    """The values of the `event` column."""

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
    """Its fields are columns of `saga_history`."""

    event: EntryType
    step: str = ""
    turn: int = 0
    compensation: bool = False
    attempt: int = 0
    mode: str = ""  # an atomic attempt's database
    seconds: float | None = None
    result_json: str | None = None
    error: str = ""
    traceback: str = ""
    task_id: str = ""
    actor: str = ""
    note: str = ""
