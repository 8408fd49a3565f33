"""How a call begins and ends, and what begins next. Each function changes the decision that it is given."""

from django.db import DEFAULT_DB_ALIAS

from sagas.core.calls import AbandonedAttempt, Call, CallId
from sagas.core.decision import Decision
from sagas.core.history import EntryType
from sagas.core.phases import IN_A_WAIT, IN_CLEANUP, ON_A_WORKER, Move, Phase
from sagas.core.progress import PendingCompensation, State
from sagas.core.retry import FOR_A_DAY
from sagas.core.triggers import Failed

# Each resend counts as sent this many seconds later, in case the message is only held up.
RESEND_DELAYS = (0, 0, 1, 3, 7, 15, 31, 60)

# Beginning.


def advance(decision: Decision) -> None:
    """Begin whatever is ready, and end the saga when nothing is left."""
    progress = decision.progress
    if progress.outcome:
        return
    while ready := [call_id for call_id in progress.join_counts if _is_ready(decision, call_id)]:
        for call_id in ready:
            del progress.join_counts[call_id]
            _begin_new(decision, Call(call_id))
    _begin_next_compensation(decision)
    if not progress.calls:
        _end(decision)


def _is_ready(decision: Decision, call_id: CallId) -> bool:
    """A node waits for all its predecessors, and for the compensation of any optional one that failed."""
    progress, before = decision.progress, decision.plan.predecessors[call_id.node]
    if progress.join_counts[call_id] < len(before):
        return False
    unsettled = {call.id for call in progress.calls} | {each.call_id for each in progress.pending_compensations}
    return unsettled.isdisjoint(map(call_id.with_node, before))


def _begin_next_compensation(decision: Decision) -> None:
    """Compensations run one at a time. Going forward, only optional steps that failed are compensated."""
    progress = decision.progress
    pending = progress.pending_compensations
    if progress.is_compensating:
        while not progress.calls and (pending or progress.succeeded):
            call_id, key_version = pending.pop() if pending else (progress.pop_succeeded(), 0)
            if decision.plan.nodes[call_id.node].undo_policy:
                _begin_new(decision, Call(call_id, undo=True, key_version=key_version))
    elif pending and not any(call.undo for call in progress.calls):
        call_id, key_version = pending.pop()
        _begin_new(decision, Call(call_id, undo=True, key_version=key_version))


def _end(decision: Decision) -> None:
    progress, on_end = decision.progress, decision.plan.on_end
    progress.outcome = (State.COMPENSATED if progress.is_compensating else State.COMPLETED).value
    if on_end is not None and (progress.is_compensating or not decision.plan.nodes[on_end].only_if_compensated):
        _begin_new(decision, Call(CallId(on_end)))


def _begin_new(decision: Decision, call: Call) -> None:
    decision.progress.calls.append(call)
    begin(decision, call)


def begin(decision: Decision, call: Call) -> None:
    node = decision.node(call)
    if node.rules.needs_worker:
        enqueue(decision, call)
        return
    call.move(Move.WAIT)
    call.began = decision.now
    call.due = None if node.action_policy.timeout is None else decision.now + node.action_policy.timeout
    if (payload := decision.progress.early_signals.pop(call.id.node, None)) is not None:
        succeed(decision, call, payload)


def enqueue(decision: Decision, call: Call, move: Move = Move.ENQUEUE, *, resends: int = 0) -> None:
    call.move(move)
    delay = RESEND_DELAYS[min(resends, len(RESEND_DELAYS) - 1)]
    call.due, call.resends = decision.now + delay, resends
    call.queue = decision.plan.policy(call.id.node, call.undo).queue
    if call not in decision.to_send:
        decision.to_send.append(call)


# Succeeding.


def succeed(decision: Decision, call: Call, result: str) -> None:
    progress, node = decision.progress, decision.node(call)
    decision.record(EntryType.SUCCEEDED, call, result_json=result)
    _settle(decision, call)
    if call.undo or node.rules.ends_saga:
        return
    progress.push_succeeded(call.id)
    progress.milestone = node.reaches or progress.milestone
    if node.rules.guards_next and result != "true":
        _skip(decision, call)
    else:
        _release_successors(decision, call.id)


def _settle(decision: Decision, call: Call) -> None:
    call.move(Move.SETTLE)
    decision.progress.calls.remove(call)


def _skip(decision: Decision, call: Call) -> None:
    """Go on without this call's step. For a condition, that is the node which it guards."""
    skipped = call.id.with_node(call.id.node + 1) if decision.node(call).rules.guards_next else call.id
    decision.record(EntryType.SKIPPED, skipped, result_json="null")
    _release_successors(decision, skipped)


def _release_successors(decision: Decision, call_id: CallId) -> None:
    progress = decision.progress
    if decision.plan.nodes[call_id.node].rules.takes_signal:
        progress.early_signals.pop(call_id.node, None)
        progress.finished_waits.append(call_id.node)
    if not progress.is_compensating:
        for following in map(call_id.with_node, decision.plan.successors[call_id.node]):
            progress.join_counts[following] = progress.join_counts.get(following, 0) + 1


# Failing.


def fail(decision: Decision, call: Call, failure: Failed) -> None:
    """One attempt has failed: note what it may have left behind, then try again or give up."""
    progress = decision.progress
    decision.record(failure.entry_type, call, error=failure.error, traceback=failure.traceback)
    call.failures += 1
    if failure.may_still_run:
        decision.abandoned_claims.append(call.claim)

    if call.phase is Phase.CLEANING_UP:
        if call.failures < call.claim.max_attempts:
            _retry(decision, call, FOR_A_DAY.wait(call.failures, _jitter(call)))
        else:
            escalate(decision, call)
        return

    call.reason, call.rejected = failure.reason, failure.entry_type is EntryType.REJECTED
    if not call.rejected:
        _note_possible_effect(decision, call, failure)
    is_still_wanted = (
        call.undo or progress.outcome or not progress.is_compensating
    )  # a saga being undone retries no action
    if is_still_wanted and not call.rejected and call.failures < call.claim.max_attempts:
        _retry(decision, call, decision.plan.retry(call.id.node, call.undo).wait(call.failures, _jitter(call)))
    else:
        stop_trying(decision, call)


def _note_possible_effect(decision: Decision, call: Call, failure: Failed) -> None:
    database = call.claim.database
    if database == DEFAULT_DB_ALIAS:  # its effect commits with its checkpoint, so there is none
        return
    if database:
        call.open_barrier = database
    elif decision.node(call).rules.may_call_outside:
        call.unknown_attempts += 1
        if failure.may_still_run:
            abandoned = AbandonedAttempt(call.id, call.undo, call.key_version, call.attempt)
            decision.progress.abandoned_attempts[call.claim.token] = abandoned


def _jitter(call: Call) -> float:
    """From 0 to 1. The token is random, so `decide` need not be."""
    return sum(call.claim.token.encode()) % 100 / 100


def _retry(decision: Decision, call: Call, wait: float) -> None:
    if wait:
        call.move(Move.BACK_OFF)
        call.due = decision.now + wait
    else:
        enqueue(decision, call)


def stop_trying(decision: Decision, call: Call) -> None:
    """The call will not be attempted again, unless a person says so."""
    progress, node = decision.progress, decision.node(call)
    if call.pending_cleanup:
        clean_up(decision, call)
        return
    if needs_a_person(decision, call):
        escalate(decision, call)
        return
    _settle(decision, call)
    if call.unknown_attempts and node.undo_policy:
        progress.pending_compensations.append(PendingCompensation(call.id))
    if progress.is_compensating:
        return
    if node.optional:
        _skip(decision, call)
    else:
        progress.rejected = call.rejected
        start_compensating(decision, call.reason)


def clean_up(decision: Decision, call: Call) -> None:
    call.failures = 0
    enqueue(decision, call, Move.CLEAN_UP)


def needs_a_person(decision: Decision, call: Call) -> bool:
    """Whether the saga can go neither forward nor back without this call."""
    node = decision.node(call)
    pivot_may_have_happened = node.pivot and call.unknown_attempts > 0
    event_is_unhandled = node.is_subscriber and not call.rejected and not decision.progress.is_compensating
    return call.undo or decision.plan.must_succeed(call.id.node) or pivot_may_have_happened or event_is_unhandled


def escalate(decision: Decision, call: Call) -> None:
    """Leave the call for a person."""
    call.move(Move.ESCALATE)
    call.due = None
    decision.record(EntryType.STUCK, call)


def start_compensating(decision: Decision, cause: str) -> None:
    """Begin to undo the saga. Running attempts finish first; every other action ends now."""
    progress = decision.progress
    progress.undo_reason, progress.error_that_began_undo = cause, progress.latest_error
    progress.past_pivot, progress.outcome = False, ""
    progress.join_counts.clear()
    for call in list(progress.calls):
        if call.undo or call.phase in ON_A_WORKER or call.phase in IN_CLEANUP or call.phase is Phase.STUCK:
            continue
        if call.attempt or call.phase in IN_A_WAIT:
            decision.record(EntryType.INTERRUPTED, call)
        stop_trying(decision, call)
