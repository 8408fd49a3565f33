"""Definitions as Mermaid flowcharts: one saga's plan, or who listens to what."""

import re
from collections import defaultdict
from typing import Any

from sagas.console import words
from sagas.core.plan import ENGINE, Kind, Plan
from sagas.engine import outbox
from sagas.models import OutboxEvent, SagaInstance
from sagas.saga import Saga, plan_for
from sagas.steps import Child, Remote

SHAPES = {Kind.GATE: "{%s}", Kind.WAIT: "[/%s/]", Kind.SLEEP: "[/%s/]", Kind.CHILD: "[[%s]]", Kind.END: "(%s)"}
SAMPLE = 200  # the latest events of each database, which show who publishes what


def traits(plan: Plan, at: int) -> list[str]:
    """What kind of node this is, in a few words."""
    node, function = plan.nodes[at], plan.functions.get((at, False))
    mode, timeout = node.action.mode, node.action.timeout
    if node.kind is Kind.WAIT:
        kind = "waits for a signal" + (f", up to {words.span(timeout)}" if timeout else "")
    elif node.kind is Kind.SLEEP:
        kind = f"sleeps {words.span(timeout or 0)}"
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


def of_saga(saga: Saga[Any]) -> str:
    plan = plan_for(saga.name, saga.plan_text)
    lines, last = [f"start([{_text(saga.name)}])"], []
    for at, node in enumerate(plan.nodes):
        shape = "{{%s}}" if node.pivot else SHAPES.get(node.kind, "[%s]")
        lines.append(f"n{at}" + shape % _text(words.label(node.name), ", ".join(traits(plan, at))))
        if node.undo:
            lines.append(f"n{at} -. undo .-> u{at}({_text(undo_name(plan, at))})")
        if at != plan.end:
            lines += _arrows(plan, plan.before[at], f"n{at}") or [f"start --> n{at}"]
            last += [] if plan.following[at] else [at]
    if plan.end is None:
        lines += _arrows(plan, last, "done")
    else:
        lines += [*_arrows(plan, last, f"n{plan.end}"), f"n{plan.end} --> done"]
    return "\n    ".join(["flowchart TD", *lines, 'done(["COMPLETED"])'])


def _arrows(plan: Plan, sources: Any, target: str) -> list[str]:
    arrows = []
    for at in sources:
        arrows.append(f"n{at} -->{'|yes|' if plan.nodes[at].kind is Kind.GATE else ''} {target}")
        if at and plan.nodes[at - 1].kind is Kind.GATE:
            arrows.append(f"n{at - 1} -->|no| {target}")
    return arrows


def latest_events(most: int = SAMPLE) -> list[OutboxEvent]:
    """Latest first, from every database, without their payloads."""
    found = {
        event.id: event  # aliases may share a database
        for alias in outbox.databases()
        for relayed in (True, False)
        for event in OutboxEvent.objects.using(alias)
        .filter(relayed__in=[relayed])
        .defer("payload", "path")
        .order_by("-created_at")[:most]
    }
    return sorted(found.values(), key=lambda event: event.created_at, reverse=True)


def seen_publishing(events: list[OutboxEvent]) -> dict[str, list[str]]:
    """Which events each type of saga has published. Only running the code can tell."""
    causes = SagaInstance.objects.filter(id__in={event.cause for event in events if event.cause})
    types, names = dict(causes.values_list("id", "type")), defaultdict(set)
    for event in events:
        if event.cause in types:
            names[types[event.cause]].add(event.type)
    return {type: sorted(names[type]) for type in sorted(names)}


def of_events() -> str:
    ids: dict[str, str] = {}

    def node(shape: str, name: str) -> str:
        drawn = shape % _text(name)
        return ids.setdefault(drawn, f"n{len(ids)}") + drawn

    lines, published = [], seen_publishing(latest_events())
    for saga in sorted(outbox.subscribers(), key=lambda saga: saga.name):
        lines += [f"{node('([%s])', name)} --> {node('[%s]', saga.name)}" for name in sorted(saga.listens_to)]
        if rejection := getattr(saga, "on_reject", None):
            lines.append(f"{node('[%s]', saga.name)} -->|rejects| {node('([%s])', rejection)}")
            published[saga.name] = [name for name in published.get(saga.name, ()) if name != rejection]
    for type, names in published.items():
        lines += [f"{node('[%s]', type)} -.-> {node('([%s])', name)}" for name in names]
    return "\n    ".join(["flowchart LR", *lines])


def _text(*lines: str) -> str:
    escaped = (re.sub(r"[^\w .,()-]", lambda found: f"#{ord(found[0])};", line) for line in lines if line)
    return f'"{"<br>".join(escaped)}"'
