"""A worker asks for a call, is admitted or not, and keeps the call while its attempt lasts."""

from sagas.core import timers, transitions
from sagas.core.calls import Call, Claim
from sagas.core.decision import Decision
from sagas.core.history import EntryType
from sagas.core.phases import IN_A_QUEUE, ON_A_WORKER, Move, Phase
from sagas.core.retry import FOR_A_DAY
from sagas.core.triggers import Claimant, ClaimCall, ClaimNext, Crashed, Failed, Heartbeat

ATTEMPT_ABANDONED = "The attempt was given up."


def claim_call(decision: Decision, request: ClaimCall) -> str | None:
    timers.enforce_deadline(decision)
    named = (call for call in decision.progress.calls if decision.node(call).name == request.step)
    return _claim_first(decision, [call for call in named if call.undo == request.undo], request.claimant)


def claim_next(decision: Decision, request: ClaimNext) -> str | None:
    timers.enforce_deadline(decision)
    return _claim_first(decision, [call for call in decision.to_send if call.queue == request.queue], request.claimant)


def _claim_first(decision: Decision, candidates: list[Call], claimant: Claimant) -> str | None:
    for call in candidates:
        if is_admitted(decision, call):
            _begin_attempt(decision, call, claimant)
            return None
    return "Nothing is due that this worker can run."


def is_admitted(decision: Decision, call: Call) -> bool:
    """The admission check, which every claim passes. A call that fails it is left as it is, and spends nothing."""
    return call.phase in IN_A_QUEUE and decision.plan.has_function(call.id.node, call.undo)


def _begin_attempt(decision: Decision, call: Call, claimant: Claimant) -> None:
    plan, node = decision.plan, decision.node(call)
    policy = plan.policy(call.id.node, call.undo)
    deploy_left_a_barrier_open = call.open_barrier not in ("", policy.database)
    if call.phase is Phase.QUEUED and deploy_left_a_barrier_open:
        call.move(Move.CLEAN_UP)
    call.move(Move.CLAIM)
    call.began, call.due, call.woken = decision.now, decision.now + (policy.timeout or 0), False

    is_cleanup = call.phase is Phase.CLEANING_UP  # which is no attempt at the call, and runs in no transaction
    call.claim = Claim(
        token=claimant.token,
        worker=claimant.worker,
        message_id=claimant.message_id,
        task_id=claimant.task_id,
        database="" if is_cleanup else policy.database,
        max_attempts=(FOR_A_DAY if is_cleanup else plan.retry(call.id.node, call.undo)).attempts,
    )
    if is_cleanup:
        return
    call.attempt += 1
    if node.pivot:
        decision.progress.past_pivot = True
    if node.rules.starts_children and not call.undo:
        call.open_children, call.unknown_attempts = True, 1


def heartbeat(decision: Decision, beat: Heartbeat) -> str | None:
    if not (call := decision.progress.claimed_with(beat.token)):
        return ATTEMPT_ABANDONED
    call.due = decision.now + (decision.plan.policy(call.id.node, call.undo).timeout or 0)
    return None


def crashed(decision: Decision, crash: Crashed) -> None:
    for call in list(decision.progress.calls):
        if call.phase in ON_A_WORKER and call.claim.message_id == crash.message_id:
            failure = Failed(call.claim.token, crash.error, entry_type=EntryType.CRASHED, may_still_run=True)
            transitions.fail(decision, call, failure)
