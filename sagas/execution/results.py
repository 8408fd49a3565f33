"""A step's view of earlier results. They live in the history, and are read only when asked for."""

from collections.abc import Iterator, Mapping
from typing import Any

from sagas.core.history import EntryType
from sagas.models import HistoryEntry
from sagas.serialization import values
from sagas.storage.rows import SagaRow

SHORT_PLAN = 20  # up to this many steps, one query for all the results beats one for each


class Results(Mapping[str, Any]):
    def __init__(self, row: SagaRow) -> None:
        # A copy: what an attempt reads inside its transaction may be rolled back with it.
        self._row, self._known = row, dict(row.results)

    def __getitem__(self, step: str) -> Any:
        row = self._row
        if step not in self._known:
            self._known.update(
                HistoryEntry.results(row.acts_for, None if len(row.plan.nodes) <= SHORT_PLAN else [step])
            )
        return values.load(self._known[step])

    def __iter__(self) -> Iterator[str]:
        found = HistoryEntry.results(self._row.acts_for)
        self._known.update(found)
        return iter(found)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return repr(dict(self))

    def to_undo(self, step: str, turn: int) -> Any:
        """What the action returned in that turn, or else what an attempt reported after it was given up."""
        if turn == 0 and (result := self.get(step)) is not None:
            return result
        entries = HistoryEntry.objects.filter(saga=self._row.acts_for, step=step, turn=turn, compensation=False)
        reported = entries.filter(event__in=(EntryType.SUCCEEDED.value, EntryType.LATE.value))
        latest_first = reported.exclude(result_json=None).exclude(result_json="null").order_by("-id")
        found = sorted(latest_first, key=lambda entry: entry.event == EntryType.LATE)
        return found[0].result if found else None
