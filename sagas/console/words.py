"""A saga's steps, activity and errors in an operator's words."""

import re
from collections.abc import Iterable

from sagas.core import phases
from sagas.core.calls import Call
from sagas.core.durations import in_words
from sagas.core.phases import Phase
from sagas.core.plan import CONDITION_SUFFIX, LOCK, Node, Plan
from sagas.execution import runtime
from sagas.execution.handlers import handler_for

WILDCARD = "…"
_UUID = r"(?<![0-9a-f-])[0-9a-f-]{36}"
_WORD_WITH_A_DIGIT = r"\b(?!\d{3}\b)[^\W\d]*\d\w*"  # but not three digits alone, which may be a status code
_VARYING = re.compile(f"{_UUID}|{_WORD_WITH_A_DIGIT}")


def when(moment: float) -> str:
    ahead = moment - runtime.current.now()
    return "just now" if abs(ahead) < 1 else f"in {in_words(ahead)}" if ahead > 0 else f"{in_words(-ahead)} ago"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def comma_list(names: Iterable[str], most: int = 8) -> str:
    listed = list(names)
    return ", ".join(listed[:most]) + (f" and {len(listed) - most:,} more" if len(listed) > most else "")


def normalise_error(error: str) -> str:
    """An error's first line without its ids and amounts, so that errors with one cause look alike."""
    return _VARYING.sub(WILDCARD, error.partition("\n")[0][:200])


def split_error(last_error: str) -> tuple[str, str]:
    """The call, if one is named, and its error. The engine writes "call: error", and a first cause on a later line."""
    step, named, error = last_error.partition("\n")[0].partition(": ")
    return (step, error) if named else ("", step)


def error_group_key(step: str, error: str) -> str:
    """What the last errors of one group have in common, and no others have."""
    return f"{step}: {normalise_error(error)}" if step else normalise_error(error) or WILDCARD


def printable(text: str) -> str:
    """One line, in which users' text can neither forge another nor steer a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def label(step: str, undo: bool = False) -> str:
    name = "lock" if step == LOCK else step.replace(CONDITION_SUFFIX, " (condition)")
    return f"undo {name}" if undo else name


def activity(node: Node, call: Call) -> str:
    """What a call is doing now, to follow its label."""
    due = "" if call.due is None else when(call.due)
    if call.phase in phases.BEHIND_A_FAILED_CHILD:
        return "is waiting for a child that needs a person"
    if call.phase is Phase.STUCK:
        doubt = ", and may have happened" if call.unknown_attempts or call.pending_cleanup else ""
        return f"is stuck after {counted(call.attempt, 'attempt')}{doubt}" if call.attempt else "is stuck"
    if call.phase in phases.ON_A_WORKER:
        where = f" on {call.claim.worker}" if call.claim.worker else ""
        return f"is running attempt {call.attempt}{where}, with a timeout {due}"
    if call.phase in phases.BETWEEN_ATTEMPTS:
        return f"has failed {call.failures} of {counted(call.claim.max_attempts, 'attempt')}; the next is due {due}"
    if call.phase is Phase.WAITING:
        return handler_for(node).waiting_words + (due and f"; the wait ends {due}")
    again = f", and was sent {call.resends + 1} times" if call.resends else ""
    return f"is waiting for a worker of {queue(call.queue)}{again}"


def queue(name: str) -> str:
    return f'queue "{name}"' if name else "the default queue"


def traits(plan: Plan, index: int) -> list[str]:
    """What kind of node this is, in a few words."""
    node = plan.nodes[index]
    kind = handler_for(node).describe(node, plan.functions.get((index, False)))
    return list(filter(None, (kind, "pivot" if node.pivot else "", "optional" if node.optional else "")))


def undo_name(plan: Plan, index: int) -> str:
    return handler_for(plan.nodes[index]).describe_undo(plan.functions.get((index, True)))
