"""Running totals of the history, for the metrics. Each entry is counted once, whichever process counts it.

Nothing is added to a checkpoint: the totals follow the history by its ids, and are stored with their place in it.
"""

import operator
import time
from bisect import bisect_left
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

from django.db.models import Max, Q
from pydantic import TypeAdapter

from sagas.execution import runtime
from sagas.models import FAILURES, Bookmark, HistoryEntry

BOUNDS = (0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 60, 300)
BATCH = 5_000
MAX_GAPS = 200
LONGEST_TRANSACTION = 3_600


@dataclass
class Series:
    buckets: list[int] = field(default_factory=lambda: [0] * (len(BOUNDS) + 1))
    seconds: float = 0
    failures: dict[str, int] = field(default_factory=lambda: dict.fromkeys(FAILURES, 0))


@dataclass
class Tally:
    last: int
    # Ids are given out before the commit, so one that is missing may yet appear: (first, last, when it was missed).
    gaps: list[tuple[int, int, float]] = field(default_factory=list)
    steps: dict[str, Series] = field(default_factory=dict)  # by "type/step/direction"; no name has a slash

    def count(self, rows: list[tuple[Any, ...]], now: float) -> None:
        for id, type, step, undo, event, seconds, attempt in rows:
            if id > self.last + 1:
                self.gaps.append((self.last + 1, id - 1, now))
            elif id <= self.last:
                self.gaps = [part for gap in self.gaps for part in _without(gap, id)]
            self.last = max(self.last, id)
            if (timed := attempt and seconds is not None) or event in FAILURES:  # a wait makes no attempt
                name = f"{type}/{step}/{'compensation' if undo else 'action'}"
                series = self.steps.get(name) or self.steps.setdefault(name, Series())
                if event in FAILURES:
                    series.failures[event] += 1
                if timed:
                    series.buckets[bisect_left(BOUNDS, seconds)] += 1
                    series.seconds += seconds
        self.gaps = [gap for gap in self.gaps if gap[2] > now - LONGEST_TRANSACTION][-MAX_GAPS:]


_ADAPTER = TypeAdapter(Tally)


def update(budget: float = 0) -> Tally:
    """Count a batch of new entries, and more for `budget` seconds. Returns totals that are stored, so never fall."""
    until = time.monotonic() + budget
    entries = HistoryEntry.objects.order_by("id")
    rows = entries.values_list("id", "saga__type", "step", "compensation", "event", "seconds", "attempt")
    while True:
        text = _stored()
        tally = _ADAPTER.validate_json(text)
        gaps = reduce(operator.or_, (Q(id__range=gap[:2]) for gap in tally.gaps), Q())
        late = list(rows.filter(gaps)[:BATCH]) if gaps else []
        new = list(rows.filter(id__gt=tally.last)[:BATCH])
        tally.count([*late, *new], runtime.current.now())
        counted = _ADAPTER.dump_json(tally).decode()
        if counted != text and not Bookmark.objects.filter(name="tally", text=text).update(text=counted):
            return _ADAPTER.validate_json(_stored())  # someone else has counted them
        if len(new) < BATCH or time.monotonic() >= until:
            return tally


def _stored() -> str:
    if text := Bookmark.objects.filter(name="tally").values_list("text", flat=True).first():
        return text
    # Begin near the end: years of history counted in a few minutes would show as a storm.
    latest = HistoryEntry.objects.aggregate(latest=Max("id"))["latest"] or 0
    text = _ADAPTER.dump_json(Tally(max(latest - BATCH, 0))).decode()
    return Bookmark.objects.get_or_create(name="tally", defaults={"text": text})[0].text


def _without(gap: tuple[int, int, float], id: int) -> list[tuple[int, int, float]]:
    first, last, missed = gap
    parts = [(first, id - 1, missed), (id + 1, last, missed)] if first <= id <= last else [gap]
    return [part for part in parts if part[0] <= part[1]]
