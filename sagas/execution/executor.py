"""The life of one attempt: `claim` it, then `run` it, which is to do its work, checkpoint, and notify."""

import secrets
from asyncio import CancelledError
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import TypeVar
from uuid import UUID

from celery.exceptions import SoftTimeLimitExceeded
from django.db import DEFAULT_DB_ALIAS

from sagas import formats
from sagas.core.history import EntryType
from sagas.core.phases import Phase
from sagas.core.triggers import AttemptReport, Claimant, ClaimCall, ClaimNext, Failed, Succeeded
from sagas.errors import Abandoned, NewerFormat
from sagas.execution import outbox, runtime, signals
from sagas.execution.apply import Change, apply, notify, send_and_notify
from sagas.execution.attempt import Attempt
from sagas.execution.failures import failure_from
from sagas.execution.handlers import handler_for
from sagas.execution.links import Chain
from sagas.models import HistoryEntry, SagaInstance
from sagas.serialization import values
from sagas.storage import barriers, store
from sagas.storage.backends import backend_for
from sagas.storage.connections import (
    check_can_commit,
    close_all_outside_transactions,
    leaving_no_transaction_open,
    retry_through_outage,
)
from sagas.storage.rows import SagaRow

T = TypeVar("T")

PROCESS_STOPS = (SystemExit, KeyboardInterrupt)  # recorded like any error, and then let through


def new_token() -> str:
    return f"{secrets.randbits(60):015x}"  # it fits a bigint, to serve as the key of an advisory lock


def claim(saga_id: UUID, step: str, undo: bool, claimant: Claimant, row: SagaRow | None = None) -> Attempt | None:
    """Commit a claim before the call begins: if we die mid-charge, recovery needs a row to find.

    None if the call is not due, or is not for this worker. A `row`, read since the message was sent, saves a read.
    """
    request = ClaimCall(claimant, step, undo)
    try:
        change = retry_through_outage(lambda: apply(row or store.read(saga_id, with_input=True), request))
    except (SagaInstance.DoesNotExist, NewerFormat):  # it has been pruned, or a newer worker's sweep will send it again
        return None
    send_and_notify(change)
    # Look for our token, and not at the refusal: a write that seemed to fail may have made the claim after all.
    return Attempt.claimed_with(claimant.token, change.row)


@dataclass(slots=True)
class NextActions:
    """What is left for the caller to do after an attempt."""

    chains: list[Chain] = field(default_factory=list)  # due now, to be sent
    next_attempt: Attempt | None = None  # claimed with the checkpoint, to be run
    failure: Failed | None = None  # it has been recorded, and is for Celery to see
    row: SagaRow | None = None  # as the checkpoint left it
    is_still_running: bool = False  # as far as the row knows: a reply will settle it


class Executor:
    """Runs one claimed attempt.

    `claim_next` is asked just before a successful checkpoint. If it gives a claim, that shares the checkpoint's write.
    """

    def __init__(self, attempt: Attempt, claim_next: Callable[[], ClaimNext | None] = lambda: None) -> None:
        self.attempt, self.handler, self._claim_next = attempt, handler_for(attempt.node), claim_next
        self._next_claim: ClaimNext | None = None
        self._atomic_checkpoint: Change | None = None  # an `atomic=True` step's, which its own transaction writes
        self._process_stop: BaseException | None = None

    def run(self) -> NextActions:
        report = self._work_and_catch_errors()
        if report is None:
            return NextActions(is_still_running=True)
        try:
            change = self._atomic_checkpoint or retry_through_outage(lambda: self._checkpoint_separately(report))
        except NewerFormat:
            return self._leave_to_a_newer_worker(report)
        if self._process_stop:
            send_and_notify(change)
            raise self._process_stop
        notify(change)
        return self._next_actions(report, change)

    # Stage 1: the work. For an `atomic=True` step that includes stage 2, since the two commit together.

    def _work_and_catch_errors(self) -> AttemptReport | None:
        with ExitStack() as stack:
            signals.attempt_starting.send(None, attempt=self.attempt, stack=stack)
            try:
                return self._work()
            except (Exception, CancelledError, *PROCESS_STOPS) as error:
                return self._report_error(error)

    def _work(self) -> AttemptReport | None:
        attempt = self.attempt
        if attempt.call.phase is Phase.CLEANING_UP:
            return self.handler.clean_up(attempt)
        if attempt.database == DEFAULT_DB_ALIAS:
            return self._in_transaction(self._work_with_checkpoint)
        if attempt.is_atomic:
            return self._in_transaction(self._work_with_barrier)
        return self.handler.run(attempt)

    def _in_transaction(self, work: Callable[[], T]) -> T:
        """Do the work in the attempt's database. If that is restarting, wait, unless the function has been called."""
        attempt, backend = self.attempt, backend_for(self.attempt.database)

        def once() -> T:
            # A block that the function leaves open is ended in place of ours, which is then found to be still open.
            with leaving_no_transaction_open(lambda: [backend]):
                return backend.atomically(work, attempt.token)

        return retry_through_outage(once, may_repeat=lambda: not attempt.function_began)

    def _work_with_checkpoint(self) -> Succeeded:
        """`atomic=True`: the effect commits with the checkpoint, or not at all."""
        report = self._run_atomic_function()
        self._atomic_checkpoint = self._apply_with_next_claim(report)
        if self._atomic_checkpoint.decision.refusal:
            raise Abandoned("The attempt was given up.")
        return report

    def _work_with_barrier(self) -> Succeeded:
        """`atomic="alias"`: the effect commits with the barrier's row, which an earlier attempt may have written."""
        attempt, alias, key = self.attempt, self.attempt.database, self.attempt.barrier_key
        if attempt.number > 1 and (result := barriers.committed_result(alias, key)) is not None:
            return Succeeded(attempt.token, result)
        report = self._run_atomic_function()
        # The row comes last, so that a hung action does not block whoever closes the barrier.
        if not barriers.record_result(alias, key, attempt.number, report.result):
            raise Abandoned("Another attempt committed first, or this one was barred.")
        return report

    def _run_atomic_function(self) -> Succeeded:
        self.attempt.check_timeout()
        report = self.handler.run(self.attempt)
        assert isinstance(report, Succeeded), "Only users' own functions can be atomic."
        self.attempt.check_timeout()
        check_can_commit(self.attempt.database)
        return report

    def _report_error(self, error: BaseException) -> AttemptReport:
        attempt = self.attempt
        if isinstance(error, PROCESS_STOPS):
            self._process_stop = error
        if isinstance(error, SoftTimeLimitExceeded):
            close_all_outside_transactions()  # it may have struck in the middle of a query
        # With a checkpoint written, the error came at the commit or from a hook after it. Only the history can say.
        committed = bool(self._atomic_checkpoint) and not isinstance(error, Abandoned) and self._is_in_history()
        signals.attempt_raised.send(None, attempt=attempt, error=error, committed=committed)
        if committed:
            return Succeeded(attempt.token)  # it needs no result: the checkpoint has stored that
        self._atomic_checkpoint = None
        return failure_from(attempt.token, error, function_returned=attempt.function_returned)

    def _is_in_history(self) -> bool:
        attempt = self.attempt
        entries = HistoryEntry.objects.filter(saga=attempt.row.id, step=attempt.step, turn=attempt.call.id.turn)
        own = entries.filter(compensation=attempt.call.undo, attempt=attempt.number, event=EntryType.SUCCEEDED.value)
        return retry_through_outage(own.exists)

    # Stage 2: the checkpoint, for every other attempt.

    def _checkpoint_separately(self, report: AttemptReport) -> Change:
        if isinstance(report, Failed):  # with no next claim: what follows a failure is the errback's to send
            return apply(self.attempt.row, report)
        if not self.attempt.events:
            return self._apply_with_next_claim(report)

        def with_events() -> Change:
            change = self._apply_with_next_claim(report)
            if not change.decision.refusal:
                outbox.write(DEFAULT_DB_ALIAS, self.attempt.events)
            return change

        return backend_for().atomically(with_events, self.attempt.token)

    def _apply_with_next_claim(self, report: AttemptReport) -> Change:
        # The same claim each time: a write that seemed to fail may have gone through with it.
        self._next_claim = self._next_claim or self._claim_next()
        if self._next_claim:
            return apply(self.attempt.row, report, self._next_claim)
        return apply(self.attempt.row, report)

    # Stage 3: what the caller should do next.

    def _leave_to_a_newer_worker(self, report: AttemptReport) -> NextActions:
        """A newer worker has rewritten the row. Send it a plain step's success as a reply, or else raise."""
        attempt = self.attempt
        is_plain_step = attempt.node.rules.may_call_outside and not attempt.is_atomic
        if not (is_plain_step and isinstance(report, Succeeded) and not attempt.events):
            raise NewerFormat(formats.NEWER)  # which counts as a crash, and is always safe
        runtime.current.send_reply(attempt.link, attempt.token, values.load(report.result))
        return NextActions(is_still_running=True)

    def _next_actions(self, report: AttemptReport, change: Change) -> NextActions:
        claim = self._next_claim
        next_attempt = Attempt.claimed_with(claim.claimant.token, change.row) if claim else None
        # If we hold the next claim, the checkpoint did commit, whatever error was seen.
        failure = report if isinstance(report, Failed) and not next_attempt else None
        return NextActions(change.chains, next_attempt, failure, change.row)
