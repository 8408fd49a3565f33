"""The kinds of node, and the rules of each. Other code asks for a rule, and never which kind a node is.

What a worker does with a node is in its handler, in `sagas.execution.handlers`.
"""

from dataclasses import dataclass
from enum import StrEnum


class Kind(StrEnum):
    STEP = "step"
    CONDITION = "condition"  # the `when=` of the next node
    WAIT = "wait"
    SLEEP = "sleep"
    CHILD = "child"
    LOCK = "lock"  # comes first in a saga that was started with `lock=`
    ON_END = "on_end"


@dataclass(frozen=True, kw_only=True)
class Rules:
    needs_worker: bool = True  # otherwise the call waits in the row, until its timeout
    succeeds_at_timeout: bool = False
    takes_signal: bool = False
    may_call_outside: bool = False  # so an attempt that fails outside a transaction has an unknown outcome
    starts_children: bool = False  # they are an effect from the first claim on, and are stopped before the call fails
    guards_next: bool = False  # unless its result is true, the next node is skipped
    ends_saga: bool = False  # it runs once the outcome is known, and is never undone
    runs_users_function: bool = False
    is_listed: bool = True  # in `SagaInstance.steps`


RULES = {
    Kind.STEP: Rules(runs_users_function=True, may_call_outside=True),
    Kind.CONDITION: Rules(runs_users_function=True, guards_next=True, is_listed=False),
    Kind.WAIT: Rules(needs_worker=False, takes_signal=True),
    Kind.SLEEP: Rules(needs_worker=False, succeeds_at_timeout=True),
    Kind.CHILD: Rules(starts_children=True),
    Kind.LOCK: Rules(is_listed=False),
    Kind.ON_END: Rules(runs_users_function=True, ends_saga=True, is_listed=False),
}
