"""The engine-only project as a subject."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from django.db import connections

from benchmarks.chaos import provider
from benchmarks.chaos.judge import COMPLETED, Case
from benchmarks.chaos.project import sagas
from benchmarks.chaos.project.effects import query
from benchmarks.chaos.subject import Subject, out_of_attempts, persist
from sagas.core.history import EntryType
from sagas.events import publish
from sagas.models import HistoryEntry, Lock, SagaInstance

# Each kind of job: its share, the effects up to its pivot, and the pivot's.
KINDS = {
    "order": (74, ["reserve", "charge", "book"], "confirm"),
    "payout": (10, ["book", "dispatch"], "wire"),
    "flow": (5, ["reserve"], "charge"),
    "transfer": (4, ["debit"], "credit"),
    "trip": (4, ["book", "flight", "hotel", "seat1", "ticket1", "seat2", "ticket2", "invoice"], "confirm"),
    "rush": (3, ["reserve", "charge"], "confirm"),
}
ACCOUNTS = [f"account-{number}" for number in range(20)]


class Engine(Subject):
    kinds = list(KINDS)

    def prepare(self, jobs: int) -> None:
        super().prepare(jobs)
        self.transfers: list[tuple[Case, list[str]]] = []
        for alias in connections:
            query(alias, provider.BOOKS)
        query("inventory", "CREATE TABLE accounts (name text PRIMARY KEY, balance integer DEFAULT 0)")
        query("inventory", "INSERT INTO accounts SELECT unnest(%s::text[])", ACCOUNTS)

    def start(self, number: int) -> None:
        random = self.random
        (kind,) = random.choices(self.kinds, [KINDS[kind][0] for kind in self.kinds])
        _, before, pivot = KINDS[kind]
        effects = [*before, pivot]
        job: dict[str, Any] = {"number": number}
        if random.random() < 0.15:
            job["refuse"] = random.choice(effects)
        if kind == "payout":
            effects += ["receipt", "survey"]
        if random.random() < 0.05:
            job["stumble"] = random.choice(effects)
        must_undo = "refuse" in job
        if kind == "payout" and not must_undo and random.random() < 0.2:
            job["refuse"] = effects.pop()  # the optional step
        if kind == "trip":
            job |= {"car": random.random() < 0.5, "dear": random.random() < 0.4}
            effects += ["car"] * job["car"]
        # A transfer has no pivot, so a cancel may undo even its last step.
        case = Case(number, kind, effects, "" if kind == "transfer" else pivot, must_undo)
        if kind == "transfer":
            job["accounts"] = random.sample(ACCOUNTS, 2)
            self.transfers.append((case, job["accounts"]))
        self.cases.append(case)
        self.submit(case, job)

    def submit(self, case: Case, job: dict[str, Any]) -> None:
        if case.kind == "flow":
            persist(lambda: publish("Placed", job, correlation=case.number, using="inventory", key=case.number))
            return
        saga = persist(lambda: getattr(sagas, case.kind).start(job, key=case.number, lock=job.get("accounts", ())))
        if self.random.random() < 0.06:
            self.cancel_soon(case, saga.cancel)
        if job.get("dear"):  # early, on time, racing the timeout, or too late
            self.requests.enter(self.random.uniform(0, 2 * sagas.APPROVAL_WAIT), 0, self.approve, (case, saga))

    def approve(self, case: Case, saga: SagaInstance) -> None:
        tries = 0

        def signal() -> bool:
            nonlocal tries
            tries += 1
            return saga.signal("approval")

        if not persist(signal):  # after a lost answer, False may only mean "a repeat"
            case.may_undo, case.must_undo = True, case.must_undo or tries == 1

    def happened(self, saga: SagaInstance, step: str, key: str) -> bool:
        # Barred as it is looked up, or an attempt that is only paused could make a "no" untrue.
        job = saga.input.get("payload", saga.input)
        return provider.bar(job["number"], step.removeprefix("flow."), key, undo=False)

    def read_books(self) -> Iterator[tuple[int, str, int, int]]:
        yield from provider.ask(provider.TOTALS)
        for alias in connections:
            yield from query(alias, provider.TOTALS)

    def excused(self) -> Iterable[int]:
        late = SagaInstance.objects.filter(id__in=HistoryEntry.objects.filter(event=EntryType.DEADLINE).values("saga"))
        return [saga.input["number"] for saga in (*late, *out_of_attempts())]

    def mismatches(self) -> list[str]:
        due: Counter[str] = Counter()
        for case, (payer, payee) in self.transfers:
            due.update({payer: -case.made[COMPLETED], payee: case.made[COMPLETED]})
        balances = query("inventory", "SELECT name, balance FROM accounts")
        wrong = [f"{name} holds {balance}, not {due[name]}" for name, balance in balances if balance != due[name]]
        return wrong + [f"the lock on {lock} was never given back" for lock in Lock.objects.all()]
