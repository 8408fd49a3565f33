"""Makes the rows of sagas that are about to be stored."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from uuid_utils.compat import uuid7

from sagas import formats
from sagas.core.calls import CallId
from sagas.core.decision import LateEffect
from sagas.core.progress import NodeRange, Progress
from sagas.definition.registry import LATE_SUFFIX, Definition, plan_of
from sagas.execution import runtime, signals
from sagas.serialization.inputs import StoredInput
from sagas.storage import store
from sagas.storage.rows import SagaRow


@dataclass
class NewSaga:
    row: SagaRow
    plan_text: str
    input: StoredInput
    input_digest: str | None = None
    error: str = ""  # sends it straight to a person

    @property
    def written_once(self) -> dict[str, Any]:
        input = self.input
        return {
            "plan": self.plan_text,
            "context": input.context,
            "input_json": input.exact,
            "input_digest": self.input_digest,
        }


def from_definition(
    definition: Definition, input: StoredInput, key: str | None = None, locks: Iterable[str] = ()
) -> NewSaga:
    definition.check_is_current()
    deadline = None if definition.deadline is None else runtime.current.now() + definition.deadline
    progress = Progress(calls=[], deadline=deadline, locks=sorted(locks))
    signals.saga_starting.send(None, trace=progress.trace)
    plan_text = definition.locked_plan_text if progress.locks else definition.plan_text
    # Version 7 ids sort by start, so new rows share index pages however large the table is.
    row = SagaRow(uuid7(), definition.name, plan_of(definition.name, plan_text), progress, key)
    return NewSaga(row, plan_text, input)


def for_late_effect(origin: SagaRow, effect: LateEffect) -> NewSaga:
    """An ended saga never changes state, so a late effect is undone by a one-step saga that is linked to it."""
    node = origin.plan.nodes[effect.call_id.node]
    node = replace(node, predecessors=None, branch=(), pivot=False, optional=False, reaches="")
    error = "" if node.undo_policy else "It may have taken effect after the saga was undone, and has no compensation."
    if effect.was_repeated:  # to compensate it could undo the effect that its saga means to keep
        node, error = (
            replace(node, undo_policy=None),
            "It answered after it was resolved as not happened, so may be doubled.",
        )
    turn = effect.call_id.turn
    progress = Progress(
        calls=[],
        undo_reason="late_effect",
        late_effect_of=str(origin.id),
        key_versions={CallId(0, turn): effect.key_version},
        succeeded=[NodeRange(0, 0, turn)] if node.undo_policy else [],
    )
    type, plan_text = origin.type + LATE_SUFFIX, formats.dump_plan([node])
    row = SagaRow(uuid7(), type, plan_of(type, plan_text), progress, parent_id=origin.id)
    return NewSaga(row, plan_text, store.read_input(origin.id), error=error)
