"""Deletes what ended longer ago than `SAGAS["RETENTION"]`, a small transaction at a time."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any
from uuid import UUID

from django.db import DEFAULT_DB_ALIAS, Error, connections, models
from django.db.models import ForeignObjectRel, Q, QuerySet

from sagas import conf, formats
from sagas.core.history import EntryType
from sagas.core.keys import barrier_key
from sagas.core.progress import ENDED
from sagas.definition.registry import subscribers
from sagas.errors import UnreadableSaga
from sagas.events.flows import subscriber_sagas
from sagas.execution import outbox, runtime
from sagas.models import Barrier, Bookmark, HistoryEntry, OutboxEvent, SagaInstance
from sagas.storage.backends import backend_for
from sagas.storage.times import to_datetime

BATCH = 200
LATE_REPORT_PERIOD = 86_400  # seconds for which an attempt that was given up may still report, whatever the period
UNCERTAIN_ENDS = (EntryType.FAILED.value, EntryType.TIMED_OUT.value, EntryType.CRASHED.value)

Deletions = Iterator[tuple[str, int]]


def prune(budget: float = math.inf) -> Counter[str]:
    """Prune for about `budget` seconds, and return how many sagas and events went. The next call goes on."""
    deleted: Counter[str] = Counter(sagas=0, events=0)
    if (period := conf.retention()) is None:
        return deleted
    if budget == math.inf:  # all of it, so also what an earlier call has stepped over
        Bookmark.objects.filter(name__startswith="prune ").delete()
    cutoff = to_datetime(runtime.current.now() - period)
    roots = SagaInstance.objects.filter(parent=None, due_at=None, ended_at__lt=cutoff)
    walks = [
        _walk(state, sagas, "ended_at", partial(_prune_sagas, cutoff))
        for state in ENDED
        if (sagas := roots.filter(state=state)).exists()
    ]
    for alias in outbox.databases():
        events = OutboxEvent.objects.using(alias).where_relayed(True).filter(created_at__lt=cutoff)
        with suppress(Error):  # one service's outage is no reason to stop
            if events.exists():
                walks.append(_walk(f"events in {alias}", events, "created_at", partial(_prune_events, alias)))
    end = time.monotonic() + budget
    for done, walk in enumerate(walks):  # each has its share of the time left, so a flood of one kind starves no other
        now = time.monotonic()
        until = now + (end - now) / (len(walks) - done)
        for kind, count in walk:
            deleted[kind] += count
            if time.monotonic() > until:
                break
    return deleted


def _walk(name: str, rows: QuerySet[Any], by: str, delete: Callable[[list[UUID]], Deletions]) -> Deletions:
    """Offer the rows for deletion, oldest first. A bookmark steps over those that are kept, until the walk ends."""
    mark = Bookmark.objects.filter(name=f"prune {name}")
    place = mark.values_list("text", flat=True).first()
    while True:
        ahead = rows.filter(**{f"{by}__gt": datetime.fromisoformat(place)}) if place else rows
        if ids := list(ahead.order_by(by).values_list("id", flat=True)[:BATCH]):
            yield from delete(ids)
        if len(ids) < BATCH:
            if place:
                mark.delete()
            return
        if kept := rows.filter(id__in=ids).aggregate(last=models.Max(by))["last"]:
            place = kept.isoformat()
            Bookmark.objects.update_or_create(name=f"prune {name}", defaults={"text": place})
            yield "sagas", 0  # so that the caller can look at the clock


def _prune_sagas(cutoff: datetime, roots: list[UUID]) -> Deletions:
    """A family goes together or not at all. Its root goes last, so what an interruption leaves is found again."""
    root_of, level, kept = {root: root for root in roots}, roots, _undelivered(roots)
    while level:
        children = []
        for some in _batches(level):
            kept.update(root_of[saga] for saga in _must_keep(some, cutoff))
            for child, parent in SagaInstance.objects.filter(parent__in=some).values_list("id", "parent"):
                root_of[child] = root_of[parent]
                children.append(child)
        level = [child for child in children if root_of[child] not in kept]
    doomed = [saga for saga, root in reversed(root_of.items()) if root not in kept]
    # Delete a tenth at least before yielding: a call that stops here has to read the whole family again.
    for share in _batches(doomed, len(doomed) // 10):
        deleted = 0
        for some in _batches(share):
            _prune_barriers(some)
            deleted += _delete(SagaInstance, DEFAULT_DB_ALIAS, some)
        yield "sagas", deleted


def _must_keep(sagas: Sequence[UUID], cutoff: datetime) -> Iterator[UUID]:
    rows = SagaInstance.objects.filter(id__in=sagas)
    in_use = Q(ended_at=None) | Q(ended_at__gte=cutoff) | Q(due_at__isnull=False)
    yield from rows.filter(in_use | Q(format_version__gt=formats.CURRENT)).values_list("id", flat=True)
    recent = rows.filter(ended_at__gt=to_datetime(runtime.current.now() - LATE_REPORT_PERIOD))
    for saga, progress, format_version in recent.values_list("id", "progress", "format_version"):
        if _may_report(progress, format_version):
            yield saga
    yield from _referenced_by_other_apps(SagaInstance, sagas)


def _may_report(progress: str, format_version: int) -> bool:
    """Whether the saga has an attempt that was given up, and has not been heard from."""
    try:
        return bool(formats.load_progress(progress, format_version).abandoned_attempts)
    except UnreadableSaga:
        return True


def _referenced_by_other_apps(model: type[models.Model], ids: Sequence[UUID]) -> Iterator[UUID]:
    """Pruning deletes none of the host's rows, and breaks none of its constraints."""
    for relation in host_relations(model):
        key: Any = relation.field
        is_unenforced = relation.on_delete is models.DO_NOTHING and not key.db_constraint
        if relation.on_delete is not models.SET_NULL and not is_unenforced:
            yield from key.model._base_manager.filter(**{f"{key.name}__in": ids}).values_list(key.attname, flat=True)


def _delete(model: type[models.Model], alias: str, ids: Sequence[UUID]) -> int:
    """Delete the rows that the host has no key to, and count them. The lock keeps a new key from arriving unseen."""
    rows = model._base_manager.using(alias).only("id")

    def work() -> int:
        free = set(ids)
        if host_relations(model):
            locked = list(rows.filter(id__in=ids).select_for_update().values_list("id", flat=True))
            free -= set(_referenced_by_other_apps(model, locked))
        rows.filter(id__in=free).delete()
        return len(free)

    return backend_for(alias).atomically(work)


def host_relations(model: type[models.Model] = SagaInstance) -> list[ForeignObjectRel]:
    """The keys that other apps' models have to this one."""
    return [
        field
        for field in model._meta.get_fields(include_hidden=True)
        if isinstance(field, models.ManyToOneRel) and field.field.model._meta.app_label != "sagas"
    ]


def _undelivered(sagas: list[UUID]) -> set[UUID]:
    """Subscribers whose event is not yet marked as relayed. Their key is all that stops a second delivery."""
    keyed = SagaInstance.objects.filter(id__in=sagas, type__in=[saga.name for saga in subscribers()])
    events: dict[UUID, UUID] = {}
    for saga, key in keyed.values_list("id", "key"):
        with suppress(ValueError):
            events[saga] = UUID(key or "")
    unrelayed = (
        OutboxEvent.objects.where_relayed(False).filter(id__in=set(events.values())).values_list("id", flat=True)
    )
    try:
        waiting = {id for alias in outbox.databases() for id in unrelayed.using(alias)}
    except Error:
        return set(events)
    return {saga for saga, event in events.items() if event in waiting}


def _prune_barriers(sagas: Sequence[UUID]) -> None:
    """Delete their barriers. One is kept if any attempt of its step ended uncertainly, and so may yet need barring."""
    entries = HistoryEntry.objects.filter(saga__in=sagas).exclude(mode__in=("", DEFAULT_DB_ALIAS))
    rows = list(entries.values_list("mode", "saga", "step", "turn", "event"))
    doubted = {(saga, step) for _, saga, step, _, event in rows if event in UNCERTAIN_ENDS}
    keys: dict[str, set[str]] = defaultdict(set)
    for alias, saga, step, turn, _ in rows:
        if (saga, step) not in doubted and alias in connections:
            keys[alias] |= {barrier_key(saga, step, turn, undo) for undo in (False, True)}
    for alias, all_keys in keys.items():
        for some in _batches(list(all_keys)):
            backend_for(alias).atomically(Barrier.objects.using(alias).filter(key__in=some).delete)


def _prune_events(alias: str, events: list[UUID]) -> Deletions:
    """An event stays while a subscriber's saga does, so that a flow with a FAILED subscriber can be found."""
    in_use = {
        saga.key
        for saga in subscriber_sagas(events, SagaInstance.objects.only("key", "type", "plan", "format_version"))
    }
    if done := [id for id in events if str(id) not in in_use]:
        yield "events", _delete(OutboxEvent, alias, done)


def _batches(items: Sequence[Any], at_least: int = 0) -> Iterable[Sequence[Any]]:
    size = max(BATCH, at_least)
    return (items[first : first + size] for first in range(0, len(items), size))
