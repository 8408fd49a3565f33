"""The operator that `explore` plays: one who finds out the truth, and helps only where a fault was the trouble."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from uuid import UUID

from sagas.core.calls import Call
from sagas.core.phases import Phase
from sagas.errors import NotAllowed
from sagas.models import SagaInstance
from sagas.storage import store
from sagas.storage.rows import SagaRow
from sagas.testing.attempts import SimulatedAttempt

MAX_VISITS = 10  # to one call: a failure that was planted for ever has to end somewhere

CallKey = tuple[UUID, int, bool]  # the saga, the node, and whether it is the compensation


def _key(row: SagaRow, call: Call) -> CallKey:
    return row.id, call.id.node, call.undo


class Operator:
    def __init__(self) -> None:
        self._hit_by_a_fault: set[CallKey] = set()
        self._visits: Counter[CallKey] = Counter()
        self._results: dict[tuple[CallKey, int], object] = {}  # of the calls that took effect, by key version

    def saw_fault(self, row: SagaRow, node: int, undo: bool) -> None:
        self._hit_by_a_fault.add((row.id, node, undo))
        if row.parent_id and row.parent_step:  # past its pivot, a parent is stuck when a fault undoes its child
            parent = store.read(row.parent_id)
            self.saw_fault(parent, parent.plan.index[row.parent_step], False)

    def saw_effect(self, simulated: SimulatedAttempt) -> None:
        row, call = simulated.attempt.row, simulated.attempt.call
        self._results[_key(row, call), call.key_version] = simulated.result

    def fix_one(self, rows: Sequence[SagaRow]) -> tuple[SagaRow, str] | None:
        """See to one call that faults left stuck, and say what was done. One stuck by itself is the saga's bug."""
        for row in rows:
            for call in row.progress.calls:
                key = _key(row, call)
                if call.phase is Phase.STUCK and key in self._hit_by_a_fault and self._visits[key] < MAX_VISITS:
                    self._hit_by_a_fault.remove(key)
                    self._visits[key] += 1
                    return row, self._resume_or_resolve(row, call)
        return None

    def _resume_or_resolve(self, row: SagaRow, call: Call) -> str:
        instance, step = SagaInstance.objects.get(id=row.id), row.plan.nodes[call.id.node].name
        if not (call.rejected and call.unknown_attempts):  # it would only be refused again, and stay unknown
            with suppress(NotAllowed):
                instance.resume()
                resumed = store.row_of(instance).progress.call(call.id)
                if not resumed or resumed.phase is not Phase.STUCK:
                    return "resumed it"
        effect = (_key(row, call), call.key_version)
        happened = not call.claim.database and effect in self._results
        instance.resolve(step, happened, None if call.undo else self._results.get(effect))
        return f"found out that {step} had {'' if happened else 'not '}happened, and resolved it so"
