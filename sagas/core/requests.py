"""What people and applications may ask of a saga. Each reaction returns its reason if it refuses."""

from sagas.core import flow
from sagas.core import happenings as h
from sagas.core.flow import Decision
from sagas.core.happenings import Event
from sagas.core.plan import Kind
from sagas.core.state import CHILDREN, Call, Phase


def cancel(d: Decision, request: h.Cancel) -> str | None:
    p = d.progress
    if p.cause:
        return "The saga is already being undone."
    if d.plan.nodes[0].insist:
        return "A subscriber cannot be cancelled: its event has happened, and it may itself be an undo."
    if not (d.plan.cancellable or request.by_parent):
        return "The saga's definition says that it cannot be cancelled."
    if not (p.can_turn_back or request.by_parent):
        return "The saga has completed or is past its pivot."
    d.record(Event.CANCELLED, actor=request.actor, note=request.note or request.reason)
    p.recalled, p.error = request.by_parent, ""
    flow.halt(d, request.reason)
    return None


def signal(d: Decision, request: h.Signal) -> str | None:
    p, at = d.progress, d.plan.index[request.name]
    flow.check_deadline(d)
    if at in p.calls:
        flow.check_wait(d, at, p.calls[at])
    call = p.calls.get(at)
    if p.cause or p.outcome or at in p.heard or (call and call.phase is not Phase.WAITING):
        return f'"{request.name}" has had its signal, or waits no longer.'
    d.record(Event.SIGNALLED, at, actor=request.actor, note=request.note)
    if call:
        flow.succeed(d, at, call, request.payload)
    else:
        p.heard[at] = request.payload
    return None


def retry_now(d: Decision, request: h.RetryNow) -> str | None:
    resting = [(at, call) for at, call in d.progress.calls.items() if call.phase is Phase.BACKOFF]
    for at, call in resting:
        d.record(Event.RETRIED, at, call, actor=request.actor, note=request.note)
        flow.enqueue(d, at, call)
    return None if resting else "No step is waiting for a retry."


def resume(d: Decision, request: h.Resume) -> str | None:
    nor = ", nor a child that can be resumed" if any(call.blocked for call in d.progress.calls.values()) else ""
    refusal: str | None = f"The saga has no stuck step of its own{nor}."
    stuck = [(at, call) for at, call in d.progress.calls.items() if call.phase is Phase.STUCK]
    for at, call in stuck:
        node = d.plan.nodes[at]
        if call.undo and not node.undo:
            refusal = refusal and f'"{node.name}" has no compensation. Put its effect right, then resolve it.'
        elif call.unknown and call.budget == 1 and not call.undo:
            refusal = refusal and f'"{node.name}" runs at most once and may have happened. Find out, then resolve it.'
        else:
            refusal = None
            d.record(Event.RESUMED, at, call, actor=request.actor, note=request.note)
            _again(d, at, call)
    return refusal


def resolve(d: Decision, request: h.Resolve) -> str | None:
    p, at = d.progress, d.plan.index.get(request.step, -1)
    call = p.calls.get(at)
    if not call or call.phase is not Phase.STUCK:
        stuck = [d.plan.nodes[at].name for at, call in p.calls.items() if call.phase is Phase.STUCK]
        return f'"{request.step}" is not stuck. Stuck steps: {", ".join(stuck) or "none"}.'
    node = d.plan.nodes[at]
    if call.undo and not node.undo and not request.happened:
        return f'"{node.name}" has no compensation to retry. Put its effect right, then resolve it as happened.'
    if request.happened and node.kind is Kind.GATE and request.result not in ("true", "false"):
        return f'"{node.name}" is a condition. Give true or false as its result.'
    if call.undo and node.undo and request.result != "null":
        return f'It is the compensation of "{node.name}" that is stuck, and that has no result. Did the undo happen?'
    verdict = "true" if request.happened else "false"
    d.record(Event.RESOLVED, at, call, result_json=verdict, actor=request.actor, note=request.note)
    if request.happened:
        flow.succeed(d, at, call, request.result)
        return None
    call.unknown = int(node.kind is Kind.CHILD and not call.undo)
    if node.pivot and not node.insist:
        flow.give_up(d, at, call)
        return None
    call.epoch = p.next_serial()
    if not call.undo:
        p.epochs[at] = call.epoch
    _again(d, at, call)
    return None


def _again(d: Decision, at: int, call: Call) -> None:
    # A call that has to succeed goes back to work: its next attempt reads the barrier for itself.
    call.closing = call.closing and (call.loose == CHILDREN or not flow.needs_a_person(d, at, call))
    call.failures, call.resumed = 0, True
    flow.begin(d, at, call)
