"""What applications and operators ask of one saga."""

from sagas import values
from sagas.core.decide import decide
from sagas.core.happenings import Cancel, Request, Resolve, Resume, Signal
from sagas.core.plan import Kind
from sagas.engine import runtime, store
from sagas.engine.apply import Change, after_commit, announce, apply, apply_once
from sagas.errors import InvalidValue, NotAllowed
from sagas.models import SagaInstance

MAX_NOTE = 2_000


def refusal(instance: SagaInstance, request: Request) -> str:
    """Why the instance, as it was loaded, would turn this request down; "" if it would not."""
    return decide(*instance.decode(), [request], runtime.current.now()).refusal


def ask(instance: SagaInstance, request: Request, version: int | None = None) -> Change:
    """Apply a request and refresh the instance. With `version`, raise `NotAllowed` if the saga has moved on."""
    request.actor, request.note = values.clean(request.actor), values.clean(request.note, MAX_NOTE)
    row = store.read(instance.id)
    if version is None:
        change = apply(row, request)
    elif row.version != version or not (change := apply_once(row, request)):  # type: ignore[assignment]
        raise NotAllowed("The saga has moved on since this was decided. Look at it again.")
    after_commit(announce, change)
    instance.refresh_from_db()
    return change


def cancel(instance: SagaInstance, reason: str, actor: str, note: str) -> bool:
    request = Cancel(values.clean(str(reason or "cancelled"), values.MAX_NAME), actor=actor, note=note)
    return bool(ask(instance, request).row.progress.cause)


def signal(instance: SagaInstance, name: str, payload: object, actor: str, note: str) -> bool:
    waits = [node.name for node in instance.decode()[0].nodes if node.kind is Kind.WAIT]
    if name not in waits:
        raise InvalidValue(
            f'Saga "{instance.type}" has no WaitFor named {name!r}. It has: {", ".join(waits) or "none"}.'
        )
    request = Signal(name, values.dump(payload, "payload"), actor=actor, note=note)
    return not ask(instance, request).decision.refusal


def resume(instance: SagaInstance, actor: str, note: str) -> None:
    change = ask(instance, Resume(actor=actor, note=note))
    nodes, calls = change.row.plan.nodes, change.row.progress.calls
    blocked = [nodes[at].name for at, call in calls.items() if call.blocked]
    children = list(SagaInstance.objects.failed().filter(parent=instance.id, parent_step__in=blocked))
    for child in children:
        resume(child, actor, note)
    if change.decision.refusal and not children:
        raise NotAllowed(change.decision.refusal)


def resolve(instance: SagaInstance, step: str, happened: bool, result: object, actor: str, note: str) -> None:
    if not isinstance(happened, bool):
        raise InvalidValue(f"happened must be True or False, not {happened!r}.")
    request = Resolve(step, happened, values.dump(result, "result"), actor=actor, note=note)
    if refused := ask(instance, request).decision.refusal:
        raise NotAllowed(refused)
