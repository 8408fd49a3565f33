"""A saga's shape, flattened into a graph of nodes. Each instance stores the plan that it started with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sagas.core.kinds import RULES, Kind, Rules
from sagas.core.retry import FOR_A_DAY, ONCE, THREE_TIMES, Retry

# The names of the nodes that the engine adds. They are in the history, and no step's name has a colon.
ON_END = "on_end"
LOCK = ":lock"
CONDITION_SUFFIX = ":when"


@dataclass(frozen=True)
class Policy:
    """How an action or a compensation runs. The current code's overrides the stored one, unless the step is gone."""

    database: str = ""  # the alias whose transaction holds an atomic step; empty for a plain one
    retry: Retry | None = None
    timeout: float | None = 60  # of one attempt; for a wait or a sleep, how long it lasts
    queue: str = ""


@dataclass(frozen=True)
class Node:
    name: str
    kind: Kind = Kind.STEP
    predecessors: tuple[int, ...] | None = None  # their indexes; None stands for the node before it
    branch: tuple[int, ...] = ()  # two numbers for each Parallel around it: (3, 1) is branch 1 of the one at node 3
    action_policy: Policy = Policy()
    undo_policy: Policy | None = None
    pivot: bool = False
    optional: bool = False
    is_subscriber: bool = False  # so an error needs a person even when it changed nothing
    only_if_compensated: bool = False  # on the `on_end` node that publishes a subscriber's `on_reject=` event
    reaches: str = ""  # a milestone: the saga's `state` once this node has succeeded

    @property
    def rules(self) -> Rules:
        return RULES[self.kind]


@dataclass(frozen=True)
class NodeCode:
    """A node as today's code defines it, with its functions."""

    node: Node
    action: Any = None
    undo: Any = None


class Plan:
    """A stored plan's nodes, joined by name with the functions and policies of the code in this process."""

    def __init__(self, stored: Sequence[Node], code: Mapping[str, NodeCode], cancellable: bool = True) -> None:
        self.stored = stored
        self.functions: dict[tuple[int, bool], Any] = {}  # by the node's index, and whether it is the compensation
        self.nodes = [self._join(index, node, code.get(node.name)) for index, node in enumerate(stored)]
        self.cancellable = cancellable
        self.is_subscriber = stored[0].is_subscriber

        self.index = {node.name: index for index, node in enumerate(stored)}
        self.pivot_or_end = next((index for index, node in enumerate(stored) if node.pivot), len(stored))
        self.on_end = self.index.get(ON_END)
        self.predecessors = [
            default_predecessors(index) if node.predecessors is None else node.predecessors
            for index, node in enumerate(stored)
        ]
        self.roots = [index for index, before in enumerate(self.predecessors) if not before and index != self.on_end]
        self.successors: list[list[int]] = [[] for _ in stored]
        for index, before in enumerate(self.predecessors):
            if index != self.on_end:  # it begins when the outcome is known, whichever nodes have run
                for earlier in before:
                    self.successors[earlier].append(index)

    def _join(self, index: int, stored: Node, current: NodeCode | None) -> Node:
        """The current code supplies the functions and their policies, but adds and removes no compensation."""
        if current is None or current.node.kind != stored.kind:
            return stored
        self.functions[index, False] = current.action
        node = replace(stored, action_policy=current.node.action_policy)
        if stored.undo_policy and current.undo:
            self.functions[index, True] = current.undo
            node = replace(node, undo_policy=current.node.undo_policy)
        return node

    def has_function(self, index: int, undo: bool) -> bool:
        return (index, undo) in self.functions

    def policy(self, index: int, undo: bool) -> Policy:
        node = self.nodes[index]
        return node.undo_policy if undo and node.undo_policy else node.action_policy

    def has_condition(self, index: int) -> bool:
        return index > 0 and self.nodes[index - 1].rules.guards_next

    def must_succeed(self, index: int) -> bool:
        """Whether the node comes when there is no way back, so that its failure can only wait for a person."""
        return index == self.on_end or (index > self.pivot_or_end and not self.nodes[index].optional)

    def retry(self, index: int, undo: bool) -> Retry:
        policy = self.policy(index, undo)
        if policy.retry:
            return policy.retry
        if undo:
            return FOR_A_DAY
        if not policy.database:
            return ONCE
        return FOR_A_DAY if self.must_succeed(index) and index != self.on_end else THREE_TIMES


def default_predecessors(index: int) -> tuple[int, ...]:
    """What a node waits for unless it says otherwise."""
    return (index - 1,) if index else ()
