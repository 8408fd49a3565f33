"""A `Child` node starts its children, looks at them, and waits to be woken. Any of that may be repeated."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import islice
from typing import Any
from uuid import UUID

from django.db.models import QuerySet

from sagas.core.plan import Node
from sagas.core.progress import State
from sagas.core.triggers import AttemptReport, Cancel, CleanedUp, Heartbeat, NotYet, Succeeded
from sagas.definition import functions
from sagas.definition.registry import input_type_of
from sagas.definition.steps import Child
from sagas.errors import Abandoned, InvalidValue, Reject
from sagas.execution import new_sagas, runtime
from sagas.execution.apply import apply, apply_and_send, create_and_send
from sagas.execution.attempt import Attempt
from sagas.execution.handlers.base import Handler
from sagas.models import HistoryEntry, SagaInstance
from sagas.serialization import values
from sagas.serialization.inputs import StoredInput
from sagas.serialization.text import clean
from sagas.storage import store
from sagas.storage.backends import backend_for

MAX_CHILDREN = 100_000
HEARTBEAT_EVERY = 10  # seconds, while a large family is being cancelled
COMPENSATING, COMPENSATED = State.COMPENSATING.value, State.COMPENSATED.value

Children = QuerySet[SagaInstance]


class ChildHandler(Handler):
    waiting_words = "is waiting for its children"
    mermaid_shape = "[[%s]]"

    def run(self, attempt: Attempt) -> AttemptReport:
        children = _children_of(attempt)
        if attempt.call.undo:
            _cancel(attempt, children)
            return _not_yet_if_any(attempt, children.exclude(state=COMPENSATED)) or Succeeded(attempt.token)

        undone = children.filter(state=COMPENSATED)
        if not children.exists():
            _start(attempt, dict(enumerate(_inputs(attempt))), replacing=[])
        elif attempt.call.resumed:  # past the pivot, a person has asked for the undone children to be run again
            # By id from here on: more may be undone meanwhile, and those have no replacement yet.
            positions = dict(undone.values_list("id", "position"))
            _start(attempt, {position: store.read_input(id) for id, position in positions.items()}, list(positions))
        not_yet = _not_yet_if_any(
            attempt, children.filter(ended_at=None)
        )  # first: a child that ends later wakes us again
        if (reason := undone.values_list("reason", flat=True).first()) is not None:
            raise Reject(reason)
        return not_yet or Succeeded(attempt.token, _results(children, as_list=attempt.function.each is not None))

    def clean_up(self, attempt: Attempt) -> AttemptReport:
        """Stop the children that are still open, unless the step is past the pivot and so still needs them."""
        if not attempt.row.plan.must_succeed(attempt.call.id.node):
            _cancel(attempt, _children_of(attempt).filter(ended_at=None))
        return CleanedUp(attempt.token)

    def describe(self, node: Node, action: object) -> str:
        if not isinstance(action, Child):
            return ""
        return f"child {action.saga.name}{', one for each item' if action.each else ''}"

    def describe_undo(self, undo: object) -> str:
        return "undo the children"


def _children_of(attempt: Attempt) -> Children:
    """The step's children, but for any that has been replaced and so has no position."""
    return SagaInstance.objects.filter(parent=attempt.row.id, parent_step=attempt.step, position__isnull=False)


def _inputs(attempt: Attempt) -> list[StoredInput]:
    child: Child[Any] = attempt.function
    if child.input:
        return [child.saga.dump_input(functions.call(child.input, attempt.context()))]
    if child.each is None:
        return [child.saga.input_type.inherit(input_type_of(attempt.row.type), store.read_input(attempt.row.id))]
    items = child.each(attempt.context())
    if not isinstance(items, Iterable):
        functions.refuse_deferred_work(items, child.each)  # says so if it is async
    inputs = list(islice(items, MAX_CHILDREN + 1))
    if len(inputs) > MAX_CHILDREN:
        raise InvalidValue(f'Child "{child.name}" has more than {MAX_CHILDREN:,} items. Start them in batches.')
    return [child.saga.dump_input(input) for input in inputs]


def _start(attempt: Attempt, inputs: dict[Any, StoredInput], replacing: list[UUID]) -> None:
    """Start a child for each position, all or none."""

    def new_child(position: int, input: StoredInput) -> new_sagas.NewSaga:
        saga = new_sagas.from_definition(attempt.function.saga, input)
        saga.row.parent_id, saga.row.parent_step, saga.row.position = attempt.row.id, attempt.step, position
        saga.row.progress.parent_waits = True
        return saga

    def start_all() -> None:
        for saga_id in replacing:
            SagaInstance.objects.filter(id=saga_id).update(position=None)
        create_and_send([new_child(position, input) for position, input in inputs.items()])
        # The heartbeat checks that we still own the call: an abandoned attempt must not start children after its undo.
        if apply(attempt.row, Heartbeat(attempt.token)).decision.refusal:
            raise Abandoned

    backend_for().atomically(start_all, attempt.token)


def _cancel(attempt: Attempt, children: Children) -> None:
    reason = attempt.row.progress.undo_reason or attempt.call.reason or "cancelled"
    going_forward = children.exclude(state__in=(COMPENSATING, COMPENSATED))
    last_heartbeat = runtime.current.now()
    for saga_id in list(going_forward.order_by("-id").values_list("id", flat=True)):
        apply_and_send(saga_id, Cancel(reason, by_parent=True))
        if runtime.current.now() > last_heartbeat + HEARTBEAT_EVERY:
            last_heartbeat = runtime.current.now()
            attempt.heartbeat()


def _not_yet_if_any(attempt: Attempt, children: Children) -> NotYet | None:
    """`NotYet` if any of these children exist."""
    if not children.exists():
        return None
    failed = children.filter(state=State.FAILED.value).values_list("id", "last_error").first()
    return NotYet(attempt.token, clean(f"Child {failed[0]} needs a person. {failed[1]}") if failed else "")


def _results(children: Children, *, as_list: bool) -> str:
    by_child: dict[UUID, dict[str, Any]] = defaultdict(dict)
    entries = HistoryEntry.result_entries().filter(saga__in=children)
    for saga_id, step, text in entries.values_list("saga", "step", "result_json"):
        by_child[saga_id][step] = values.load(text or "null")
    results = [by_child[saga_id] for saga_id in children.order_by("position").values_list("id", flat=True)]
    return values.dump_unchecked(results if as_list else results[0])
