"""The moves of a saga: how a call ends, and what begins next."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sagas.core.happenings import Entry, Event, Failed
from sagas.core.plan import ENGINE, PATIENT, Kind, Plan
from sagas.core.state import Call, Ghost, Phase, Progress, State


class FollowUp(NamedTuple):
    """A late effect that needs a saga of its own."""

    at: int
    epoch: int
    repeated: bool = False  # a person had found that it did not happen, so the step was run again under a new key


@dataclass(slots=True)
class Decision:
    """The new progress, and all that must be stored or sent with it."""

    plan: Plan
    progress: Progress
    now: float
    entries: list[Entry] = field(default_factory=list)
    sends: list[int] = field(default_factory=list)  # nodes whose call needs a message
    evictions: list[tuple[str, str]] = field(default_factory=list)  # (database, token) of sessions to end
    follow_ups: list[FollowUp] = field(default_factory=list)
    refusal: str = ""  # why the first happening was turned down, if it was

    def record(self, event: Event, at: int | None = None, call: Call | None = None, **more: Any) -> None:
        entry = Entry(event, "" if at is None else self.plan.nodes[at].name, **more)
        if call:
            entry.compensation, entry.attempt, entry.mode = call.undo, call.attempt, call.mode
            if call.phase is Phase.RUNNING or (call.phase is Phase.WAITING and call.began):
                entry.seconds, entry.task_id = max(self.now - call.began, 0), call.task
        if entry.error:
            blamed = f"undo {entry.step}" if entry.compensation else entry.step
            self.progress.error = f"{blamed}: {entry.error}" if blamed else entry.error
        self.entries.append(entry)


def advance(d: Decision) -> None:
    """Begin whatever is ready, and end the saga when nothing is left."""
    p = d.progress
    if p.outcome:
        return
    while p.ahead and (ready := [at for at, passed in p.ahead.items() if _is_ready(d, at, passed)]):
        for at in ready:
            del p.ahead[at]
            begin(d, at, Call())
    if p.cause:
        while not p.calls and (p.owed or p.done):
            at, epoch = p.owed.pop() if p.owed else (p.pop_done(), 0)
            if d.plan.nodes[at].undo:
                begin(d, at, Call(undo=True, epoch=epoch))
    elif p.owed and not any(call.undo for call in p.calls.values()):
        at, epoch = p.owed.pop()
        begin(d, at, Call(undo=True, epoch=epoch))
    if not p.calls:
        p.outcome = (State.COMPENSATED if p.cause else State.COMPLETED).value
        if d.plan.end is not None and (p.cause or not d.plan.nodes[d.plan.end].undone_only):
            begin(d, d.plan.end, Call())


def _is_ready(d: Decision, at: int, passed: int) -> bool:
    """A node waits for all its predecessors, and for the compensation of any optional one that failed."""
    p, before = d.progress, d.plan.before[at]
    return passed == len(before) and p.calls.keys().isdisjoint(before) and dict(p.owed).keys().isdisjoint(before)


def begin(d: Decision, at: int, call: Call) -> None:
    node = d.plan.nodes[at]
    d.progress.calls[at] = call
    if not node.passive:
        enqueue(d, at, call)
        return
    call.phase, call.began = Phase.WAITING, d.now
    call.due = None if node.action.timeout is None else d.now + node.action.timeout
    if (early := d.progress.heard.pop(at, None)) is not None:
        succeed(d, at, call, early)


def enqueue(d: Decision, at: int, call: Call, *, resends: int = 0) -> None:
    # Each resend asks for more evidence than the last, in case the message is only held up.
    call.due = d.now + (min(2 ** min(resends - 1, 6) - 1, 60) if resends else 0)
    call.phase, call.queue, call.resends = Phase.QUEUED, d.plan.policy(at, call.undo).queue, resends
    if at not in d.sends:
        d.sends.append(at)


def succeed(d: Decision, at: int, call: Call, result: str) -> None:
    p, node = d.progress, d.plan.nodes[at]
    d.record(Event.SUCCEEDED, at, call, result_json=result)
    del p.calls[at]
    if call.undo or node.kind is Kind.END:
        return
    p.push_done(at)
    p.milestone = node.reaches or p.milestone
    if node.kind is Kind.GATE and result != "true":
        _skip(d, at + 1)
    else:
        _pass(d, at)


def _skip(d: Decision, at: int) -> None:
    d.record(Event.SKIPPED, at, result_json="null")
    _pass(d, at)


def _pass(d: Decision, at: int) -> None:
    p = d.progress
    if d.plan.nodes[at].kind is Kind.WAIT:
        p.heard[at] = None
    for following in () if p.cause else d.plan.following[at]:
        p.ahead[following] = p.ahead.get(following, 0) + 1


def fail(d: Decision, at: int, call: Call, failure: Failed) -> None:
    """One attempt has failed: note what it may have left behind, then try again or give up."""
    p, node = d.progress, d.plan.nodes[at]
    d.record(failure.event, at, call, error=failure.error, traceback=failure.traceback)
    rejected = failure.event is Event.REJECTED
    call.failures += 1
    if failure.lingers:
        d.evictions.append((call.mode or ENGINE, call.token))
    if not call.closing:
        call.reason, call.rejected = failure.reason, rejected
        if not rejected and call.mode:
            call.loose = call.loose if call.mode == ENGINE else call.mode
        elif not rejected and node.kind is Kind.STEP:
            call.unknown += 1
            if failure.lingers:
                p.ghosts[call.token] = Ghost(at, call.undo, call.epoch, call.attempt)

    wanted = call.undo or call.closing or p.outcome or not p.cause  # a saga that has turned round retries no action
    if call.failures < call.budget and not rejected and wanted:
        retry = PATIENT if call.closing else d.plan.retry(at, call.undo)
        if wait := retry.wait(call.failures, jitter=sum(call.token.encode()) % 100 / 100):
            call.phase, call.due = Phase.BACKOFF, d.now + wait
        else:
            enqueue(d, at, call)
    elif call.closing:
        park(d, at, call)
    else:
        give_up(d, at, call)


def give_up(d: Decision, at: int, call: Call) -> None:
    """The call will not be attempted again, unless a person says so."""
    p, node = d.progress, d.plan.nodes[at]
    call.blocked = False
    if call.loose:
        close(d, at, call)
    elif needs_a_person(d, at, call):
        park(d, at, call)
    else:
        del p.calls[at]
        if call.unknown and node.undo:
            p.owed.append((at, 0))
        if node.optional and not p.cause:
            _skip(d, at + (node.kind is Kind.GATE))
        elif not p.cause:
            p.rejected = call.rejected
            halt(d, call.reason)


def close(d: Decision, at: int, call: Call) -> None:
    call.closing, call.failures = True, 0
    enqueue(d, at, call)


def needs_a_person(d: Decision, at: int, call: Call) -> bool:
    """Whether the saga can go neither forward nor back without this call."""
    node = d.plan.nodes[at]
    return (
        call.undo
        or d.plan.must_go_on(at)
        or (node.pivot and call.unknown > 0)
        or (node.insist and not call.rejected and not d.progress.cause)
    )


def park(d: Decision, at: int, call: Call) -> None:
    call.phase, call.due = Phase.STUCK, None
    d.record(Event.STUCK, at, call)


def halt(d: Decision, cause: str) -> None:
    """Turn the saga round. Running attempts finish first; every other action ends now."""
    p = d.progress
    p.cause, p.cause_error, p.committed, p.outcome = cause, p.error, False, ""
    p.ahead.clear()
    for at, call in list(p.calls.items()):
        if not (call.undo or call.closing or call.phase in (Phase.RUNNING, Phase.STUCK)):
            if call.attempt or call.phase is Phase.WAITING:
                d.record(Event.INTERRUPTED, at, call)
            give_up(d, at, call)


def check_deadline(d: Decision) -> None:
    p = d.progress
    if p.deadline is not None and d.now >= p.deadline and p.can_turn_back:
        d.record(Event.DEADLINE, error="The saga's deadline passed.")
        halt(d, "timed_out")


def check_wait(d: Decision, at: int, call: Call) -> None:
    if call.phase is not Phase.WAITING or call.due is None or d.now < call.due:
        return
    if d.plan.nodes[at].kind is Kind.SLEEP:
        succeed(d, at, call, "null")
    else:
        d.record(Event.TIMED_OUT, at, call, error="No signal came in time.")
        call.reason = "timed_out"
        give_up(d, at, call)
