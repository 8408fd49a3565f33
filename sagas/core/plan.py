"""A saga's shape, flattened into a graph of nodes. Each instance stores the plan that it started with."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from enum import StrEnum
from typing import Any, cast

from pydantic import TypeAdapter

from sagas.errors import DefinitionError

Duration = float | timedelta

PLAIN = ""  # the mode of a step that calls the outside world; any other mode is a database alias
ENGINE = "default"
ON_END = "on_end"
LOCK = ":lock"
MAX_SECONDS = 100 * 365 * 86_400
DEFAULT_MAX_DELAY, MAX_JITTER = 600, 300


def seconds(duration: Duration, what: str, *, zero: bool = False) -> float:
    value = duration.total_seconds() if isinstance(duration, timedelta) else duration
    valid = isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value <= MAX_SECONDS
    if not valid or not (value or zero):
        raise DefinitionError(f"{what} must be a positive number of seconds or a timedelta, not {duration!r}.")
    return float(value)


@dataclass(frozen=True)
class Retry:
    """Make up to `attempts` attempts in all. The wait doubles from `delay` to `max_delay`, less a jitter.

    `max_delay` is ten minutes, or `delay` if that is longer. The jitter is up to half the wait, and five minutes.
    """

    attempts: int
    delay: Duration = 1
    max_delay: Duration | None = None

    def __post_init__(self) -> None:
        if type(self.attempts) is not int or self.attempts < 1:
            raise DefinitionError(f"Retry counts the first attempt too: give 1 or more, not {self.attempts!r}.")
        delay = seconds(self.delay, "Retry's delay", zero=True)
        longest = max(delay, DEFAULT_MAX_DELAY) if self.max_delay is None else self.max_delay
        object.__setattr__(self, "delay", delay)
        object.__setattr__(self, "max_delay", seconds(longest, "Retry's max_delay", zero=True))

    def wait(self, failures: int, jitter: float) -> float:
        """Seconds until the next attempt. `jitter` is from 0 to 1."""
        delay, longest = cast(float, self.delay), cast(float, self.max_delay)
        full = min(math.ldexp(delay, min(failures - 1, 64)), longest)
        return full - jitter * min(full / 2, MAX_JITTER)


ONCE = Retry(1)
BRIEF = Retry(3)
PATIENT = Retry(200)  # about a day


class Kind(StrEnum):
    STEP = "step"
    GATE = "gate"  # the `when=` of the next node: an atomic step whose False skips that node
    WAIT = "wait"
    SLEEP = "sleep"
    CHILD = "child"
    LOCK = "lock"
    END = "end"


@dataclass(frozen=True)
class Policy:
    """How one direction of a node runs. The stored one serves only processes whose code lacks the step."""

    mode: str = PLAIN
    retry: Retry | None = None
    timeout: float | None = 60
    queue: str = ""


@dataclass(frozen=True)
class Node:
    name: str
    kind: Kind = Kind.STEP
    after: tuple[int, ...] | None = None  # None stands for the node before it
    branch: tuple[int, ...] = ()  # for each enclosing Parallel: its first node, then the branch's number
    action: Policy = Policy()
    undo: Policy | None = None
    pivot: bool = False
    optional: bool = False
    insist: bool = False  # an error needs a person even when it changed nothing
    undone_only: bool = False  # an END that runs only when the saga is compensated
    reaches: str = ""

    @property
    def passive(self) -> bool:
        return self.kind in (Kind.WAIT, Kind.SLEEP)


@dataclass(frozen=True)
class Code:
    """What today's code supplies for a node of this name."""

    node: Node
    action: Any = None
    undo: Any = None


NODES = TypeAdapter(list[Node])


def dump(nodes: Sequence[Node]) -> str:
    return NODES.dump_json(list(nodes), exclude_defaults=True).decode()


@dataclass
class Plan:
    """A stored plan, joined with the functions and policies of the code in this process."""

    text: str
    nodes: list[Node]
    functions: dict[tuple[int, bool], Any] = field(default_factory=dict)
    cancellable: bool = True

    def __post_init__(self) -> None:
        nodes = self.nodes
        self.index = {node.name: at for at, node in enumerate(nodes)}
        self.pivot = next((at for at, node in enumerate(nodes) if node.pivot), len(nodes))
        self.end = self.index.get(ON_END)
        self.before = [(at - 1,)[:at] if node.after is None else node.after for at, node in enumerate(nodes)]
        self.roots = [at for at, before in enumerate(self.before) if not before and at != self.end]
        self.following: list[list[int]] = [[] for _ in nodes]
        for at, before in enumerate(self.before):
            for earlier in before if at != self.end else ():
                self.following[earlier].append(at)

    @classmethod
    def load(cls, text: str, code: Mapping[str, Code], cancellable: bool = True) -> "Plan":
        nodes = NODES.validate_json(text)
        functions: dict[tuple[int, bool], Any] = {}
        for at, node in enumerate(nodes):
            today = code.get(node.name)
            if today is None or today.node.kind != node.kind:
                continue
            functions[at, False] = today.action
            if node.undo and today.undo:
                functions[at, True] = today.undo
            nodes[at] = replace(node, action=today.node.action, undo=node.undo and (today.node.undo or node.undo))
        return cls(text, nodes, functions, cancellable)

    def knows(self, at: int, undo: bool) -> bool:
        return (at, undo) in self.functions

    def policy(self, at: int, undo: bool) -> Policy:
        node = self.nodes[at]
        return (undo and node.undo) or node.action

    def must_go_on(self, at: int) -> bool:
        """Whether the node comes when there is no way back, so that its failure can only wait for a person."""
        return at == self.end or (at > self.pivot and not self.nodes[at].optional)

    def retry(self, at: int, undo: bool) -> Retry:
        policy = self.policy(at, undo)
        if policy.retry:
            return policy.retry
        if undo or (policy.mode and at != self.end and self.must_go_on(at)):
            return PATIENT
        return BRIEF if policy.mode else ONCE
