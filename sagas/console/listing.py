"""Finds sagas a page at a time, at a cost that does not grow with the table.

The table has only the indexes that the engine needs, since every saga would pay for another. So each
selection is read in the order of the index that serves it, and what no index serves is read a stretch at a time.
"""

import re
from dataclasses import dataclass
from itertools import islice
from typing import Any
from uuid import UUID

from django.core.exceptions import ValidationError
from django.db.models import Q, QuerySet

from sagas.console import words
from sagas.core.progress import ENDED
from sagas.errors import InvalidValue
from sagas.execution import runtime
from sagas.models import INPUT_COLUMNS, SagaInstance
from sagas.serialization.text import clean

PAGE = 50
MAX_SCAN = 50_000
OPEN, OVERDUE = ":open", ":overdue"  # no milestone's name has a colon
MAX_FOUND = 200
OVERDUE_AFTER = 30  # seconds after which work is overdue, a sweep stale, and a queue unserved


@dataclass
class Page:
    sagas: list[SagaInstance]
    next: str = ""  # the `after` of the following page, if there may be one
    partial: bool = False  # the stretch ended before the page was full
    capped: bool = False  # the search matches more than it can list
    max_scan = MAX_SCAN


@dataclass
class Selection:
    q: str = ""
    state: str = ""
    type: str = ""
    error: str = ""  # a `words.error_group_key`
    parent: str = ""

    def page(self, after: str = "", size: int = PAGE) -> Page:
        """The next sagas, latest first. Raises `InvalidValue` for a parent or an `after` that cannot be read."""
        found = search(self.q) if self.q.strip() else None
        try:
            sagas, by = self._indexed(found)
            sagas = sagas.order_by(f"-{by}", "-id").defer(*INPUT_COLUMNS)
            if after:
                value, _, id = after.rpartition("~")
                sagas = sagas.filter(**{f"{by}__lte": value}).exclude(**{by: value, "id__gte": id})
        except ValidationError as error:
            raise InvalidValue(" ".join(error.messages)) from None

        unindexed_filters = Q(type=self.type) if self.type else Q()
        unindexed_filters &= Q(
            *(Q(last_error__contains=part) for part in self.error.split(words.WILDCARD)[:20] if part)
        )
        scan_end = sagas.values_list(by, "id")[MAX_SCAN - 1 : MAX_SCAN].first() if self.type or self.error else None
        if scan_end:
            sagas = sagas.filter(**{f"{by}__gte": scan_end[0]}).exclude(**{by: scan_end[0], "id__lt": scan_end[1]})
        sagas = sagas.filter(unindexed_filters)
        if self.error:  # LIKE also matches other groups' errors, so compare exactly here
            errors = sagas.values_list("id", "last_error")
            alike = (id for id, error in errors if words.error_group_key(*words.split_error(error)) == self.error)
            sagas = sagas.filter(id__in=list(islice(alike, size + 1)))
        rows = list(sagas[: size + 1])
        last: Any = (getattr(rows[size - 1], by), rows[size - 1].id) if len(rows) > size else scan_end
        capped = len(found or ()) >= MAX_FOUND
        return Page(rows[:size], f"{last[0]}~{last[1]}" if last else "", bool(scan_end) and len(rows) <= size, capped)

    def _indexed(self, found: list[UUID] | None) -> tuple[QuerySet[SagaInstance], str]:
        every = SagaInstance.objects
        sagas: QuerySet[SagaInstance] = every.all()
        by = "id"
        if self.state == OVERDUE:
            sagas, by = overdue(), "started_at"
        elif self.state == OPEN:
            sagas, by = every.open(), "state"
        elif self.state in ENDED:
            sagas, by = every.ended().filter(state=self.state), "ended_at"
        elif self.state:
            sagas = every.open().filter(state=self.state)
        # Order by a column with no index, so that the planner uses the filter's index and does not walk the table.
        if self.parent:
            sagas, by = sagas.filter(Q(parent=self.parent.strip())), "started_at"
        if found is not None:
            sagas, by = sagas.filter(id__in=found), "started_at"
        return sagas, by


def overdue() -> QuerySet[SagaInstance]:
    """Sagas that the sweep or a worker should have seen to some time ago."""
    before = runtime.current.now() - OVERDUE_AFTER
    return SagaInstance.objects.filter(Q(due_at__lt=before) | Q(queued_at__lt=before))


def search(text: str) -> list[UUID]:
    """The sagas with this id or key, or else those whose id or key begins so."""
    if exact := find_exact(text):
        return exact
    text, sagas = clean(text.strip()), SagaInstance.objects
    following = sagas.filter(key__gte=text).order_by("key").values_list("key", "id")[:MAX_FOUND]
    found = [id for key, id in following if key and key.startswith(text)]
    if re.fullmatch(r"[0-9a-f]{8,32}", digits := _digits(text)):
        ids = [UUID(digits.ljust(32, filler)) for filler in "0f"]
        found += sagas.filter(id__range=ids).order_by("-id").values_list("id", flat=True)[:MAX_FOUND]
    return found


def find_exact(text: str) -> list[UUID]:
    text = clean(text, 1_000)
    wanted = Q(key__in={text, text.strip()})
    if re.fullmatch(r"[0-9a-f]{32}", digits := _digits(text)):
        wanted |= Q(id=digits) | Q(key=str(UUID(digits)))
    return list(SagaInstance.objects.filter(wanted).values_list("id", flat=True))


def _digits(text: str) -> str:
    return text.strip().strip("{}\"'").lower().replace("-", "")
