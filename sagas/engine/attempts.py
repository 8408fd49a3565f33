"""Claims a call, runs users' code in the claim's mode, and records what came of it."""

import os
from asyncio import CancelledError
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, TypeVar
from uuid import UUID

from celery.exceptions import SoftTimeLimitExceeded
from django.db import connections, transaction

from sagas import functions, observe, values
from sagas.context import Context
from sagas.core.happenings import Claim, Closed, Event, Failed, Heartbeat, Pending, Report, Succeeded
from sagas.core.plan import ENGINE, Kind
from sagas.engine import barrier, children, db, locks, messages, outbox, remote, runtime, store, upkeep
from sagas.engine.apply import Change, announce, apply, spread
from sagas.engine.failures import Overdue, failure
from sagas.engine.messages import Chain, Link
from sagas.engine.results import Results
from sagas.engine.store import Row
from sagas.errors import Abandoned, DefinitionError
from sagas.models import HistoryEntry, OutboxEvent, SagaInstance
from sagas.saga import definition
from sagas.steps import Remote

STOPS = (SystemExit, KeyboardInterrupt)  # a process is stopped this way too, so they are recorded and let through
T = TypeVar("T")
NextClaim = Callable[[], Sequence[Claim]]  # asked at the checkpoint: a claim to fold into it, or none


def new_token() -> str:
    return os.urandom(8).hex()[1:]  # 60 bits: it is also the key of an advisory lock


class Attempt:
    """One claimed run of one call."""

    def __init__(self, row: Row, at: int) -> None:
        self.row, self.at, self.call, self.node = row, at, row.progress.calls[at], row.plan.nodes[at]
        self.function = row.plan.functions[at, self.call.undo]
        self.events: list[OutboxEvent] = []
        self.called = self.returned = self.under_test = False

    @classmethod
    def of(cls, row: Row, token: str) -> "Attempt | None":
        owned = row.progress.running(token)
        return cls(row, owned[0]) if owned else None

    @property
    def link(self) -> Link:
        return messages.link(self.row, self.at, self.call.undo)

    def context(self) -> Context[Any]:
        saga = definition(self.row.type)
        return (saga.context if saga else Context)(self)

    def results(self) -> Results:
        return Results(self.row)

    def correlation(self) -> object:
        row = store.read(self.row.origin) if self.row.progress.origin else self.row
        return row.key or row.id

    def publish(self, name: str, payload: object, correlation: object, path: Sequence[str]) -> None:
        event = outbox.event(name, values.dump(payload, "payload"), correlation, self.row.id, path)
        if isinstance(self.function, Remote):
            raise DefinitionError("A Remote's kwargs= cannot publish. Publish from the step after it.")
        # Either way, an event is dropped with a block of the step's own that rolls back.
        if self.call.mode:
            outbox.write(self.call.mode, [event])
        else:
            transaction.on_commit(lambda: self.events.append(event), ENGINE)

    def heartbeat(self) -> None:
        if self.call.mode:  # read only: no saga's row is locked while users' code runs
            self._check_time()
            alive = bool(store.read(self.row.id).progress.running(self.call.token))
        elif connections[ENGINE].in_atomic_block and not self.under_test and db.is_postgres(connections[ENGINE]):
            # Inside the step's own transaction the write would lock the row, and be unseen until it commits.
            with ThreadPoolExecutor(1) as aside:
                try:
                    alive = aside.submit(self._extend).result()
                finally:
                    aside.submit(connections.close_all)
        else:
            alive = self._extend()
        if not alive:
            raise Abandoned(f'Attempt {self.call.attempt} of "{self.node.name}" was given up.')

    def _extend(self) -> bool:
        change = upkeep.persistently(lambda: apply(self.row, Heartbeat(self.call.token)))
        if not connections[ENGINE].in_atomic_block:  # or the step may yet roll that write back
            self.row = change.row
        return not change.decision.refusal

    def call_function(self) -> str:
        """Run the user's function, and return its result as it will be stored."""
        self.events, self.called, self.returned = [], True, False
        self.under_test = not self.call.mode and connections[ENGINE].in_atomic_block  # a worker holds no transaction
        argument: object = self.context()
        if self.node.kind is Kind.END:
            argument = instance = SagaInstance.objects.get(id=self.row.id)
            instance.state = self.row.progress.outcome
        is_action = self.node.kind is Kind.STEP and not self.call.undo

        def call() -> object:
            result = runtime.current.call(self, self.function, argument)
            return functions.finished(result, self.function, may_yield=is_action)

        result = upkeep.leaving_nothing_open(call)
        self.returned = True
        if self.node.kind is Kind.GATE:
            return "true" if result else "false"
        # No later step reads these, so whatever they return must not fail them.
        return "null" if self.call.undo or self.node.kind is Kind.END else values.dump(result, "result")

    def in_transaction(self, work: Callable[[], T]) -> T:
        """A database that is restarting costs no attempt, as long as the function has not been called."""
        call = self.call
        return upkeep.persistently(lambda: db.atomically(call.mode, work, call.token), lambda: not self.called)

    def call_in_transaction(self) -> str:
        self._check_time()
        result = self.call_function()
        self._check_time()
        upkeep.check_intact(self.call.mode)
        return result

    def _check_time(self) -> None:
        if runtime.current.now() >= (self.call.due or 0):
            raise Overdue


@dataclass(slots=True)
class Outcome:
    chains: list[Chain] = field(default_factory=list)  # due now: the caller sends them
    next: Attempt | None = None  # claimed with the checkpoint: the caller runs it
    failure: Failed | None = None
    row: Row | None = None  # as the checkpoint left it
    away: bool = False  # the attempt goes on in another service


def claim(
    saga: UUID, step: str, undo: bool, message: str, task: str, token: str = "", row: Row | None = None
) -> Attempt | None:
    """Commit a claim before the call begins: if we die mid-charge, recovery needs a row to find.

    A `row` that was read since the message was sent saves reading it again.
    """
    token = token or new_token()

    def write() -> Change:
        read = row if row and row.id == saga else store.read(saga, with_input=True)
        return apply(read, Claim(token, message, task, read.plan.index.get(step, -1), undo))

    try:
        change = upkeep.persistently(write)
    except SagaInstance.DoesNotExist:  # a message that outlived its saga
        return None
    announce(change)
    return Attempt.of(change.row, token)


def run(attempt: Attempt, next_claim: NextClaim = tuple) -> Outcome:
    """Run a claimed attempt to its checkpoint."""
    claims: list[Claim] = []
    written: list[Change] = []

    def checkpoint(report: Report) -> Change:
        claims[:] = claims or next_claim()
        written[:] = [apply(attempt.row, report, *claims)]
        return written[0]

    def with_checkpoint() -> None:
        if checkpoint(Succeeded(attempt.call.token, attempt.call_in_transaction())).decision.refusal:
            raise Abandoned("The attempt was given up.")

    report = None
    with observe.Watch(attempt) as watch:
        try:
            if attempt.call.mode == ENGINE:
                attempt.in_transaction(with_checkpoint)
            elif not (report := _work(attempt)):
                return Outcome(away=True)
        except (Exception, CancelledError, *STOPS) as error:
            watch.failed(error)
            report = _after_error(attempt, error, wrote=bool(written))
            if isinstance(error, STOPS):
                announce(upkeep.persistently(lambda: apply(attempt.row, report) if report else written[0]))
                raise

    if isinstance(report, Failed):  # with no claim folded in: what comes next is the errback's to send
        written[:] = [upkeep.persistently(lambda: apply(attempt.row, report))]
    elif report:
        upkeep.persistently(lambda: _record(attempt, report, checkpoint))
    change = written[0]
    spread(change)
    following = Attempt.of(change.row, claims[0].token) if claims else None
    # A commit that seemed to fail may have gone through with the next claim in it. That attempt has to run.
    failed = report if isinstance(report, Failed) and not following else None
    return Outcome(change.chains, following, failed, change.row)


def _work(attempt: Attempt) -> Report | None:
    """Run any call but one that commits with its own checkpoint."""
    call, function = attempt.call, attempt.function
    if attempt.node.kind is Kind.CHILD:
        return children.run(attempt, function)
    if attempt.node.kind is Kind.LOCK:
        return Succeeded(call.token, "null") if locks.take(attempt.row) else Pending(call.token)
    if call.closing:
        landed = barrier.close(attempt)
        return Closed(call.token) if landed is None else Succeeded(call.token, landed)
    if isinstance(function, Remote):
        return remote.send(attempt, function)
    return Succeeded(call.token, barrier.run(attempt) if call.mode else attempt.call_function())


def _after_error(attempt: Attempt, error: BaseException, *, wrote: bool) -> Failed | None:
    """The failure to record, or None if the attempt turns out to have committed."""
    if isinstance(error, SoftTimeLimitExceeded):
        upkeep.close_all()  # it may have struck in the middle of a query
    call = attempt.call
    if wrote and not isinstance(error, Abandoned):  # the error came at the commit, or from a hook after it
        mine = HistoryEntry.objects.filter(saga=attempt.row.id, step=attempt.node.name, compensation=call.undo)
        if upkeep.persistently(mine.filter(attempt=call.attempt, event=Event.SUCCEEDED.value).exists):
            observe.after_commit_error(attempt, error)
            return None
    return failure(call.token, error, may_reject=not attempt.returned)


def _record(attempt: Attempt, report: Report, checkpoint: Callable[[Report], Change]) -> None:
    def with_events() -> None:
        if not checkpoint(report).decision.refusal:
            outbox.write(ENGINE, attempt.events)

    if attempt.events:
        db.atomically(ENGINE, with_events, attempt.call.token)
    else:
        checkpoint(report)
