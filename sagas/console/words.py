"""A saga's steps, standing and errors in an operator's words."""

import re
from collections.abc import Iterable

from sagas.core.plan import ENGINE, LOCK, Kind, Node, Plan
from sagas.core.state import Call, Phase
from sagas.engine import runtime
from sagas.steps import Child, Remote

BLANK = "…"
_VARYING = re.compile(r"(?<![0-9a-f-])[0-9a-f-]{36}|\b(?!\d{3}\b)[^\W\d]*\d\w*")  # three digits: a status code, kept
_UNITS = ((86_400, "d"), (3_600, "h"), (60, "min"), (1, "s"))
_AWAITED = {
    Kind.WAIT: "is waiting for its signal",
    Kind.SLEEP: "is sleeping",
    Kind.CHILD: "is waiting for its children",
    Kind.LOCK: "is waiting for its turn",
}


def span(seconds: float) -> str:
    """A length of time, to the precision that a person needs."""
    for size, unit in _UNITS:
        if seconds >= size:
            return f"{round(seconds / size, 1 if seconds < 10 * size else 0):g} {unit}"
    return f"{max(seconds, 0) * 1000:.0f} ms"


def when(moment: float) -> str:
    ahead = moment - runtime.current.now()
    return "just now" if abs(ahead) < 1 else f"in {span(ahead)}" if ahead > 0 else f"{span(-ahead)} ago"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def series(names: Iterable[str], most: int = 8) -> str:
    listed = list(names)
    return ", ".join(listed[:most]) + (f" and {len(listed) - most:,} more" if len(listed) > most else "")


def pattern(error: str) -> str:
    """An error's first line without its ids and amounts, so that errors with one cause look alike."""
    return _VARYING.sub(BLANK, error.partition("\n")[0][:200])


def blame(last_error: str) -> tuple[str, str]:
    """The call, if one is named, and its error. The engine writes "call: error", and a first cause on a later line."""
    step, named, error = last_error.partition("\n")[0].partition(": ")
    return (step, error) if named else ("", step)


def likeness(step: str, error: str) -> str:
    """What the last errors of one group have in common, and no others have."""
    return f"{step}: {pattern(error)}" if step else pattern(error) or BLANK


def printable(text: str) -> str:
    """One line, in which users' text can neither forge another nor steer a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def label(step: str, undo: bool = False) -> str:
    name = "lock" if step == LOCK else step.replace(":when", " (condition)")
    return f"undo {name}" if undo else name


def standing(node: Node, call: Call) -> str:
    """What a call is doing now, to follow its label."""
    due = "" if call.due is None else when(call.due)
    if call.blocked:
        return "is waiting for a child that needs a person"
    if call.phase is Phase.STUCK:
        doubt = ", and may have happened" if call.unknown or call.loose else ""
        return f"is stuck after {counted(call.attempt, 'attempt')}{doubt}" if call.attempt else "is stuck"
    if call.phase is Phase.RUNNING:
        return f"is running attempt {call.attempt}, with a timeout {due}"
    if call.phase is Phase.BACKOFF:
        return f"has failed {call.failures} of {counted(call.budget, 'attempt')}; the next is due {due}"
    if call.phase is Phase.WAITING:
        return _AWAITED[node.kind] + (due and f"; the wait ends {due}")
    again = f", and was sent {call.resends + 1} times" if call.resends else ""
    return f"is waiting for a worker of {queue(call.queue)}{again}"


def queue(name: str) -> str:
    return f'queue "{name}"' if name else "the default queue"


def traits(plan: Plan, at: int) -> list[str]:
    """What kind of node this is, in a few words."""
    node, function = plan.nodes[at], plan.functions.get((at, False))
    mode, timeout = node.action.mode, node.action.timeout
    if node.kind is Kind.WAIT:
        kind = "waits for a signal" + (f", up to {span(timeout)}" if timeout else "")
    elif node.kind is Kind.SLEEP:
        kind = f"sleeps {span(timeout or 0)}"
    elif isinstance(function, Child):
        kind = f"child {function.saga.name}{', one for each item' if function.each else ''}"
    elif isinstance(function, Remote):
        kind = f"remote {function.task}"
    elif node.kind is Kind.STEP:
        kind = "atomic" if mode == ENGINE else f"atomic in {mode}" if mode else "plain"
    else:
        kind = ""
    return list(filter(None, (kind, "pivot" * node.pivot, "optional" * node.optional)))


def undo_name(plan: Plan, at: int) -> str:
    function = plan.functions.get((at, True))
    if isinstance(function, Child):
        return "undo the children"
    return function.task if isinstance(function, Remote) else getattr(function, "__name__", "undo")
