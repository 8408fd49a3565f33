"""What applications and operators ask of one saga."""

from collections.abc import Iterator
from contextlib import suppress
from uuid import UUID

from sagas import values
from sagas.core.happenings import Cancel, Request, Resolve, Resume, Signal
from sagas.core.plan import Kind, Plan
from sagas.core.state import Progress
from sagas.engine import store
from sagas.engine.apply import Change, after_commit, announce, apply, apply_once
from sagas.engine.store import Row
from sagas.errors import InvalidValue, NotAllowed
from sagas.models import SagaInstance

MAX_NOTE = 2_000


class Overtaken(Exception):
    """The row is no longer at the version that the request was meant for, so nothing was done."""


def ask(instance: SagaInstance, request: Request, version: int | None = None) -> Change:
    """Apply a request and refresh the instance. With `version`, apply it to that one or raise `Overtaken`."""
    request.actor = values.clean(str(request.actor or ""))
    request.note = values.clean(str(request.note or ""), MAX_NOTE)
    row = store.read(instance.id)
    if isinstance(request, Signal):
        _check_wait(row, request.name)
    if version is None:
        change = apply(row, request)
    elif row.version != version or not (change := apply_once(row, request)):  # type: ignore[assignment]
        raise Overtaken
    after_commit(announce, change)
    instance.refresh_from_db()
    return change


def demand(instance: SagaInstance, request: Request, version: int | None = None) -> set[UUID | None]:
    """Ask, and return the sagas that were helped, or raise `NotAllowed`. A `Resume` goes on to the FAILED children."""
    change = ask(instance, request, version)
    helped: set[UUID | None] = set() if change.decision.refusal else {instance.id}
    for child in held_up_by(instance.id, change.row.plan, change.row.progress) if isinstance(request, Resume) else ():
        theirs = apply(child, request)
        after_commit(announce, theirs)
        if child.id in helped or not theirs.decision.refusal:
            helped |= {child.id, child.parent}
    if not helped:
        raise NotAllowed(change.decision.refusal)
    return helped


def held_up_by(saga: UUID, plan: Plan, progress: Progress) -> Iterator[Row]:
    """The FAILED children that a saga waits for, each after its own. One that cannot be read is passed over."""
    calls = {plan.nodes[at].name: call for at, call in progress.calls.items()}
    steps = [step for step, call in calls.items() if call.blocked]
    for child in SagaInstance.objects.failed().filter(parent=saga, parent_step__in=steps).values_list("id", flat=True):
        with suppress(SagaInstance.DoesNotExist, ValueError, IndexError):
            row = store.read(child)
            yield from held_up_by(row.id, row.plan, row.progress)
            yield row


def cancel(instance: SagaInstance, reason: str, actor: str, note: str) -> bool:
    request = Cancel(values.clean(str(reason or "cancelled"), values.MAX_NAME), actor=actor, note=note)
    return bool(ask(instance, request).row.progress.cause)


def signal(instance: SagaInstance, name: str, payload: object, actor: str, note: str) -> bool:
    request = Signal(name, values.dump(payload, "payload"), actor=actor, note=note)
    return not ask(instance, request).decision.refusal


def resume(instance: SagaInstance, actor: str, note: str) -> None:
    demand(instance, Resume(actor=actor, note=note))


def resolve(instance: SagaInstance, step: str, happened: bool, result: object, actor: str, note: str) -> None:
    if not isinstance(happened, bool):
        raise InvalidValue(f"happened must be True or False, not {happened!r}.")
    demand(instance, Resolve(step, happened, values.dump(result, "result"), actor=actor, note=note))


def _check_wait(row: Row, name: str) -> None:
    waits = [node.name for node in row.plan.nodes if node.kind is Kind.WAIT]
    if name not in waits:
        raise InvalidValue(f'Saga "{row.type}" has no WaitFor named {name!r}. It has: {", ".join(waits) or "none"}.')
