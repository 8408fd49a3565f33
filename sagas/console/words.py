"""A saga's standing in an operator's words."""

import re
from collections.abc import Iterable

from sagas.core.plan import LOCK, Kind, Node
from sagas.core.state import Call, Phase
from sagas.engine import runtime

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
