"""Definitions as Mermaid flowcharts: one saga's plan, or who listens to what."""

import re
from contextlib import suppress
from typing import Any

from django.db import Error

from sagas.console import traffic, words
from sagas.core.plan import Kind, Plan
from sagas.engine import outbox
from sagas.saga import Saga, plan_for

SHAPES = {Kind.GATE: "{%s}", Kind.WAIT: "[/%s/]", Kind.SLEEP: "[/%s/]", Kind.CHILD: "[[%s]]", Kind.END: "(%s)"}


def of_saga(saga: Saga[Any]) -> str:
    plan = plan_for(saga.name, saga.plan_text)
    lines, last = [f"start([{_text(saga.name)}])"], []
    for at, node in enumerate(plan.nodes):
        shape = "{{%s}}" if node.pivot else SHAPES.get(node.kind, "[%s]")
        lines.append(f"n{at}" + shape % _text(words.label(node.name), ", ".join(words.traits(plan, at))))
        if node.undo:
            lines.append(f"n{at} -. undo .-> u{at}({_text(words.undo_name(plan, at))})")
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


def of_events() -> str:
    ids: dict[str, str] = {}

    def node(shape: str, name: str) -> str:
        drawn = shape % _text(name)
        return ids.setdefault(drawn, f"n{len(ids)}") + drawn

    lines, published = [], {}
    with suppress(Error):  # who listens is known without a database
        published = traffic.seen_publishing(traffic.latest_events())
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
