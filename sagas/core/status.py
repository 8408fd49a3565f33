"""Each step's status, derived here alone for the Python API, the admin and the command line."""

from collections.abc import Iterable
from dataclasses import dataclass

from sagas.core import phases
from sagas.core.calls import Call
from sagas.core.history import EntryType
from sagas.core.plan import Node, Plan
from sagas.core.progress import Progress

Status = tuple[str, str]  # a state, and its detail

AFTER_A_FAILURE: dict[str, Status] = {
    EntryType.FAILED: ("failed", "failed"),
    EntryType.TIMED_OUT: ("failed", "failed"),
    EntryType.CRASHED: ("failed", "failed"),
    EntryType.REJECTED: ("failed", "rejected"),
    EntryType.INTERRUPTED: ("failed", "interrupted"),
}
DETAILS = (
    (phases.NEEDS_A_PERSON, "stuck"),
    (phases.IN_A_QUEUE, "queued"),
    (phases.ON_A_WORKER, "running"),
    (phases.BETWEEN_ATTEMPTS, "retrying"),
    (phases.IN_A_WAIT, "waiting"),
)


@dataclass(frozen=True)
class StepStatus:
    """`state` is pending, running, waiting, succeeded, skipped, failed, compensating or compensated.

    `detail` says the same more finely, for people: "retrying", "undo stuck", "rejected", "not run".
    """

    name: str
    state: str
    detail: str
    index: int
    node: Node
    call: Call | None  # the open one: the step's own, or its condition's


def step_statuses(plan: Plan, progress: Progress, history: Iterable[tuple[str, str, bool]]) -> list[StepStatus]:
    """One for each node but the conditions, from the (step, event, compensation) of each history entry in order."""
    recorded = _from_history(history)
    calls = {call.id.node: call for call in progress.calls}
    statuses = []
    for index, node in enumerate(plan.nodes):
        if node.rules.guards_next:
            continue
        if call := calls.get(index) or (calls.get(index - 1) if plan.has_condition(index) else None):
            status = _from_call(call)
        else:
            will_never_run = progress.ended or (progress.undo_reason and not node.rules.ends_saga)
            status = recorded.get(node.name, ("pending", "not run" if will_never_run else "pending"))
        statuses.append(StepStatus(node.name, *status, index, node, call))
    return statuses


def _from_history(history: Iterable[tuple[str, str, bool]]) -> dict[str, Status]:
    statuses: dict[str, Status] = {}
    for step, event, compensation in history:
        if event == EntryType.SUCCEEDED:
            statuses[step] = ("compensated", "compensated") if compensation else ("succeeded", "succeeded")
        elif event == EntryType.SKIPPED:
            statuses.setdefault(step, ("skipped", "skipped"))  # an optional step that failed stays failed
        elif event in AFTER_A_FAILURE and not compensation:
            statuses[step] = AFTER_A_FAILURE[event]
    return statuses


def _from_call(call: Call) -> Status:
    detail = next(word for group, word in DETAILS if call.phase in group)
    if detail == "stuck":
        state = "failed"
    elif call.undo:
        state = "compensating"
    elif detail == "waiting":
        state = "waiting"
    else:
        state = "running" if call.attempt else "pending"
    return state, f"undo {detail}" if call.undo else detail
