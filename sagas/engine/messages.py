"""What the engine sends: ids, never data."""

from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from sagas.engine.store import Row

STEP, COMPENSATE = "sagas.step", "sagas.compensate"
WINDOW = 10  # a chain's remaining links travel in each message, so a long plan is chained a window at a time


class Link(NamedTuple):
    """A hint that one call may be due."""

    saga: str
    type: str
    step: str
    undo: bool
    queue: str

    @property
    def task(self) -> str:
        return COMPENSATE if self.undo else STEP

    @property
    def shadow(self) -> str:
        """The name under which Celery's logs and monitors show it."""
        return f"{self.type}.{self.step}"


Chain = list[Link]


def link(row: "Row", at: int, undo: bool) -> Link:
    return Link(str(row.id), row.type, row.plan.nodes[at].name, undo, row.plan.policy(at, undo).queue)


def chain(row: "Row", at: int) -> Chain:
    """The call that is due, then those that will follow if all goes well."""
    undo = row.progress.calls[at].undo
    rest = _compensations(row) if undo else _actions(row, at)
    return [link(row, at, undo), *(link(row, later, undo) for later in islice(rest, WINDOW - 1))]


def _actions(row: "Row", at: int) -> Iterator[int]:
    """A chain ends at a fork, a join or a wait. Those are settled in the database."""
    plan = row.plan
    while len(plan.following[at]) == 1:
        (at,) = plan.following[at]
        if len(plan.before[at]) > 1 or plan.nodes[at].passive:
            return
        yield at


def _compensations(row: "Row") -> Iterator[int]:
    upcoming = islice(row.progress.to_undo(), 5 * WINDOW if row.progress.cause else 0)
    return (at for at in upcoming if row.plan.nodes[at].undo)
