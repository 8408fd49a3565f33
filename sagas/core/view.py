"""Each step's state in a word, for people."""

from collections.abc import Iterable
from dataclasses import dataclass

from sagas.core.happenings import Event
from sagas.core.plan import Kind, Node, Plan
from sagas.core.state import Call, Phase, Progress

FAILURES = (Event.REJECTED, Event.FAILED, Event.TIMED_OUT, Event.CRASHED, Event.INTERRUPTED)


@dataclass(frozen=True)
class StepView:
    """`state` is pending, running, waiting, succeeded, skipped, failed, compensating or compensated."""

    name: str
    state: str
    node: Node
    call: Call | None


def view(plan: Plan, progress: Progress, history: Iterable[tuple[str, str, bool]]) -> list[StepView]:
    """The plan's steps, from the (step, event, compensation) of each history entry in order."""
    states: dict[str, str] = {}
    for step, event, compensation in history:
        if event == Event.SUCCEEDED:
            states[step] = "compensated" if compensation else "succeeded"
        elif event == Event.SKIPPED:
            states.setdefault(step, "skipped")
        elif event in FAILURES and not compensation:
            states[step] = "failed"
    steps = []
    for at, node in enumerate(plan.nodes):
        if node.kind not in (Kind.GATE, Kind.LOCK, Kind.END):
            call = progress.calls.get(at)
            steps.append(StepView(node.name, _live(call) if call else states.get(node.name, "pending"), node, call))
    return steps


def _live(call: Call) -> str:
    if call.phase is Phase.STUCK or call.blocked:
        return "failed"
    if call.undo:
        return "compensating"
    if call.phase is Phase.WAITING:
        return "waiting"
    return "running" if call.attempt else "pending"
