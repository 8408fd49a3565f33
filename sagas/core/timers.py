"""What follows from time passing: the deadline, timeouts, retries, the ends of waits, and lost messages."""

from sagas.core import transitions
from sagas.core.calls import Call
from sagas.core.decision import Decision
from sagas.core.history import EntryType
from sagas.core.phases import BETWEEN_ATTEMPTS, IN_A_QUEUE, ON_A_WORKER, Phase
from sagas.core.triggers import Tick, timed_out


def tick(decision: Decision, tick: Tick) -> None:
    enforce_deadline(decision)
    for call in list(decision.progress.calls):  # one that is settled meanwhile is in none of these phases
        if call.due is None or call in decision.to_send:
            continue
        if call.phase in IN_A_QUEUE and call.due < tick.drained_until.get(call.queue, 0):
            transitions.enqueue(decision, call, resends=call.resends + 1)
        elif call.phase in ON_A_WORKER and call.due <= decision.now:
            transitions.fail(decision, call, timed_out(call.claim.token, may_still_run=True))
        elif call.phase in BETWEEN_ATTEMPTS and call.due <= decision.now:
            transitions.enqueue(decision, call)
        else:
            end_wait_if_due(decision, call)


def enforce_deadline(decision: Decision) -> None:
    progress = decision.progress
    if progress.deadline is not None and decision.now >= progress.deadline and progress.can_be_undone:
        decision.record(EntryType.DEADLINE, error="The saga's deadline passed.")
        transitions.start_compensating(decision, "timed_out")


def end_wait_if_due(decision: Decision, call: Call) -> None:
    if call.phase is not Phase.WAITING or call.due is None or decision.now < call.due:
        return
    if decision.node(call).rules.succeeds_at_timeout:
        transitions.succeed(decision, call, "null")
    else:
        decision.record(EntryType.TIMED_OUT, call, error="No signal came in time.")
        call.reason = "timed_out"
        transitions.stop_trying(decision, call)
