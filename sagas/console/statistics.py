"""The overview's figures: what keeps going wrong, and how the last hours went."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from uuid import UUID

from sagas.console import words
from sagas.core.progress import ENDED
from sagas.execution import runtime
from sagas.models import FAILURES, HistoryEntry, SagaInstance
from sagas.storage.backends import backend_for
from sagas.storage.times import to_datetime

HOUR = 3_600
HOURS = 24
SAMPLE = 1_000  # of each kind of failure, the latest that are grouped


@dataclass
class Group:
    """Failures that look alike. The example is the latest."""

    type: str
    step: str
    event: str
    error: str
    example: UUID
    latest: datetime
    count: int = 0

    @property
    def filter(self) -> str:
        """What the `last_error` of each of its sagas is like."""
        return words.error_group_key(self.step, self.error)


def grouped(failures: Iterable[tuple[str, str, str, str, UUID, datetime]]) -> list[Group]:
    """Group (type, step, event, error, saga, time), given latest first. The largest group comes first."""
    groups: dict[tuple[str, str, str, str], Group] = {}
    for type, step, event, error, saga, at in failures:
        alike = (type, step, event, words.normalise_error(error))
        if alike not in groups:
            groups[alike] = Group(type, step, event, error.partition("\n")[0], saga, at)
        groups[alike].count += 1
    return sorted(groups.values(), key=lambda group: -group.count)


def by_last_error(sagas: Iterable[tuple[str, str, UUID, datetime]]) -> list[Group]:
    """Group (type, last error, id, time)."""
    split = ((type, *words.split_error(error), id, at) for type, error, id, at in sagas)
    return grouped((type, step, "", error, id, at) for type, step, error, id, at in split)


def needing_a_person() -> list[Group]:
    failed = SagaInstance.objects.failed().order_by("-id")
    return by_last_error(failed.values_list("type", "last_error", "id", "updated_at")[:SAMPLE])


def recent_failures() -> tuple[list[Group], bool]:
    """The last hours' failed attempts, errors before rejections, and whether there were more than the sample."""
    recent = HistoryEntry.objects.filter(at__gte=to_datetime(runtime.current.now() - HOURS * HOUR)).order_by("-at")
    groups, sampled = [], False
    for event in FAILURES:
        rows = recent.filter(event=event).values_list("saga__type", "step", "compensation", "error", "saga", "at")
        found = [(type, words.label(step, undo), event, *rest) for type, step, undo, *rest in rows[:SAMPLE]]
        groups += grouped(found)  # type: ignore[arg-type]
        sampled |= len(found) == SAMPLE
    return sorted(groups, key=lambda group: (group.event == "rejected", -group.count)), sampled


def outcomes() -> list[tuple[datetime, int, int]]:
    """For each of the last hours: its start, and how many sagas were completed and compensated in it."""
    backend, now = backend_for(), runtime.current.now()
    starts = [now - now % HOUR - back * HOUR for back in reversed(range(HOURS))]
    # Raw, because a count of each stretch of the index is several times quicker than grouping by the hour.
    count = "(SELECT COUNT(*) FROM saga_instance WHERE state = %s AND ended_at >= %s AND ended_at < %s)"
    params = [
        param
        for start in starts
        for state in ENDED
        for param in (state, backend.time_parameter(start), backend.time_parameter(start + HOUR))
    ]
    (counts,) = backend.fetch(f"SELECT {', '.join([count] * HOURS * len(ENDED))}", params)
    return list(zip(map(to_datetime, starts), counts[::2], counts[1::2], strict=True))
