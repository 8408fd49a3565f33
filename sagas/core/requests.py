"""What people and applications may ask of a saga. Each function returns its reason if it refuses."""

from sagas.core import timers, transitions
from sagas.core.calls import Call, CallId
from sagas.core.decision import Decision
from sagas.core.history import EntryType
from sagas.core.phases import BEHIND_A_FAILED_CHILD, BETWEEN_ATTEMPTS, Phase
from sagas.core.triggers import Cancel, Resolve, Resume, RetryNow, Signal


def cancel(decision: Decision, request: Cancel) -> str | None:
    progress = decision.progress
    if progress.is_compensating:
        return "The saga is already being undone."
    if decision.plan.is_subscriber:
        return "A subscriber cannot be cancelled: its event has happened, and it may itself be an undo."
    if not (decision.plan.cancellable or request.by_parent):
        return "The saga's definition says that it cannot be cancelled."
    if not (progress.can_be_undone or request.by_parent):
        return "The saga has completed or is past its pivot."
    decision.record(EntryType.CANCELLED, actor=request.actor, note=request.note or request.reason)
    progress.undone_by_parent, progress.latest_error = request.by_parent, ""
    transitions.start_compensating(decision, request.reason)
    return None


def signal(decision: Decision, request: Signal) -> str | None:
    progress, node = decision.progress, decision.plan.index[request.name]
    timers.enforce_deadline(decision)  # the sweep may not have seen yet that it is too late
    if call := progress.call_at(node):
        timers.end_wait_if_due(decision, call)
    has_had_one = node in progress.early_signals or node in progress.finished_waits
    if progress.is_compensating or progress.outcome or has_had_one or (call and call.phase is not Phase.WAITING):
        return f'"{request.name}" has had its signal, or waits no longer.'
    decision.record(EntryType.SIGNALLED, call.id if call else CallId(node), actor=request.actor, note=request.note)
    if call:
        transitions.succeed(decision, call, request.payload)
    else:
        progress.early_signals[node] = request.payload
    return None


def retry_now(decision: Decision, request: RetryNow) -> str | None:
    backing_off = [call for call in decision.progress.calls if call.phase in BETWEEN_ATTEMPTS]
    for call in backing_off:
        decision.record(EntryType.RETRIED, call, actor=request.actor, note=request.note)
        transitions.enqueue(decision, call)
    return None if backing_off else "No step is waiting for a retry."


def resume(decision: Decision, request: Resume) -> str | None:
    calls = decision.progress.calls
    stuck = [call for call in calls if call.phase is Phase.STUCK]
    if not stuck:
        has_failed_child = any(call.phase in BEHIND_A_FAILED_CHILD for call in calls)
        nor_a_child = ", nor a child that can be resumed" if has_failed_child else ""
        return f"The saga has no stuck step of its own{nor_a_child}."
    resumable = [call for call in stuck if not _why_not_resume(decision, call)]
    for call in resumable:
        decision.record(EntryType.RESUMED, call, actor=request.actor, note=request.note)
        _try_again(decision, call)
    return None if resumable else _why_not_resume(decision, stuck[-1])


def _why_not_resume(decision: Decision, call: Call) -> str | None:
    node = decision.node(call)
    if call.undo and not node.undo_policy:
        return f'"{node.name}" has no compensation. Put its effect right, then resolve it.'
    if not call.undo and call.unknown_attempts and call.claim.max_attempts == 1:
        return f'"{node.name}" runs at most once and may have happened. Find out, then resolve it.'
    return None


def resolve(decision: Decision, request: Resolve) -> str | None:
    progress = decision.progress
    stuck = {decision.node(call).name: call for call in progress.calls if call.phase is Phase.STUCK}
    if not (call := stuck.get(request.step)):
        return f'"{request.step}" is not stuck. Stuck steps: {", ".join(stuck) or "none"}.'
    if refusal := _why_not_resolve(decision, call, request):
        return refusal
    finding = "true" if request.happened else "false"
    decision.record(EntryType.RESOLVED, call, result_json=finding, actor=request.actor, note=request.note)
    if request.happened:
        transitions.succeed(decision, call, request.result)
        return None

    node = decision.node(call)
    call.unknown_attempts = int(node.rules.starts_children and not call.undo)  # its children exist, whatever was found
    if node.pivot and not node.is_subscriber:
        transitions.stop_trying(decision, call)
        return None
    call.key_version = progress.next_number()
    if not call.undo:
        progress.key_versions[call.id] = call.key_version
    _try_again(decision, call)
    return None


def _why_not_resolve(decision: Decision, call: Call, request: Resolve) -> str | None:
    node = decision.node(call)
    if call.undo and not node.undo_policy and not request.happened:
        return f'"{node.name}" has no compensation to retry. Put its effect right, then resolve it as happened.'
    if call.undo and node.undo_policy and request.result != "null":
        return f'It is the compensation of "{node.name}" that is stuck, and that has no result. Did the undo happen?'
    if request.happened and node.rules.guards_next and request.result not in ("true", "false"):
        return f'"{node.name}" is a condition. Give true or false as its result.'
    return None


def _try_again(decision: Decision, call: Call) -> None:
    call.failures, call.resumed = 0, True
    # Retry the cleanup that failed, unless the call must succeed: then its next attempt reads the barrier for itself.
    if call.open_children or (call.open_barrier and not transitions.needs_a_person(decision, call)):
        transitions.clean_up(decision, call)
    else:
        transitions.begin(decision, call)
