"""What applications and operators ask of one saga."""

from collections.abc import Iterator
from contextlib import suppress
from uuid import UUID

from sagas.core.phases import BEHIND_A_FAILED_CHILD
from sagas.core.triggers import Cancel, Request, Resolve, Resume, Signal
from sagas.errors import InvalidValue, NotAllowed, UnreadableSaga
from sagas.execution.apply import Change, after_commit, apply, send_and_notify, try_to_apply
from sagas.models import SagaInstance
from sagas.serialization import values
from sagas.serialization.text import MAX_NAME, clean
from sagas.storage import store
from sagas.storage.rows import SagaRow

MAX_NOTE = 2_000


class RowChanged(Exception):
    """The row is no longer as the caller saw it, so nothing was done."""


def cancel(instance: SagaInstance, reason: str, actor: str, note: str) -> bool:
    request = Cancel(clean(str(reason or "cancelled"), MAX_NAME), actor=actor, note=note)
    return ask(instance, request).row.progress.is_compensating


def signal(instance: SagaInstance, name: str, payload: object, actor: str, note: str) -> bool:
    request = Signal(name, values.dump(payload, "payload"), actor=actor, note=note)
    return not ask(instance, request).decision.refusal


def resume(instance: SagaInstance, actor: str, note: str) -> None:
    ask_or_raise(instance, Resume(actor=actor, note=note))


def resolve(instance: SagaInstance, step: str, happened: bool, result: object, actor: str, note: str) -> None:
    if not isinstance(happened, bool):
        raise InvalidValue(f"happened must be True or False, not {happened!r}.")
    ask_or_raise(instance, Resolve(step, happened, values.dump(result, "result"), actor=actor, note=note))


def ask(instance: SagaInstance, request: Request, seen: SagaRow | None = None) -> Change:
    """Apply a request and refresh the instance. With `seen`, apply it to just that row or raise `RowChanged`."""
    request.actor = clean(str(request.actor or ""))
    request.note = clean(str(request.note or ""), MAX_NOTE)
    row = seen or store.read(instance.id)
    if isinstance(request, Signal):
        _check_has_wait(row, request.name)
    change = try_to_apply(row, request) if seen else apply(row, request)
    if change is None:
        raise RowChanged
    after_commit(send_and_notify, change)
    instance.refresh_from_db()
    # A refusal writes nothing, so no version guard has said whether it was decided on the latest row.
    if seen and change.row is seen and instance.version != seen.version:
        raise RowChanged
    return change


def ask_or_raise(instance: SagaInstance, request: Request, seen: SagaRow | None = None) -> set[UUID | None]:
    """Return the ids of the sagas that it changed, or raise `NotAllowed`. A `Resume` goes on to FAILED children."""
    change = ask(instance, request, seen)
    affected_ids: set[UUID | None] = set() if change.decision.refusal else {instance.id}
    for child in failed_children(change.row) if isinstance(request, Resume) else ():
        childs_change = apply(child, request)
        after_commit(send_and_notify, childs_change)
        if child.id in affected_ids or not childs_change.decision.refusal:
            affected_ids |= {child.id, child.parent_id}
    if not affected_ids:
        raise NotAllowed(change.decision.refusal)
    return affected_ids


def failed_children(parent: SagaRow) -> Iterator[SagaRow]:
    """The FAILED children that a saga waits for, each after its own. One that cannot be read is passed over."""
    blocked = [call for call in parent.progress.calls if call.phase in BEHIND_A_FAILED_CHILD]
    if not blocked:
        return
    steps = [parent.plan.nodes[call.id.node].name for call in blocked]
    children = SagaInstance.objects.failed().filter(parent=parent.id, parent_step__in=steps)
    for child_id in children.values_list("id", flat=True):
        with suppress(SagaInstance.DoesNotExist, UnreadableSaga):
            child = store.read(child_id)
            yield from failed_children(child)
            yield child


def _check_has_wait(row: SagaRow, name: str) -> None:
    waits = [node.name for node in row.plan.nodes if node.rules.takes_signal]
    if name not in waits:
        raise InvalidValue(f'Saga "{row.type}" has no WaitFor named {name!r}. It has: {", ".join(waits) or "none"}.')
