"""One saga as plain data, with its secrets masked."""

from dataclasses import dataclass
from typing import Any
from uuid import UUID

from django.db.models import Count
from django.views.debug import get_default_exception_reporter_filter

from sagas.console import words
from sagas.context import key_for
from sagas.core.happenings import Event
from sagas.core.plan import Kind, Plan
from sagas.core.state import Phase, Progress
from sagas.models import HistoryEntry, Lock, SagaInstance

COLUMNS = ("id", "type", "key", "state", "reason", "last_error", "started_at", "updated_at", "ended_at", "parent_id")
ENTRY = ("at", "event", "step", "compensation", "attempt", "mode", "seconds", "error", "traceback", "task_id")


def mask(value: Any, name: str = "") -> Any:
    """Hide what Django's error reports would, by field name. A value with no fields of its own goes by `name`."""
    return get_default_exception_reporter_filter().cleanse_setting("" if isinstance(value, dict) else name, value)


def result(entry: HistoryEntry) -> Any:
    """The masked result. A `Child` returns its children's results by step name, so the same rule holds inside it."""
    value = entry.result
    return value if value is None or entry.event == Event.RESOLVED else mask(value, entry.step)


def results(instance: SagaInstance) -> dict[str, Any]:
    return {step: None if value is None else mask(value, step) for step, value in instance.results.items()}


def decoded(instance: SagaInstance) -> tuple[Plan, Progress] | None:
    """None for a row that the engine cannot read, which is just the row that someone will want to see."""
    try:
        plan, progress = instance.decode()
    except (ValueError, IndexError):
        return None
    return (plan, progress) if all(at < len(plan.nodes) for at in progress.calls) else None


def current(instance: SagaInstance) -> list[tuple[str, str]]:
    """The calls in hand, each with what it is doing."""
    if instance.ended_at or not (both := decoded(instance)):
        return []
    calls = [(both[0].nodes[at], call) for at, call in both[1].calls.items()]
    return [(words.label(node.name, call.undo), words.standing(node, call)) for node, call in calls]


def keys(instance: SagaInstance) -> list[dict[str, str]]:
    """The idempotency keys under which a provider would know each stuck call, and the action that it undoes."""
    if not (both := decoded(instance)):
        return []
    (plan, progress), found = both, []
    for at, call in progress.calls.items():
        node = plan.nodes[at]
        if call.phase is Phase.STUCK and node.kind is Kind.STEP and not call.mode:
            own = [(instance.id, call.undo, call.epoch)]
            undone = [(UUID(progress.origin or str(instance.id)), False, progress.epochs.get(at, 0))] * call.undo
            found += [
                {"step": words.label(node.name, undo), "key": key_for(saga, node.name, undo, epoch)}
                for saga, undo, epoch in own + undone
            ]
    return found


@dataclass
class Line:
    """The sagas that want one lock."""

    name: str
    holder: SagaInstance | None
    waiting: int


def locks(instance: SagaInstance) -> list[Line]:
    wishes = Lock.objects.filter(name__in=Lock.objects.filter(saga=instance.id).values("name"))
    held = wishes.filter(held=True).select_related("saga").defer("saga__context", "saga__input_json")
    holders = {lock.name: lock.saga for lock in held}
    sizes = wishes.values_list("name").annotate(Count("id")).order_by("name")
    return [Line(name, holders.get(name), size - (name in holders)) for name, size in sizes]


def children(instance: SagaInstance) -> list[dict[str, Any]]:
    """How many children each step has in each state. Those of no step undo a late effect."""
    counts = SagaInstance.objects.filter(parent=instance.id).values("parent_step", "state").annotate(count=Count("id"))
    return [dict(row) for row in counts.order_by("parent_step", "state")]


def summary(instance: SagaInstance) -> dict[str, Any]:
    now = [{"step": step, "standing": standing} for step, standing in current(instance)]
    return {name: getattr(instance, name) for name in COLUMNS} | {"current": now}


def whole(instance: SagaInstance) -> dict[str, Any]:
    return summary(instance) | {
        "idempotency_keys": keys(instance),
        "input": mask(instance.context),
        "results": results(instance),
        "steps": [{"name": step.name, "state": step.state} for step in instance.steps] if decoded(instance) else [],
        "locks": [
            {"name": line.name, "holder": line.holder and line.holder.id, "waiting": line.waiting}
            for line in locks(instance)
        ],
        "children": children(instance),
        "history": [
            {name: getattr(entry, name) for name in (*ENTRY, "actor", "note")} | {"result": result(entry)}
            for entry in instance.history
        ],
    }
