"""The one function that decides: (plan, progress, what happened, now) -> a decision."""

from collections.abc import Callable, Sequence
from typing import Any

from sagas.core import flow, requests
from sagas.core import happenings as h
from sagas.core.flow import Decision
from sagas.core.happenings import Event
from sagas.core.plan import PATIENT, PLAIN, Kind, Plan
from sagas.core.state import CHILDREN, ENDED, Call, Ghost, Phase, Progress, State

STALE = "The attempt was given up."


def decide(plan: Plan, progress: Progress, happenings: Sequence[h.Happening], now: float) -> Decision:
    """Work out what follows. The happenings after the first count only if the first is accepted."""
    d = Decision(plan, progress.copy(), now)
    for position, happening in enumerate(happenings):
        refusal = REACTIONS[type(happening)](d, happening)
        flow.advance(d)
        if refusal and not position:
            d.refusal = refusal
            break
    p = d.progress
    d.sends = [at for at in d.sends if at in p.calls and p.calls[at].phase is Phase.QUEUED]
    if (p.watched or p.locks) and _standing(p) != _standing(progress) and (p.watched or p.ended):
        p.news = p.next_serial()
    return d


def _standing(progress: Progress) -> str:
    state = progress.state
    return state if state in (*ENDED, State.FAILED) else ""


def _begin(d: Decision, begin: h.Begin) -> None:
    p = d.progress
    p.ahead = {} if p.cause else dict.fromkeys(d.plan.roots, 0)
    if begin.stuck:
        p.ahead = {}
        call = p.calls[0] = Call(undo=bool(p.cause), reason="error")
        d.record(Event.FAILED, 0, error=begin.stuck)
        flow.park(d, 0, call)


def _claim(d: Decision, claim: h.Claim) -> str | None:
    p, plan = d.progress, d.plan
    flow.check_deadline(d)
    for at in d.sends if claim.at is None else (claim.at,):
        call = p.calls.get(at)
        if not call or call.phase is not Phase.QUEUED or not plan.knows(at, call.undo):
            continue
        if call.queue == claim.queue if claim.at is None else call.undo == claim.undo:
            break
    else:
        return "Nothing is due that this worker can run."

    node, policy = plan.nodes[at], plan.policy(at, call.undo)
    if call.loose not in ("", CHILDREN, policy.mode):  # a deploy moved the step away from its open barrier
        call.closing = True
    call.phase, call.began, call.due, call.woken = Phase.RUNNING, d.now, d.now + (policy.timeout or 0), False
    call.token, call.message, call.task = claim.token, claim.message, claim.task
    if call.closing:
        call.mode, call.budget = PLAIN, PATIENT.attempts
        return None
    call.mode, call.budget = policy.mode, plan.retry(at, call.undo).attempts
    call.attempt += 1
    p.committed = p.committed or node.pivot
    if node.kind is Kind.CHILD and not call.undo:
        call.loose, call.unknown = CHILDREN, 1
    return None


def _report(d: Decision, report: h.Report) -> str | None:
    p = d.progress
    if not (owned := p.running(report.token)):
        ghost = p.ghosts.pop(report.token, None)
        return _late(d, ghost, report) if ghost and isinstance(report, h.Succeeded | h.Failed) else STALE
    at, call = owned
    if isinstance(report, h.Succeeded):
        flow.succeed(d, at, call, report.result)
    elif isinstance(report, h.Failed):
        flow.fail(d, at, call, report)
    elif isinstance(report, h.Closed):
        call.loose, call.closing = "", False
        flow.give_up(d, at, call)
    elif p.cause and not call.undo:
        d.record(Event.INTERRUPTED, at, call)
        flow.give_up(d, at, call)
    else:
        if report.blocked and not call.blocked:
            call.reason = "error"
            d.record(Event.STUCK, at, call, error=report.blocked)
        call.phase, call.due, call.blocked = Phase.WAITING, None, bool(report.blocked)
        call.failures, call.resumed = 0, False
        call.attempt -= 1  # looking is not an attempt
        if call.woken:
            flow.enqueue(d, at, call)
    return None


def _late(d: Decision, ghost: Ghost, report: h.Succeeded | h.Failed) -> str | None:
    """A plain attempt reports after it was given up."""
    p, at, node = d.progress, ghost.at, d.plan.nodes[ghost.at]
    call = p.calls.get(at)
    own = call if call and (call.undo, call.epoch) == (ghost.undo, ghost.epoch) else None
    if isinstance(report, h.Failed) and report.event is Event.REJECTED:
        if own and own.unknown:
            own.unknown -= 1
            if own.phase is Phase.STUCK and node.pivot and not (own.unknown or own.closing or own.undo):
                own.reason, own.rejected = report.reason, True
                d.record(Event.REJECTED, at, own, error=report.error)
                flow.give_up(d, at, own)
        return STALE

    late = h.Entry(Event.LATE, node.name, ghost.undo, ghost.attempt)
    d.entries.append(late)
    if isinstance(report, h.Failed):
        late.error, late.traceback = report.error, report.traceback
    else:
        late.result_json = report.result
        if own and (node.pivot or own.phase is Phase.STUCK):
            flow.succeed(d, at, own, report.result)
            return None

    if not ghost.undo and ghost.epoch != p.epochs.get(at, 0):
        d.follow_ups.append(flow.FollowUp(at, ghost.epoch, repeated=True))
        return STALE
    settled = not (call and not (call.undo and call.attempt)) and at not in p.to_undo()
    if ghost.undo or not settled:
        return STALE
    if node.undo and not p.outcome:
        p.owed.append((at, p.next_serial()))
    elif node.undo or node.pivot:
        d.follow_ups.append(flow.FollowUp(at, ghost.epoch))
    return STALE


def _heartbeat(d: Decision, beat: h.Heartbeat) -> str | None:
    if not (owned := d.progress.running(beat.token)):
        return STALE
    at, call = owned
    call.due = d.now + (d.plan.policy(at, call.undo).timeout or 0)
    return None


def _crashed(d: Decision, crash: h.Crashed) -> None:
    for at, call in list(d.progress.calls.items()):
        if call.phase is Phase.RUNNING and call.message == crash.message:
            flow.fail(d, at, call, h.Failed(call.token, crash.error, event=Event.CRASHED, lingers=True))


def timed_out(token: str, *, lingers: bool = True) -> h.Failed:
    return h.Failed(token, "The attempt passed its timeout.", "", Event.TIMED_OUT, "timed_out", lingers)


def _tick(d: Decision, tick: h.Tick) -> None:
    flow.check_deadline(d)
    calls = d.progress.calls
    for at, call in list(calls.items()):
        if calls.get(at) is not call or call.due is None or at in d.sends:
            continue
        if call.phase is Phase.QUEUED:
            if call.due < tick.drained.get(call.queue, 0):
                flow.enqueue(d, at, call, resends=call.resends + 1)
        elif call.phase is Phase.WAITING:
            flow.check_wait(d, at, call)
        elif call.due <= d.now and call.phase is Phase.RUNNING:
            flow.fail(d, at, call, timed_out(call.token))
        elif call.due <= d.now:
            flow.enqueue(d, at, call)


def _wake(d: Decision, wake: h.Wake) -> None:
    at = d.plan.index[wake.step]
    call = d.progress.calls.get(at)
    if call and call.phase is Phase.WAITING:
        flow.enqueue(d, at, call)
    elif call and call.phase is Phase.RUNNING:
        call.woken = True


def _told(d: Decision, told: h.Told) -> None:
    if d.progress.news == told.news:
        d.progress.news = 0


REACTIONS: dict[type, Callable[[Decision, Any], str | None]] = {
    h.Begin: _begin,
    h.Claim: _claim,
    h.Succeeded: _report,
    h.Failed: _report,
    h.Pending: _report,
    h.Closed: _report,
    h.Heartbeat: _heartbeat,
    h.Crashed: _crashed,
    h.Tick: _tick,
    h.Wake: _wake,
    h.Told: _told,
    h.Cancel: requests.cancel,
    h.Signal: requests.signal,
    h.RetryNow: requests.retry_now,
    h.Resume: requests.resume,
    h.Resolve: requests.resolve,
}
