"""An attempt says how it went: in time, or after it was given up."""

from sagas.core import flow
from sagas.core.calls import AbandonedAttempt, Call
from sagas.core.claims import GIVEN_UP
from sagas.core.decision import Decision, LateEffect
from sagas.core.history import Entry, EntryType
from sagas.core.phases import Move, Phase
from sagas.core.progress import PendingCompensation
from sagas.core.triggers import AttemptReport, CleanedUp, Failed, NotYet, Succeeded


def report(decision: Decision, report: AttemptReport) -> str | None:
    progress = decision.progress
    if not (call := progress.claimed_with(report.token)):
        abandoned = progress.abandoned_attempts.pop(report.token, None)
        if abandoned and isinstance(report, Succeeded | Failed):
            return _report_late(decision, abandoned, report)
        return GIVEN_UP
    match report:
        case Succeeded():
            flow.succeed(decision, call, report.result)
        case Failed():
            flow.fail(decision, call, report)
        case NotYet():
            _wait(decision, call, report)
        case CleanedUp():
            call.open_barrier, call.open_children = "", False
            flow.give_up(decision, call)
    return None


def _wait(decision: Decision, call: Call, report: NotYet) -> None:
    if decision.progress.cause and not call.undo:  # the saga turned back while the call was looking
        decision.record(EntryType.INTERRUPTED, call)
        flow.give_up(decision, call)
        return
    if report.failed_child and call.phase is not Phase.RECHECKING:
        call.reason = "error"
        decision.record(EntryType.STUCK, call, error=report.failed_child)
    call.move(Move.BLOCK if report.failed_child else Move.WAIT)
    call.due, call.failures, call.resumed = None, 0, False
    call.attempt -= 1  # looking is not an attempt
    if call.woken:
        flow.enqueue(decision, call)


def _report_late(decision: Decision, abandoned: AbandonedAttempt, report: Succeeded | Failed) -> str | None:
    """A late report is refused, unless it is a success that the saga cannot do without."""
    node, call = decision.plan.nodes[abandoned.call_id.node], decision.progress.call(abandoned.call_id)
    own_call = call if call and (call.undo, call.key_version) == (abandoned.undo, abandoned.key_version) else None
    if isinstance(report, Failed) and report.event is EntryType.REJECTED:
        if own_call and own_call.unknown_attempts:
            _reject_late(decision, own_call, report)
        return GIVEN_UP

    entry = Entry(EntryType.LATE, node.name, abandoned.call_id.turn, abandoned.undo, abandoned.attempt)
    decision.entries.append(entry)
    if isinstance(report, Failed):
        entry.error, entry.traceback = report.error, report.traceback
    else:
        entry.result_json = report.result
        if own_call and (node.pivot or own_call.phase is Phase.STUCK):
            flow.succeed(decision, own_call, report.result)
            return None
    if not abandoned.undo:
        _undo_late_effect(decision, abandoned, call)
    return GIVEN_UP


def _reject_late(decision: Decision, call: Call, rejection: Failed) -> None:
    """One attempt is now known to have changed nothing. A stuck pivot with no other in doubt needs no person."""
    call.unknown_attempts -= 1
    is_stuck_pivot = call.phase is Phase.STUCK and decision.node(call).pivot and not call.undo
    if is_stuck_pivot and not (call.unknown_attempts or call.pending_cleanup):
        call.reason, call.rejected = rejection.reason, True
        decision.record(EntryType.REJECTED, call, error=rejection.error)
        flow.give_up(decision, call)


def _undo_late_effect(decision: Decision, abandoned: AbandonedAttempt, call: Call | None) -> None:
    progress, call_id = decision.progress, abandoned.call_id
    node = decision.plan.nodes[call_id.node]
    if abandoned.key_version != progress.key_versions.get(call_id, 0):
        decision.late_effects.append(LateEffect(call_id, abandoned.key_version, was_repeated=True))
        return
    undo_has_begun = call is not None and call.undo and call.attempt > 0
    if (call and not undo_has_begun) or call_id in progress.to_undo():  # the effect is wanted, or will yet be undone
        return
    if node.undo and not progress.outcome:
        progress.pending_compensations.append(PendingCompensation(call_id, progress.next_number()))
    elif node.undo or node.pivot:
        decision.late_effects.append(LateEffect(call_id, abandoned.key_version))
