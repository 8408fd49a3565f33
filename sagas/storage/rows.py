"""A saga's row in memory, and the columns that follow from a decision."""

from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple
from uuid import UUID

from sagas import formats
from sagas.core.history import Entry
from sagas.core.phases import IN_A_QUEUE
from sagas.core.plan import Plan
from sagas.core.progress import Progress

SWEEP_FOLLOW_UP = 2.0  # seconds until the sweep does what the process that wrote the row should have done at once
ENTRY_COLUMNS = tuple(each.name for each in fields(Entry))


class InputText(NamedTuple):
    text: str
    is_exact: bool  # false for a row that has only `context`


@dataclass(slots=True)
class SagaRow:
    """As it was read or written at `version`. A write makes a new one, since it may yet be rolled back."""

    id: UUID
    type: str
    plan: Plan
    progress: Progress
    key: str | None = None
    parent_id: UUID | None = None
    parent_step: str = ""
    position: int | None = None  # among the children of its parent's step

    version: int = 0
    format_version: int = formats.CURRENT
    state: str = ""
    due_at: float | None = None

    input: InputText | None = None  # None until it has been read
    results: dict[str, str] = field(default_factory=dict)  # those that this process wrote, as JSON

    @property
    def acts_for(self) -> UUID:
        """The saga whose results and action keys this one's steps see. It is another only for a late effect."""
        return UUID(self.progress.late_effect_of) if self.progress.late_effect_of else self.id


class RowUpdate(NamedTuple):
    """One saga's part in a write. It takes effect only if the row is still at `version`."""

    id: UUID
    version: int
    now: float
    columns: dict[str, Any]  # from `derived_columns`
    ended: bool
    plan_text: str | None  # None unless the plan has been converted to today's format
    entries: list[Entry]


def derived_columns(progress: Progress, now: float) -> dict[str, Any]:
    """The progress, and the columns that follow from it: for people to query, and for the sweep."""
    timers, queued = [], []
    for call in progress.calls:
        if call.due is not None and call.phase in IN_A_QUEUE:
            queued.append((call.due, call.queue))
        elif call.due is not None:
            timers.append(call.due)
    if progress.deadline is not None and progress.can_be_undone:
        timers.append(progress.deadline)
    queued_at, queue = min(queued, default=(None, ""))
    waits_in_several_queues = any(other != queue for _, other in queued)  # and the row can name only one
    if progress.pending_notification or waits_in_several_queues:
        timers.append(now + SWEEP_FOLLOW_UP)
    return {
        "format_version": formats.CURRENT,
        "progress": formats.dump_progress(progress),
        "state": progress.state,
        "reason": progress.reason,
        "last_error": progress.error_with_first_cause,
        "is_running": progress.is_running,
        "due_at": min(timers, default=None),
        "queue": queue,
        "queued_at": queued_at,
    }


DERIVED_COLUMNS = tuple(derived_columns(Progress(calls=[]), now=0).keys())
