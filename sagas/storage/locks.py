"""Locks by name: one row for each saga's request, and at most one held row for each name."""

from collections.abc import Iterable
from uuid import UUID

from django.db import IntegrityError

from sagas.models import Lock
from sagas.storage.backends import backend_for
from sagas.storage.rows import SagaRow


def request(row: SagaRow) -> None:
    Lock.objects.bulk_create(Lock(name=name, saga_id=row.id) for name in row.progress.locks)


def take(row: SagaRow) -> bool:
    """Take all the saga's names, or none. Waiters go in the order of their ids, so they cannot form a ring."""
    requests = Lock.objects.filter(saga=row.id)
    if requests.filter(held=True).exists():
        return True
    if set(_first_in_line(row.progress.locks)) != {row.id}:
        return False
    try:
        backend_for().atomically(lambda: requests.update(held=True))
    except IntegrityError:  # a younger saga took a name before this request was committed
        return False
    return True


def release(row: SagaRow) -> list[UUID]:
    """Give the names back, and return who should try for them now."""
    backend_for().atomically(Lock.objects.filter(saga=row.id).delete)
    # Only after that commit: a request that this query misses will then find the names free for itself.
    return sorted(set(_first_in_line(row.progress.locks)))


def _first_in_line(names: Iterable[str]) -> list[UUID]:
    firsts = (Lock.objects.filter(name=name).order_by("saga").values_list("saga", flat=True)[:1] for name in names)
    return [saga_id for first in firsts for saga_id in first]
