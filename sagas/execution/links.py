"""What the engine sends: the links of Celery chains. They carry ids, never data."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from sagas.core.calls import Call
from sagas.core.plan import Plan
from sagas.storage.rows import SagaRow

CHAIN_LENGTH = 10  # a chain's remaining links travel in each message, so a long plan is chained a stretch at a time
LOOK_BACK = 5 * CHAIN_LENGTH  # nodes searched for compensations to chain


class Link(NamedTuple):
    """A hint that one call may be due."""

    saga_id: str
    saga_type: str
    step: str
    undo: bool
    queue: str


Chain = list[Link]


def link(row: SagaRow, node: int, undo: bool) -> Link:
    return Link(str(row.id), row.type, row.plan.nodes[node].name, undo, row.plan.policy(node, undo).queue)


def chain(row: SagaRow, call: Call) -> Chain:
    """The call that is due, then those that will follow if all goes well."""
    later = _later_compensations(row) if call.undo else _later_actions(row.plan, call.id.node)
    return [link(row, node, call.undo) for node in (call.id.node, *islice(later, CHAIN_LENGTH - 1))]


def _later_actions(plan: Plan, node: int) -> Iterator[int]:
    """A chain ends at a fork, a join or a wait. Those are settled in the database."""
    while len(plan.successors[node]) == 1:
        (node,) = plan.successors[node]
        if len(plan.predecessors[node]) > 1 or not plan.nodes[node].rules.needs_worker:
            return
        yield node


def _later_compensations(row: SagaRow) -> Iterator[int]:
    if row.progress.is_compensating:
        yield from (node for node, _ in islice(row.progress.to_undo(), LOOK_BACK) if row.plan.nodes[node].undo_policy)
