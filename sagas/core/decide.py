"""The one function that decides. It reads no clock and no database, and changes none of its arguments."""

from collections.abc import Callable, Sequence
from typing import Any

from sagas.core import claims, reports, requests, timers, transitions, triggers
from sagas.core.calls import Call, CallId
from sagas.core.decision import Decision
from sagas.core.history import EntryType
from sagas.core.phases import IN_A_QUEUE, IN_A_WAIT, ON_A_WORKER
from sagas.core.plan import Plan
from sagas.core.progress import ENDED, Progress, State
from sagas.core.triggers import Trigger


def decide(plan: Plan, progress: Progress, happened: Sequence[Trigger], now: float) -> Decision:
    """Work out what follows. The triggers after the first count only if the first is accepted."""
    decision = Decision(plan, progress.copy(), now)
    for trigger in happened:
        refusal = REACTIONS[type(trigger)](decision, trigger)
        transitions.advance(decision)
        if refusal and trigger is happened[0]:
            decision.refusal = refusal
            break
    decision.to_send = [call for call in decision.to_send if call.phase in IN_A_QUEUE]
    if _others_must_be_woken(progress, decision.progress):
        decision.progress.pending_notification = decision.progress.next_number()
    return decision


def _others_must_be_woken(before: Progress, after: Progress) -> bool:
    """A parent cares when its child ends, fails or stops being so. Those in line for a lock care only for the end."""
    if after.parent_waits:
        states = {before.state, after.state}
        return len(states) > 1 and not states.isdisjoint((*ENDED, State.FAILED))
    return bool(after.locks) and after.ended and not before.ended


def _begin(decision: Decision, begin: triggers.Begin) -> None:
    progress = decision.progress
    if begin.error:
        call = Call(CallId(0), undo=progress.is_compensating, reason="error")
        progress.calls.append(call)
        decision.record(EntryType.FAILED, call.id, error=begin.error)
        transitions.escalate(decision, call)
    elif not progress.is_compensating:  # a saga for a late effect begins with its compensation
        progress.join_counts = {CallId(root): 0 for root in decision.plan.roots}


def _wake(decision: Decision, wake: triggers.Wake) -> None:
    call = decision.progress.call_at(decision.plan.index[wake.step])
    if call and call.phase in IN_A_WAIT:
        transitions.enqueue(decision, call)
    elif call and call.phase in ON_A_WORKER:
        call.woken = True


def _notified(decision: Decision, notified: triggers.Notified) -> None:
    if decision.progress.pending_notification == notified.number:  # otherwise there is a newer one to send
        decision.progress.pending_notification = 0


# Each changes the decision, and returns its reason if it refuses.
REACTIONS: dict[type, Callable[[Decision, Any], str | None]] = {
    triggers.Begin: _begin,
    triggers.Tick: timers.tick,
    triggers.Wake: _wake,
    triggers.Notified: _notified,
    triggers.Crashed: claims.crashed,
    triggers.ClaimCall: claims.claim_call,
    triggers.ClaimNext: claims.claim_next,
    triggers.Heartbeat: claims.heartbeat,
    triggers.Succeeded: reports.take_report,
    triggers.Failed: reports.take_report,
    triggers.NotYet: reports.take_report,
    triggers.CleanedUp: reports.take_report,
    triggers.Cancel: requests.cancel,
    triggers.Signal: requests.signal,
    triggers.RetryNow: requests.retry_now,
    triggers.Resume: requests.resume,
    triggers.Resolve: requests.resolve,
}
