"""One saga as plain data, with its secrets masked."""

from dataclasses import dataclass
from typing import Any

from django.conf import settings
from django.db.models import Count
from django.utils.module_loading import import_string

from sagas.console import words
from sagas.core.history import EntryType
from sagas.core.keys import action_key, idempotency_key
from sagas.core.phases import Phase
from sagas.errors import UnreadableSaga
from sagas.models import HistoryEntry, Lock, SagaInstance
from sagas.storage import store
from sagas.storage.rows import SagaRow

COLUMNS = ("id", "type", "key", "state", "reason", "last_error", "started_at", "updated_at", "ended_at", "parent_id")
ENTRY_FIELDS = ("at", "event", "step", "compensation", "attempt", "mode", "seconds", "error", "traceback", "task_id")


def mask(value: Any, name: str = "") -> Any:
    """Hide what Django's error reports would, by field name. A value with no fields of its own goes by `name`."""
    reporter = import_string(settings.DEFAULT_EXCEPTION_REPORTER_FILTER)()

    def masked(name: str, value: Any) -> Any:
        if name == settings.SESSION_COOKIE_NAME or reporter.hidden_settings.search(name):
            return reporter.cleansed_substitute
        if isinstance(value, dict):
            return {key: masked(key, item) for key, item in value.items()}
        return [masked("", item) for item in value] if isinstance(value, list) else value

    return masked("" if isinstance(value, dict) else name, value)


def result(entry: HistoryEntry) -> Any:
    """The masked result. A `Child` returns its children's results by step name, so the same rule holds inside it."""
    value = entry.result
    return value if value is None or entry.event == EntryType.RESOLVED else mask(value, entry.step)


def results(instance: SagaInstance) -> dict[str, Any]:
    return {step: None if value is None else mask(value, step) for step, value in instance.results.items()}


def readable_row(instance: SagaInstance) -> SagaRow | None:
    """None for a row that the engine cannot read, which is just the row that someone will want to see."""
    try:
        return store.row_of(instance)
    except UnreadableSaga:
        return None


def open_calls(instance: SagaInstance) -> list[tuple[str, str]]:
    """The open calls, each with what it is doing."""
    if instance.ended_at or not (row := readable_row(instance)):
        return []
    calls = [(row.plan.nodes[call.id.node], call) for call in row.progress.calls]
    return [(words.label(node.name, call.undo), words.activity(node, call)) for node, call in calls]


def keys(instance: SagaInstance) -> list[dict[str, str]]:
    """The idempotency keys under which a provider would know each stuck call, and the action that it undoes."""
    if not (row := readable_row(instance)):
        return []
    found = []
    for call in row.progress.calls:
        node = row.plan.nodes[call.id.node]
        if call.phase is Phase.STUCK and node.rules.may_call_outside and not call.claim.database:
            own = idempotency_key(row.id, node.name, call.id.turn, call.undo, call.key_version)
            found.append({"step": words.label(node.name, call.undo), "key": own})
            if call.undo:
                found.append({"step": node.name, "key": action_key(row.acts_for, node.name, call.id, row.progress)})
    return found


@dataclass
class LockQueue:
    """The sagas that want one lock."""

    name: str
    holder: SagaInstance | None
    waiting: int


def locks(instance: SagaInstance) -> list[LockQueue]:
    requests = Lock.objects.filter(name__in=Lock.objects.filter(saga=instance.id).values("name"))
    held = requests.filter(held=True).select_related("saga").defer("saga__context", "saga__input_json")
    holders = {lock.name: lock.saga for lock in held}
    sizes = requests.values_list("name").annotate(Count("id")).order_by("name")
    return [LockQueue(name, holders.get(name), size - (name in holders)) for name, size in sizes]


def children(instance: SagaInstance) -> list[dict[str, Any]]:
    """How many children each step has in each state. Those of no step undo a late effect."""
    counts = SagaInstance.objects.filter(parent=instance.id).values("parent_step", "state").annotate(count=Count("id"))
    return [dict(row) for row in counts.order_by("parent_step", "state")]


def summary(instance: SagaInstance) -> dict[str, Any]:
    calls = [{"step": step, "standing": activity} for step, activity in open_calls(instance)]
    return {name: getattr(instance, name) for name in COLUMNS} | {"current": calls}


def as_dict(instance: SagaInstance) -> dict[str, Any]:
    return summary(instance) | {
        "idempotency_keys": keys(instance),
        "input": mask(instance.context),
        "results": results(instance),
        "steps": [{"name": step.name, "state": step.state} for step in instance.steps]
        if readable_row(instance)
        else [],
        "locks": [
            {"name": lock.name, "holder": lock.holder and lock.holder.id, "waiting": lock.waiting}
            for lock in locks(instance)
        ],
        "children": children(instance),
        "history": [
            {name: getattr(entry, name) for name in (*ENTRY_FIELDS, "actor", "note")} | {"result": result(entry)}
            for entry in instance.history
        ],
    }
