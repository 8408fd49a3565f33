"""The operator that `explore` plays: one who finds out the truth, and helps only where a fault was the trouble."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from uuid import UUID

from sagas.core.state import Phase
from sagas.engine import store
from sagas.engine.store import Row
from sagas.errors import NotAllowed
from sagas.models import SagaInstance
from sagas.testing.calls import Call

MAX_VISITS = 10  # to one call: a failure that was planted for ever has to end somewhere

Key = tuple[UUID, int, bool]


class Person:
    def __init__(self) -> None:
        self._struck: set[Key] = set()
        self._visits: Counter[Key] = Counter()
        self._effects: dict[tuple[Key, int], object] = {}

    def saw_fault(self, row: Row, at: int, undo: bool) -> None:
        self._struck.add((row.id, at, undo))
        if row.parent and row.parent_step:  # past its pivot, a parent is stuck when a fault undoes its child
            parent = store.read(row.parent)
            self.saw_fault(parent, parent.plan.index[row.parent_step], False)

    def saw_effect(self, call: Call) -> None:
        attempt = call.attempt
        self._effects[(attempt.row.id, attempt.at, attempt.call.undo), attempt.call.epoch] = call.result

    def attend(self, rows: Sequence[Row]) -> tuple[Row, str] | None:
        """See to one call that faults left stuck, and say what was done. One stuck by itself is the saga's bug."""
        for row in rows:
            for at, call in row.progress.calls.items():
                key = (row.id, at, call.undo)
                if call.phase is Phase.STUCK and key in self._struck and self._visits[key] < MAX_VISITS:
                    self._struck.remove(key)
                    self._visits[key] += 1
                    return row, self._mend(row, key)
        return None

    def _mend(self, row: Row, key: Key) -> str:
        instance = SagaInstance.objects.get(id=row.id)
        call, step = row.progress.calls[key[1]], row.plan.nodes[key[1]].name
        if not (call.rejected and call.unknown):  # it would only be refused again, and stay unknown
            with suppress(NotAllowed):
                instance.resume()
                if instance.decode()[1].calls[key[1]].phase is not Phase.STUCK:
                    return "resumed it"
        happened = not call.mode and (key, call.epoch) in self._effects
        instance.resolve(step, happened, None if call.undo else self._effects.get((key, call.epoch)))
        return f"found out that {step} had {'' if happened else 'not '}happened, and resolved it so"
