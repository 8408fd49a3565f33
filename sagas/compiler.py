"""Flattens a definition into a plan's nodes, each beside the code that runs it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from sagas.core.plan import ENGINE, LOCK, ON_END, PATIENT, PLAIN, Code, Duration, Kind, Node, Policy, Retry, seconds
from sagas.errors import DefinitionError
from sagas.steps import Child, Parallel, Part, Remote, Sleep, Step, WaitFor

MAX_NODES = 10_000
TAKE_LOCKS = Code(Node(LOCK, Kind.LOCK, action=Policy(retry=PATIENT, timeout=10)))


def flatten(saga: str, parts: Sequence[Part[Any]], first: int = 0) -> list[Code]:
    """Return the parts' nodes in reading order, numbered from `first`."""
    flat: list[Code] = []

    def walk(parts: Sequence[Part[Any]], tails: tuple[int, ...], branch: tuple[int, ...]) -> tuple[int, ...]:
        for part in parts:
            if isinstance(part, Parallel):
                fork = first + len(flat)
                ends = [walk(each, tails, (*branch, fork, number)) for number, each in enumerate(part.branches)]
                tails = tuple(tail for end in ends for tail in end)
                continue
            for code in _expand(saga, part):
                at = first + len(flat)
                after = None if tails == (at - 1,)[:at] else tails
                flat.append(replace(code, node=replace(code.node, after=after, branch=branch)))
                tails = (at,)
        return tails

    walk(parts, (first - 1,)[:first], ())
    return flat


def on_end(function: Callable[..., object]) -> Code:
    return Code(Node(ON_END, Kind.END, action=Policy(ENGINE)), function)


def check(saga: str, nodes: Sequence[Node]) -> None:
    """Refuse a plan that could not keep its promises."""
    if not 0 < len(nodes) <= MAX_NODES:
        raise DefinitionError(f'Saga "{saga}" needs 1 to {MAX_NODES:,} steps. For many items, use Child(each=...).')
    seen: set[str] = set()
    pivot = None
    for node in nodes:
        name = node.name.removesuffix(":when")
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


def _expand(saga: str, part: Part[Any]) -> list[Code]:
    if isinstance(part, Step):
        code = _step(part)
    elif isinstance(part, WaitFor):
        policy = Policy(timeout=None if part.timeout is None else seconds(part.timeout, "timeout"))
        code = Code(Node(part.name, Kind.WAIT, action=policy, optional=part.on_timeout == "continue"))
    elif isinstance(part, Sleep):
        code = Code(Node(part.name, Kind.SLEEP, action=Policy(timeout=seconds(part.duration, "duration", zero=True))))
    elif isinstance(part, Child):
        node = Node(part.name, Kind.CHILD, action=Policy(retry=Retry(5)), undo=Policy(), optional=part.optional)
        code = Code(node, part, part)
    else:
        raise DefinitionError(
            f'Saga "{saga}" has {part!r} among its steps. Wrap a function or a Remote in Step(...), '
            "a saga in Child(...), and pass steps one by one."
        )
    if part.when is None:
        return [code]
    node = code.node
    policy, optional = Policy(ENGINE, queue=node.action.queue), node.optional and not node.passive
    return [Code(Node(f"{node.name}:when", Kind.GATE, action=policy, optional=optional), part.when), code]


def _step(step: Step[Any]) -> Code:
    mode = ENGINE if step.atomic is True else step.atomic or PLAIN

    def direction(function: object, retry: Retry | None, timeout: Duration) -> tuple[object, Policy]:
        queue = step.queue or ""
        if isinstance(function, Remote):  # the queue is the other service's; the claim is made on ours
            function, queue = replace(function, queue=function.queue or step.queue), ""
        return function, Policy(mode, retry, seconds(timeout, "timeout"), queue)

    action, forward = direction(step.action, step.retry, step.timeout)
    undo, back = direction(step.compensate, step.compensate_retry, step.compensate_timeout)
    node = Node(
        step.name,
        action=forward,
        undo=back if undo else None,
        pivot=step.pivot,
        optional=step.optional,
        reaches=step.reaches or "",
    )
    return Code(node, action, undo)
