"""An attempt says how it went: in time, or after it was given up."""

from sagas.core import transitions
from sagas.core.calls import AbandonedAttempt, Call
from sagas.core.claims import ATTEMPT_ABANDONED
from sagas.core.decision import Decision, LateEffect
from sagas.core.history import Entry, EntryType
from sagas.core.phases import Move, Phase
from sagas.core.progress import PendingCompensation
from sagas.core.triggers import AttemptReport, CleanedUp, Failed, NotYet, Succeeded


def take_report(decision: Decision, report: AttemptReport) -> str | None:
    progress = decision.progress
    if not (call := progress.claimed_with(report.token)):
        abandoned = progress.abandoned_attempts.pop(report.token, None)
        if abandoned and isinstance(report, Succeeded | Failed):
            return _report_late(decision, abandoned, report)
        return ATTEMPT_ABANDONED
    match report:
        case Succeeded():
            transitions.succeed(decision, call, report.result)
        case Failed():
            transitions.fail(decision, call, report)
        case NotYet():
            _wait(decision, call, report)
        case CleanedUp():
            call.open_barrier, call.open_children = "", False
            transitions.stop_trying(decision, call)
    return None


def _wait(decision: Decision, call: Call, report: NotYet) -> None:
    if decision.progress.is_compensating and not call.undo:  # the saga turned back while the call was looking
        decision.record(EntryType.INTERRUPTED, call)
        transitions.stop_trying(decision, call)
        return
    if report.failed_child_error and call.phase is not Phase.RECHECKING:
        call.reason = "error"
        decision.record(EntryType.STUCK, call, error=report.failed_child_error)
    call.move(Move.BLOCK if report.failed_child_error else Move.WAIT)
    call.due, call.failures, call.resumed = None, 0, False
    call.attempt -= 1  # looking is not an attempt
    if call.woken:
        transitions.enqueue(decision, call)


def _report_late(decision: Decision, abandoned: AbandonedAttempt, report: Succeeded | Failed) -> str | None:
    """A late success is accepted only for a pivot or a stuck call. Any other late effect has to be undone."""
    node, call = decision.plan.nodes[abandoned.call_id.node], decision.progress.call(abandoned.call_id)
    own_call = call if call and (call.undo, call.key_version) == (abandoned.undo, abandoned.key_version) else None
    if isinstance(report, Failed) and report.entry_type is EntryType.REJECTED:
        if own_call and own_call.unknown_attempts:
            _reject_late(decision, own_call, report)
        return ATTEMPT_ABANDONED

    entry = Entry(EntryType.LATE, node.name, abandoned.call_id.turn, abandoned.undo, abandoned.attempt)
    decision.entries.append(entry)
    if isinstance(report, Failed):
        entry.error, entry.traceback = report.error, report.traceback
    else:
        entry.result_json = report.result
        if own_call and (node.pivot or own_call.phase is Phase.STUCK):
            transitions.succeed(decision, own_call, report.result)
            return None
    if not abandoned.undo:
        _undo_late_effect(decision, abandoned, call)
    return ATTEMPT_ABANDONED


def _reject_late(decision: Decision, call: Call, rejection: Failed) -> None:
    """A late rejection removes one doubt. With none left, a stuck pivot needs no person, and its saga is undone."""
    call.unknown_attempts -= 1
    is_stuck_pivot = call.phase is Phase.STUCK and decision.node(call).pivot and not call.undo
    if is_stuck_pivot and not (call.unknown_attempts or call.pending_cleanup):
        call.reason, call.rejected = rejection.reason, True
        decision.record(EntryType.REJECTED, call, error=rejection.error)
        transitions.stop_trying(decision, call)


def _undo_late_effect(decision: Decision, abandoned: AbandonedAttempt, call: Call | None) -> None:
    """Run the compensation once more, in this saga or in a new one. `call` is the node's open call, if it has one."""
    progress, call_id = decision.progress, abandoned.call_id
    node = decision.plan.nodes[call_id.node]
    if abandoned.key_version != progress.key_versions.get(call_id, 0):
        decision.late_effects.append(LateEffect(call_id, abandoned.key_version, was_repeated=True))
        return
    undo_has_begun = call is not None and call.undo and call.attempt > 0
    if (call and not undo_has_begun) or call_id in progress.to_undo():  # the effect is wanted, or will yet be undone
        return
    if node.undo_policy and not progress.outcome:
        progress.pending_compensations.append(PendingCompensation(call_id, progress.next_number()))
    elif node.undo_policy or node.pivot:
        decision.late_effects.append(LateEffect(call_id, abandoned.key_version))
