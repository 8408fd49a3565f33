"""Gathers one saga's page, in a number of queries that depends on neither its history nor its family."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from django.apps import apps
from django.contrib.admin.utils import quote
from django.db import Error
from django.db.models import Case, When
from django.http import HttpRequest

from sagas.admin import drawing
from sagas.admin.base import ReadOnlyAdmin
from sagas.console import actions, saga_data, words
from sagas.core.history import EntryType
from sagas.core.progress import State
from sagas.definition.registry import definition_of
from sagas.execution import outbox
from sagas.models import INPUT_COLUMNS, HistoryEntry, OutboxEvent, SagaInstance
from sagas.recovery.retention import host_relations

ENTRIES = 100
CHILDREN = 10


@dataclass
class TimelineEntry:
    entry: HistoryEntry
    step: str
    event: str
    result: Any
    percent: int  # its duration, in hundredths of the longest
    task_url: str


def context(admin: ReadOnlyAdmin, request: HttpRequest, saga: SagaInstance) -> dict[str, Any]:
    row, legal = saga_data.readable_row(saga), actions.forecasts(saga)
    offered = [(action, forecast.effect) for action, forecast in legal.items() if not forecast.refusal]
    permitted = [(action, effect) for action, effect in offered if request.user.has_perm(action.permission)]
    family = SagaInstance.objects.filter(parent=saga.id).defer(*INPUT_COLUMNS)
    urgency = Case(When(state=State.FAILED.value, then=0), When(ended_at=None, then=1), default=2)
    return {
        "saga": saga,
        "plan": row and drawing.draw(saga, row.plan),
        "deadline": row and row.progress.can_be_undone and row.progress.deadline and words.when(row.progress.deadline),
        "past_pivot": row and row.progress.past_pivot and not saga.ended_at,
        "actions": permitted,
        "forbidden": [action.title for action, effect in offered if (action, effect) not in permitted],
        "no_resume": saga.state == State.FAILED and legal[actions.RESUME].refusal,
        "input": saga_data.mask(saga.context),
        "results": saga_data.results(saga),
        "locks": saga_data.locks(saga),
        "parent": SagaInstance.objects.filter(id=saga.parent_id).first() if saga.parent_id else None,
        "child_counts": saga_data.children(saga),
        "children": family.order_by(urgency, "position")[:CHILDREN],
        "related": list(_related(admin, request, saga)),
        "correlation": _correlation(saga),
        **_timeline(admin, request, saga),
    }


def _timeline(admin: ReadOnlyAdmin, request: HttpRequest, saga: SagaInstance) -> dict[str, Any]:
    before = request.GET.get("before", "")
    history = saga.history.filter(id__lt=int(before)) if before.isdecimal() and len(before) < 19 else saga.history
    latest = list(history.order_by("-id")[: ENTRIES + 1])
    entries = latest[:ENTRIES][::-1]
    longest = max((entry.seconds or 0 for entry in entries), default=0) or 1
    tasks = _task_results(admin, request, [entry.task_id for entry in entries if entry.task_id])

    def shown(entry: HistoryEntry) -> TimelineEntry:
        event, result = entry.event.replace("_", " "), saga_data.result(entry)
        if entry.event == EntryType.RESOLVED:
            event, result = f"resolved: {'happened' if result else 'did not happen'}", None
        percent = max(round((entry.seconds or 0) * 100 / longest), 2)
        return TimelineEntry(
            entry, words.label(entry.step, entry.compensation), event, result, percent, tasks.get(entry.task_id, "")
        )

    return {"timeline": list(map(shown, entries)), "earlier": len(latest) > ENTRIES and entries[0].id, "paged": before}


def _task_results(admin: ReadOnlyAdmin, request: HttpRequest, task_ids: list[str]) -> dict[str, str]:
    if not apps.is_installed("django_celery_results"):
        return {}
    found = _visible(admin, request, apps.get_model("django_celery_results.TaskResult"), task_id__in=task_ids)
    return {row.task_id: url for row, url in found}


def _related(admin: ReadOnlyAdmin, request: HttpRequest, saga: SagaInstance) -> Iterator[tuple[str, object, str]]:
    for relation in host_relations():
        model = relation.field.model
        for row, url in _visible(admin, request, model, most=10, **{relation.field.name: saga.id}):
            yield str(model._meta.verbose_name), row, url


def _visible(
    admin: ReadOnlyAdmin, request: HttpRequest, model: Any, most: int = ENTRIES, **where: Any
) -> list[tuple[Any, str]]:
    """The rows that this user could open in the admin, each with its address."""
    if not admin.admin_site.is_registered(model):
        return []
    theirs, page = admin.admin_site.get_model_admin(model), f"{model._meta.app_label}_{model._meta.model_name}_change"
    rows = theirs.get_queryset(request).filter(**where)[:most]
    return [(row, admin.url(page, quote(row.pk))) for row in rows if theirs.has_view_or_change_permission(request, row)]


def _correlation(saga: SagaInstance) -> str:
    """The flow of events that this saga is part of, if it can be told."""
    code = definition_of(saga.type)
    if code and code.listens_to and isinstance(saga.context, dict):
        return str(saga.context.get("correlation", ""))
    own = saga.key or str(saga.id)
    for alias in outbox.databases():
        with suppress(Error):  # a service's outage is when this page is needed most
            if OutboxEvent.objects.using(alias).filter(aggregateid=own).exists():
                return own
    return ""
