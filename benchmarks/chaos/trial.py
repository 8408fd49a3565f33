"""Puts one subject through its faults. A trial sets Django up, so each has a process of its own."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import django
from django.utils.module_loading import import_string

from benchmarks.chaos.faults import Broker, Fault
from benchmarks.chaos.judge import WRONGS, verdict
from benchmarks.chaos.stack import Stack

if TYPE_CHECKING:
    from benchmarks.chaos.subject import Subject

BACKLOG = 60  # messages: jobs are started as fast as the workers take them, and no faster
GAP = 0.3  # seconds at least between two faults
PATIENCE = 300  # seconds for the stack to be ready for the next fault


@dataclass
class Result:
    verdicts: Counter[str]
    problems: list[str]  # the wrong verdicts' reasons
    mismatches: list[str]
    faults: Counter[str]
    interruptions: int
    helped: int
    exits: list[str]
    seconds: float

    @property
    def clean(self) -> bool:
        return not (self.problems or self.mismatches)


def load(subject: str, seed: str, jobs: int) -> "Subject":
    django.setup()
    import_string("sagaproject.celery.app")
    loaded: Subject = import_string(f"benchmarks.chaos.{subject}")(seed)
    loaded.prepare(jobs)
    return loaded


class Trial:
    def __init__(self, stack: Stack, subject: "Subject", broker: Broker) -> None:
        self.stack, self.subject, self.broker = stack, subject, broker
        self.over = threading.Event()
        self.background: list[Future[Any]] = []

    def run(self, jobs: int, faults: Sequence[Fault]) -> Result:
        began = time.monotonic()
        with ThreadPoolExecutor(len(self.stack.busy) + 1) as self.pool:
            try:
                self.background.append(self.pool.submit(self._attend))
                self.load(jobs, faults)
                self.wait(lambda: all(each.done() for each in self.background[1:]))
                self._drain()
            finally:
                self.over.set()
        for process in self.stack.processes.values():  # warmly, so that an effect still on its way is judged too
            process.popen.terminate()
        for process in self.stack.processes.values():
            process.stop(grace=10)
        verdicts, problems, mismatches = self._judge()
        struck, subject = Counter(fault.name for fault in faults), self.subject
        counts = subject.persist(subject.interruptions), len(subject.helped)
        seconds = time.monotonic() - began
        return Result(verdicts, problems, mismatches, struck, *counts, self.stack.exits, seconds)

    def load(self, jobs: int, faults: Sequence[Fault]) -> None:
        """Strike each fault in the middle of a batch of jobs, while earlier faults may still last."""
        for count, fault in enumerate(faults, 1):
            time.sleep(GAP)
            busy = self.stack.busy[fault.target]
            self.wait(lambda: not busy.locked() and fault.ready())  # noqa: B023
            self.start(jobs * (2 * count - 1) // (2 * len(faults)))
            self.strike(fault)
            self.start(jobs * count // len(faults))
        self.start(jobs)

    def start(self, up_to: int) -> None:
        for number in range(len(self.subject.cases), up_to):
            if number % 10 == 0:
                self.wait(lambda: self.broker.backlog() < BACKLOG)
            self.subject.start(number)
        self.broker.remember()

    def strike(self, fault: Fault) -> Future[float]:
        """Strike and mend in the background. The future gives the time at which that was done."""

        def mend() -> float:
            try:
                fault.strike()
            finally:
                busy.release()
            return time.monotonic()

        busy = self.stack.busy[fault.target]
        busy.acquire()
        self.background.append(mended := self.pool.submit(mend))
        return mended

    def _attend(self) -> None:
        """The customers who cancel and approve, the operator, and the process supervisor."""
        looked = 0.0
        while not self.over.wait(0.02):
            self.subject.requests.run(blocking=False)
            if time.monotonic() - looked > 0.5:
                looked = time.monotonic()
                self.stack.supervise()
                self.subject.persist(self.subject.operate)

    def wait(self, condition: Callable[[], object], every: float = 0.05) -> None:
        until = time.monotonic() + PATIENCE
        while True:
            for each in self.background:
                if each.done():
                    each.result()  # the harness's own errors must not pass for a result
            if condition():
                return
            if time.monotonic() > until:
                raise TimeoutError(f"The stack has stopped working. Its logs are in {self.stack.folder}.")
            time.sleep(every)

    def _drain(self) -> None:
        """Wait until all is well, or until nothing has moved for so long that it never will."""
        subject, fewest, moved = self.subject, None, time.monotonic()
        self.wait(subject.requests.empty)
        while time.monotonic() - moved < subject.patience:
            self.wait(lambda: self.broker.backlog() < 5)
            left = subject.persist(subject.unfinished)
            if not left and not self._judge(whole=False)[1]:
                return
            if fewest is None or left < fewest:
                fewest, moved = left, time.monotonic()
            time.sleep(0.5)

    def _judge(self, whole: bool = True) -> tuple[Counter[str], list[str], list[str]]:
        subject = self.subject
        judged = [(case, *verdict(case)) for case in subject.persist(subject.examine)]
        problems = [f"job {case.number} ({case.kind}) is {name}: {why}" for case, name, why in judged if name in WRONGS]
        mismatches = [*subject.persist(subject.leftovers), *subject.persist(subject.mismatches)] if whole else []
        return Counter(name for _, name, _ in judged), problems, mismatches
