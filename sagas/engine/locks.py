"""Semantic locks: one row for each wish, and at most one held row for each name."""

from collections.abc import Iterable
from uuid import UUID

from django.db import IntegrityError

from sagas.core.plan import ENGINE
from sagas.engine import db
from sagas.engine.store import Row
from sagas.models import Lock


def wish(row: Row) -> None:
    Lock.objects.bulk_create(Lock(name=name, saga_id=row.id) for name in row.progress.locks)


def take(row: Row) -> bool:
    """Take all the saga's names, or none. Waiters go in the order of their ids, so they cannot form a ring."""
    mine = Lock.objects.filter(saga=row.id)
    if mine.filter(held=True).exists():
        return True
    if set(_first_in_line(row.progress.locks)) != {row.id}:
        return False
    try:
        db.atomically(ENGINE, lambda: mine.update(held=True))
    except IntegrityError:  # a younger saga took a name before this wish was committed
        return False
    return True


def release(row: Row) -> list[UUID]:
    """Give the names back, and return who should try for them now."""
    db.atomically(ENGINE, Lock.objects.filter(saga=row.id).delete)
    # Only after that commit: a wish that this query misses will then find the names free for itself.
    return sorted(set(_first_in_line(row.progress.locks)))


def _first_in_line(names: Iterable[str]) -> list[UUID]:
    firsts = (Lock.objects.filter(name=name).order_by("saga").values_list("saga", flat=True)[:1] for name in names)
    return [saga for first in firsts for saga in first]
