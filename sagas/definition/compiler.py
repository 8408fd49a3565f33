"""Flattens a definition into a plan's nodes, each beside the code that runs it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from django.db import DEFAULT_DB_ALIAS

from sagas.core.durations import Duration, seconds
from sagas.core.kinds import Kind
from sagas.core.plan import CONDITION_SUFFIX, LOCK, ON_END, Node, NodeCode, Policy, default_predecessors
from sagas.core.retry import FOR_A_DAY, Retry
from sagas.definition.steps import Child, Parallel, Part, Remote, Sleep, Step, WaitFor
from sagas.errors import DefinitionError

MAX_NODES = 10_000
TAKE_LOCKS = NodeCode(Node(LOCK, Kind.LOCK, action_policy=Policy(retry=FOR_A_DAY, timeout=10)))

Indexes = tuple[int, ...]


def flatten(saga: str, parts: Sequence[Part[Any]], first: int = 0) -> list[NodeCode]:
    """Return the parts' nodes in reading order, numbered from `first`."""
    flat: list[NodeCode] = []

    def add(parts: Sequence[Part[Any]], before: Indexes, branch: Indexes) -> Indexes:
        """Add parts that run in order after the nodes `before`. Return those that the next part must wait for."""
        for part in parts:
            if isinstance(part, Parallel):
                fork = first + len(flat)
                ends = [add(each, before, (*branch, fork, number)) for number, each in enumerate(part.branches)]
                before = tuple(index for end in ends for index in end)
                continue
            for code in _nodes_of(saga, part):
                index = first + len(flat)
                stored = None if before == default_predecessors(index) else before
                flat.append(replace(code, node=replace(code.node, predecessors=stored, branch=branch)))
                before = (index,)
        return before

    add(parts, default_predecessors(first), ())
    return flat


def on_end(function: Callable[..., object]) -> NodeCode:
    return NodeCode(Node(ON_END, Kind.ON_END, action_policy=Policy(DEFAULT_DB_ALIAS)), function)


def code_by_name(saga: str, current: Sequence[NodeCode], retired: Sequence[Part[Any]]) -> dict[str, NodeCode]:
    """All that an instance may need, whichever plan it started with."""
    found = {LOCK: TAKE_LOCKS}
    for code in flatten(saga, retired):
        found[code.node.name] = on_end(code.action) if code.node.name == ON_END else code
    for code in current:
        old = found.get(code.node.name)
        if old and old.undo and not code.undo:  # only its compensation is retired
            code = replace(code, node=replace(code.node, undo_policy=old.node.undo_policy), undo=old.undo)
        found[code.node.name] = code
    return found


def check(saga: str, nodes: Sequence[Node]) -> None:
    """Refuse a plan that could not keep its promises."""
    if not 0 < len(nodes) <= MAX_NODES:
        raise DefinitionError(f'Saga "{saga}" needs 1 to {MAX_NODES:,} steps. For many items, use Child(each=...).')
    seen: set[str] = set()
    pivot = None
    for node in nodes:
        name = node.name.removesuffix(CONDITION_SUFFIX)
        if node.name in seen:
            raise DefinitionError(f'Saga "{saga}" has two steps named "{name}". Rename one; history is keyed by name.')
        seen.add(node.name)
        if name == ON_END:
            raise DefinitionError(f'Saga "{saga}" has a step named "{ON_END}", which is reserved. Rename it.')
        if node.pivot and pivot:
            raise DefinitionError(f'Saga "{saga}" has two pivots, "{pivot}" and "{name}". Keep only the first.')
        if node.pivot and node.branch:
            raise DefinitionError(f'Saga "{saga}" has its pivot "{name}" inside a Parallel. Move it after the join.')
        pivot = name if node.pivot else pivot


def _nodes_of(saga: str, part: Part[Any]) -> list[NodeCode]:
    """The part's node, after its condition's if it has one."""
    match part:
        case Step():
            code = _step(part)
        case WaitFor():
            policy = Policy(timeout=None if part.timeout is None else seconds(part.timeout, "timeout"))
            code = NodeCode(Node(part.name, Kind.WAIT, action_policy=policy, optional=part.on_timeout == "continue"))
        case Sleep():
            policy = Policy(timeout=seconds(part.duration, "duration", zero=True))
            code = NodeCode(Node(part.name, Kind.SLEEP, action_policy=policy))
        case Child():
            node = Node(
                part.name,
                Kind.CHILD,
                action_policy=Policy(retry=Retry(5)),
                undo_policy=Policy(),
                optional=part.optional,
            )
            code = NodeCode(node, part, part)
        case _:
            raise DefinitionError(
                f'Saga "{saga}" has {part!r} among its steps. Wrap a function or a Remote in Step(...), '
                "a saga in Child(...), and pass steps one by one."
            )
    return [code] if part.when is None else [_condition(code.node, part.when), code]


def _condition(guarded: Node, predicate: Callable[..., object]) -> NodeCode:
    """It is atomic, so that it is decided once."""
    policy = Policy(DEFAULT_DB_ALIAS, queue=guarded.action_policy.queue)
    optional = guarded.optional and guarded.rules.needs_worker  # for a wait, that means only to go on at its timeout
    return NodeCode(
        Node(guarded.name + CONDITION_SUFFIX, Kind.CONDITION, action_policy=policy, optional=optional), predicate
    )


def _step(step: Step[Any]) -> NodeCode:
    database = DEFAULT_DB_ALIAS if step.atomic is True else step.atomic or ""

    def function_and_policy(function: object, retry: Retry | None, timeout: Duration) -> tuple[object, Policy]:
        queue = step.queue or ""
        if isinstance(function, Remote):  # the queue is the other service's; the claim is made on ours
            function, queue = replace(function, queue=function.queue or step.queue), ""
        return function, Policy(database, retry, seconds(timeout, "timeout"), queue)

    action, action_policy = function_and_policy(step.action, step.retry, step.timeout)
    undo, undo_policy = function_and_policy(step.compensate, step.compensate_retry, step.compensate_timeout)
    node = Node(
        step.name,
        action_policy=action_policy,
        undo_policy=undo_policy if undo else None,
        pivot=step.pivot,
        optional=step.optional,
        reaches=step.reaches or "",
    )
    return NodeCode(node, action, undo)
