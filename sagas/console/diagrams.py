"""Definitions as Mermaid flowcharts: one saga's plan, or who listens to what."""

import re
from collections.abc import Iterable
from contextlib import suppress

from django.db import Error

from sagas.console import recent_events, words
from sagas.core.plan import Plan
from sagas.definition.registry import Definition, plan_of, subscribers
from sagas.execution.handlers import handler_for

PIVOT_SHAPE = "{{%s}}"


def of_saga(saga: Definition) -> str:
    plan = plan_of(saga.name, saga.plan_text)
    lines, last = [f"start([{_text(saga.name)}])"], []
    for index, node in enumerate(plan.nodes):
        shape = PIVOT_SHAPE if node.pivot else handler_for(node).mermaid_shape
        lines.append(f"n{index}" + shape % _text(words.label(node.name), ", ".join(words.traits(plan, index))))
        if node.undo_policy:
            lines.append(f"n{index} -. undo .-> u{index}({_text(words.undo_name(plan, index))})")
        if index != plan.on_end:
            lines += _arrows(plan, plan.predecessors[index], f"n{index}") or [f"start --> n{index}"]
            last += [] if plan.successors[index] else [index]
    if plan.on_end is None:
        lines += _arrows(plan, last, "done")
    else:
        lines += [*_arrows(plan, last, f"n{plan.on_end}"), f"n{plan.on_end} --> done"]
    return "\n    ".join(["flowchart TD", *lines, 'done(["COMPLETED"])'])


def _arrows(plan: Plan, sources: Iterable[int], target: str) -> list[str]:
    arrows = []
    for index in sources:
        arrows.append(f"n{index} -->{'|yes|' if plan.nodes[index].rules.guards_next else ''} {target}")
        if plan.has_condition(index):
            arrows.append(f"n{index - 1} -->|no| {target}")
    return arrows


def of_events() -> str:
    ids: dict[str, str] = {}

    def node(shape: str, name: str) -> str:
        drawn = shape % _text(name)
        return ids.setdefault(drawn, f"n{len(ids)}") + drawn

    lines, published = [], {}
    with suppress(Error):  # who listens is known without a database
        published = recent_events.seen_publishing(recent_events.latest_events())
    for saga in sorted(subscribers(), key=lambda saga: saga.name):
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
