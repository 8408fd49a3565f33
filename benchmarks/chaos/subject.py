"""What is put through the faults: its jobs, the people around them, and its books."""

import random
import sched
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, TypeVar

import psycopg
from django import db
from django.core.management import call_command
from django.db.models import Count

from benchmarks.chaos import provider
from benchmarks.chaos.judge import Case
from sagas.console.saga_data import keys
from sagas.core.history import EntryType
from sagas.core.phases import Phase
from sagas.errors import NotAllowed
from sagas.models import HistoryEntry, OutboxEvent, SagaInstance

T = TypeVar("T")
OUTAGES = (db.OperationalError, db.InterfaceError, psycopg.OperationalError)
FAILURES = [event.value for event in (EntryType.FAILED, EntryType.TIMED_OUT, EntryType.CRASHED)]


def persist(request: Callable[[], T], patience: float = 300) -> T:
    """Repeat a request until the database answers it, as a client with an idempotency key would."""
    until = time.monotonic() + patience
    while True:
        try:
            return request()
        except OUTAGES:
            if time.monotonic() > until:
                raise
            db.connections.close_all()
            time.sleep(0.1)


class Subject(ABC):
    patience = 90.0  # seconds without progress after which what is unfinished counts as stuck
    persist = staticmethod(persist)

    def __init__(self, seed: str) -> None:
        self.random = random.Random(seed)
        self.cases: list[Case] = []
        self.requests = sched.scheduler()  # cancels and signals that are yet to be sent
        self.helped: set[object] = set()  # the sagas that an operator had to see to
        self.needless: set[str] = set()  # those that had attempts left, so should have needed nobody

    def prepare(self, jobs: int) -> None:
        for alias in db.connections:
            call_command("migrate", database=alias, verbosity=0)
        provider.ask(provider.BOOKS)

    @abstractmethod
    def start(self, number: int) -> None:
        """Start a job and add its case. Return once it has been accepted."""

    @abstractmethod
    def read_books(self) -> Iterable[tuple[int, str, int, int]]:
        """Yield (job, effect, times made, times undone)."""

    @abstractmethod
    def excused(self) -> Iterable[int]:
        """The jobs that faults gave a reason to be undone."""

    @abstractmethod
    def mismatches(self) -> list[str]:
        """What is wrong in the books as a whole."""

    def cancel_soon(self, case: Case, cancel: Callable[[], bool]) -> None:
        def send() -> None:
            case.must_undo |= persist(cancel)

        self.requests.enter(self.random.expovariate(2), 0, send)

    def examine(self) -> list[Case]:
        for case in self.cases:
            case.made, case.undone = Counter(), Counter()
        for job, effect, made, undone in self.read_books():
            self.cases[job].made[effect] += made
            self.cases[job].undone[effect] += undone
        for job in self.excused():
            self.cases[job].may_undo = True
        return self.cases

    def unfinished(self) -> int:
        events = sum(OutboxEvent.objects.using(alias).filter(relayed=False).count() for alias in db.connections)
        return events + int(SagaInstance.objects.open().count())

    def leftovers(self) -> list[str]:
        """Right effects are not enough: no saga may be left open, or have called for a person too soon."""
        left = [f"{saga} is still {saga.state}: {saga.progress}" for saga in SagaInstance.objects.open()]
        return [*left, *self.needless]

    def operate(self) -> None:
        """See to FAILED sagas as a person would: resume what is safe to repeat, and look up the rest."""
        for saga in SagaInstance.objects.failed():
            plan, progress = saga.decode()
            for call in progress.calls:
                if call.phase is not Phase.STUCK:
                    continue
                self.helped.add(saga.id)
                name = plan.nodes[call.id.node].name
                if call.failures < call.claim.max_attempts and not call.rejected:
                    self.needless.add(f"{saga} was FAILED though {name} had attempts left: {saga.last_error}")
                with suppress(NotAllowed):  # a late result got there first
                    if call.unknown_attempts and not call.undo and (call.claim.max_attempts == 1 or call.rejected):
                        (shown,) = keys(saga)  # what the admin shows
                        saga.resolve(name, self.happened(saga, name, shown["key"]))
                    else:
                        saga.resume()

    def happened(self, saga: SagaInstance, step: str, key: str) -> bool:
        raise AssertionError(f"No step of {saga} should need looking up, but {step} does: {saga.last_error}")

    def interruptions(self) -> int:
        """How many attempts crashed or passed their timeout: a run with none would prove little."""
        return HistoryEntry.objects.filter(
            event__in=(EntryType.TIMED_OUT.value, EntryType.CRASHED.value), attempt__gt=0
        ).count()


def out_of_attempts() -> Iterable[Any]:
    """The sagas in which some action failed as often as its definition allows."""
    failed = HistoryEntry.objects.filter(event__in=FAILURES, compensation=False, attempt__gt=0)
    counts = list(failed.values_list("saga", "step").annotate(Count("attempt", distinct=True)))
    sagas = SagaInstance.objects.in_bulk({saga for saga, _, _ in counts})
    for saga, step, failures in counts:
        plan = sagas[saga].decode()[0]
        at = plan.index[step]
        if at <= plan.pivot_or_end and at != plan.on_end and failures >= plan.retry(at, False).attempts:
            yield sagas[saga]
