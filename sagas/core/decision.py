"""What `decide` returns."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sagas.core.calls import Call, CallId, Claim
from sagas.core.history import Entry, EntryType
from sagas.core.phases import IN_A_WAIT, ON_A_WORKER
from sagas.core.plan import Node, Plan
from sagas.core.progress import Progress


class LateEffect(NamedTuple):
    """An attempt reported too late for its own saga to undo it, so it needs a saga of its own."""

    call_id: CallId
    key_version: int
    was_repeated: bool = False  # a person had found that it did not happen, so the step ran again under a new key


@dataclass(slots=True)
class Decision:
    """The new progress, and all that must be stored, sent or done with it."""

    plan: Plan
    progress: Progress
    now: float
    entries: list[Entry] = field(default_factory=list)
    to_send: list[Call] = field(default_factory=list)  # each needs a message
    abandoned_claims: list[Claim] = field(default_factory=list)  # attempts whose transactions must be ended
    late_effects: list[LateEffect] = field(default_factory=list)
    refusal: str = ""  # why the first trigger was turned down, if it was

    def node(self, call: Call) -> Node:
        return self.plan.nodes[call.id.node]

    def record(self, event: EntryType, about: Call | CallId | None = None, **columns: Any) -> None:
        """Add to the history. An entry with an error also becomes the saga's latest error."""
        entry = Entry(event, **columns)
        call_id = about.id if isinstance(about, Call) else about
        if call_id:
            entry.step, entry.turn = self.plan.nodes[call_id.node].name, call_id.turn
        if isinstance(about, Call):
            entry.compensation, entry.attempt, entry.mode = about.undo, about.attempt, about.claim.database
            if about.phase in ON_A_WORKER or about.phase in IN_A_WAIT:
                entry.seconds, entry.task_id = max(self.now - about.began, 0), about.claim.task_id
        if entry.error:
            blamed = f"undo {entry.step}" if entry.compensation else entry.step
            self.progress.latest_error = f"{blamed}: {entry.error}" if blamed else entry.error
        self.entries.append(entry)
