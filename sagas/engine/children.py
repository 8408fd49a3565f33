"""A `Child` node is a repeatable step that starts its children, looks at them, and waits to be woken."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import islice
from typing import TYPE_CHECKING, Any
from uuid import UUID

from django.db.models import QuerySet

from sagas import functions, values
from sagas.core.happenings import Cancel, Closed, Heartbeat, Pending, Report, Succeeded
from sagas.core.plan import ENGINE
from sagas.core.state import State
from sagas.engine import db, runtime, store
from sagas.engine.apply import after_commit, announce, apply, create, submit
from sagas.engine.starting import new_row
from sagas.errors import Abandoned, InvalidValue, Reject
from sagas.models import HistoryEntry, SagaInstance
from sagas.saga import input_type
from sagas.serialization.inputs import StoredInput
from sagas.steps import Child

if TYPE_CHECKING:
    from sagas.engine.attempts import Attempt

MAX_CHILDREN = 100_000
COMPLETED, COMPENSATING, COMPENSATED = State.COMPLETED.value, State.COMPENSATING.value, State.COMPENSATED.value


def run(attempt: "Attempt", child: Child[Any]) -> Report:
    call = attempt.call
    family = SagaInstance.objects.filter(parent=attempt.row.id, parent_step=attempt.node.name, position__isnull=False)
    if call.closing:
        if not attempt.row.plan.must_go_on(attempt.at):
            _recall(attempt, family.filter(ended_at=None))
        return Closed(call.token)
    if call.undo:
        _recall(attempt, family)
        return _wait(attempt, family.exclude(state=COMPENSATED)) or Succeeded(call.token, "null")

    undone = family.filter(state=COMPENSATED)
    if not family.exists():
        _spawn(attempt, child, list(enumerate(_inputs(attempt, child))), replaced=[])
    elif call.resumed:  # past the pivot, a person has asked for the undone children to be run again
        # By id from here on: more may be undone meanwhile, and those have no replacement yet.
        again = dict(undone.values_list("id", "position"))
        _spawn(attempt, child, [(position, store.read_input(id)) for id, position in again.items()], list(again))
    waiting = _wait(attempt, family.filter(ended_at=None))  # read first: a child that ends later wakes us again
    if (reason := undone.values_list("reason", flat=True).first()) is not None:
        raise Reject(reason)
    return waiting or Succeeded(call.token, _results(family, many=child.each is not None))


def _inputs(attempt: "Attempt", child: Child[Any]) -> list[StoredInput]:
    context, row = attempt.context(), attempt.row
    if child.input:
        return [child.saga.dump_input(functions.call(child.input, context))]
    if child.each is None:
        return [child.saga.input_type.inherit(input_type(row.type), store.read_input(row.id))]
    items = child.each(context)
    if not isinstance(items, Iterable):
        functions.finished(items, child.each)
    inputs = list(islice(items, MAX_CHILDREN + 1))
    if len(inputs) > MAX_CHILDREN:
        raise InvalidValue(f'Child "{child.name}" has more than {MAX_CHILDREN:,} items. Start them in batches.')
    return [child.saga.dump_input(input) for input in inputs]


def _spawn(attempt: "Attempt", child: Child[Any], inputs: list[tuple[Any, StoredInput]], replaced: list[UUID]) -> None:
    def work() -> None:
        for saga in replaced:
            SagaInstance.objects.filter(id=saga).update(position=None)
        changes = []
        for position, input in inputs:
            row = new_row(child.saga)
            row.parent, row.parent_step, row.position = attempt.row.id, attempt.node.name, position
            row.progress.watched = True
            if created := create(row, input):
                changes.append(created[0])
        # Guarded by the token: an attempt that was given up must not start children behind its own undo.
        if apply(attempt.row, Heartbeat(attempt.call.token)).decision.refusal:
            raise Abandoned
        after_commit(announce, *changes)

    db.atomically(ENGINE, work, attempt.call.token)


def _recall(attempt: "Attempt", family: QuerySet[SagaInstance]) -> None:
    reason = attempt.row.progress.cause or attempt.call.reason or "cancelled"
    beat = runtime.current.now()
    for saga in list(
        family.exclude(state__in=(COMPENSATING, COMPENSATED)).order_by("-id").values_list("id", flat=True)
    ):
        submit(saga, Cancel(reason, by_parent=True))
        if runtime.current.now() > beat + 10:
            beat = runtime.current.now()
            attempt.heartbeat()


def _wait(attempt: "Attempt", awaited: QuerySet[SagaInstance]) -> Pending | None:
    if not awaited.exists():
        return None
    stuck = awaited.filter(state=State.FAILED.value).values_list("id", "last_error").first()
    return Pending(attempt.call.token, values.clean(f"Child {stuck[0]} needs a person. {stuck[1]}") if stuck else "")


def _results(family: QuerySet[SagaInstance], *, many: bool) -> str:
    found: dict[UUID, dict[str, Any]] = defaultdict(dict)
    for saga, step, text in HistoryEntry.outcomes().filter(saga__in=family).values_list("saga", "step", "result_json"):
        found[saga][step] = values.load(text or "null")
    results = [found[saga] for saga in family.order_by("position").values_list("id", flat=True)]
    return values.wrap(results if many else results[0])
