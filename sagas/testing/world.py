"""A deployment in one thread: the broker is a list, the clock a number, and workers and beat take turns."""

import logging
import math
import random
import re
import time
import weakref
from collections import Counter, deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any
from uuid import UUID

from sagas.core.plan import CONDITION_SUFFIX, LOCK
from sagas.core.triggers import Claimant, Tick
from sagas.events.relay import relay_leftovers
from sagas.execution import executor, outbox, remote
from sagas.execution.apply import apply_and_send
from sagas.execution.links import Chain, Link
from sagas.execution.runtime import RemoteTask, Runtime
from sagas.models import SagaInstance
from sagas.recovery import sweep
from sagas.testing.attempts import SimulatedAttempt
from sagas.testing.databases import Databases, has_leftovers, next_timer, rows_where
from sagas.testing.django_internals import Hook
from sagas.testing.faults import Fault

logger = logging.getLogger("sagas")

MAX_JOBS = 1_000_000  # at one instant
MAX_TIMERS = 5_000  # in one `finish`: 25 compensations could each spend their whole budget

_random = random.SystemRandom()


@dataclass(eq=False)
class Job:
    """Something on its way: a step's message, a remote task, its reply, or an act of the test's."""

    location: str  # names it alike in every run, such as "checkout/charge_card"
    title: str
    work: Callable[[], object]
    link: Link | None = None
    simulated: SimulatedAttempt | None = None


@dataclass
class PlantedFault:
    name: str
    fault: Fault
    times: float


class World(Runtime):
    """It queues each message as a `Job`, and does the jobs one at a time when the test says to run."""

    def __init__(self, stubs: dict[str, Any], databases: Databases) -> None:
        self.stubs, self.databases_in_use = stubs, databases
        self.clock = float(math.ceil(time.time()))
        self.jobs: deque[Job] = deque()
        self.test_actions: deque[Job] = deque()  # the test's own acts, for when nothing else is due
        self.hanging: list[Job] = []  # attempts that are hanging
        self.running_attempts: list[SimulatedAttempt] = []  # a stack: a step may advance the clock, and others run
        self.planted_faults: list[PlantedFault] = []
        self.calls: list[str] = []
        self.instances: list[weakref.ref[SagaInstance]] = []
        self.may_have_lost_messages = True
        self._labels: dict[str, str] = {}
        self._types: Counter[str] = Counter()

    # What the engine asks of its runtime.

    def now(self) -> float:
        return self.clock

    def send(self, chains: Sequence[Chain]) -> None:
        for link, *_ in chains:  # each checkpoint says again what is due, so a chain's later links are not needed
            title = self.title(link, f"undo {link.step}" if link.undo else link.step)
            self.jobs.append(Job(self.location(link), title, partial(self._deliver, link), link))

    def send_remote(self, task: RemoteTask) -> None:
        simulated = self.running_attempts[-1]
        serve = partial(simulated.start_with_fault, partial(simulated.run_as_remote, task.kwargs))
        self.jobs.append(Job(f"{simulated.location}/task", f"the remote task {simulated.title}", serve))

    def send_reply(self, link: Link, token: str, result: object) -> None:
        self.reply(
            self.running_attempts[-1], partial(remote.reply, UUID(link.saga_id), link.step, link.undo, token, result)
        )

    def call(self, function: Callable[[Any], object], argument: object) -> object:
        return self.running_attempts[-1].intercept_call(function, argument)

    def databases(self) -> list[str]:
        return [connection.alias for connection in self.databases_in_use.connections]

    def started(self, instance: SagaInstance) -> None:
        self.label(instance.id, instance.type)
        self.instances.append(weakref.ref(instance))

    # Names that are the same in every run, as ids are not.

    def label(self, saga: object, type: str) -> str:
        if (id := str(saga)) not in self._labels:
            self._types[type] += 1
            self._labels[id] = type if self._types[type] == 1 else f"{type}[{self._types[type]}]"
        return self._labels[id]

    def location(self, link: Link) -> str:
        return f"{self.label(link.saga_id, link.saga_type)}/{'undo ' if link.undo else ''}{link.step}"

    def title(self, link: Link, name: str) -> str:
        label = self.label(link.saga_id, link.saga_type)
        if name == link.saga_type:  # a subscriber
            return label
        name = (
            "the taking of the locks"
            if name == LOCK
            else re.sub(f"(.*){CONDITION_SUFFIX}$", r"the condition of \1", name)
        )
        return name if link.saga_id == next(iter(self._labels)) else f"{name} of {label}"

    # Workers.

    def run(self) -> None:
        """Go on until nothing is due at this instant."""
        self.after_commit()
        for _ in range(MAX_JOBS):
            if not (self.jobs or self._sweep() or self.test_actions):
                return
            self.do(self.jobs or self.test_actions)
            self.after_commit()
        raise AssertionError(f"The sagas were still busy after {MAX_JOBS:,} steps. Does one start itself?")

    def do(self, queue: deque[Job]) -> None:
        queue.popleft().work()

    def _deliver(self, link: Link) -> None:
        # A retry's jitter comes from its token's digits. With the same ones, shuffled, every run has the same waits.
        token = "".join(_random.sample("123456789abcdef", 15))
        if attempt := executor.claim(UUID(link.saga_id), link.step, link.undo, Claimant(token, "", token, "")):
            if attempt.database and attempt.database not in self.databases():
                raise LookupError(f'"{link.step}" needs the database "{attempt.database}". Add it to the test\'s.')
            self.claimed(SimulatedAttempt(self, attempt))

    def claimed(self, simulated: SimulatedAttempt) -> None:
        if simulated.is_remote:  # its fault is the other service's
            simulated.run_as_worker()
        else:
            simulated.start_with_fault(simulated.run_as_worker)

    def fault_for(self, simulated: SimulatedAttempt) -> Fault:
        for planted in self.planted_faults:
            if planted.times > 0 and simulated.runs_users_function and planted.name in simulated.names:
                planted.times -= 1
                return planted.fault
        return Fault()

    def ran(self, simulated: SimulatedAttempt, argument: object) -> None:
        """The user's function has just returned or raised."""

    def hold(self, simulated: SimulatedAttempt, work: Callable[[], object]) -> None:
        self.hanging.append(
            Job(f"{simulated.location}/late", f"the late attempt of {simulated.title}", work, simulated=simulated)
        )

    def reply(self, simulated: SimulatedAttempt, work: Callable[[], object]) -> None:
        self.jobs.append(
            Job(f"{simulated.location}/reply", f"the reply of {simulated.title}", work, simulated=simulated)
        )

    def after_commit(self, chains: Sequence[Chain] = (), after: SimulatedAttempt | None = None) -> None:
        """Do what follows a commit, which the test's own transaction would put off for ever."""
        while hooks := self.databases_in_use.take_hooks():
            if not self.survives_commit(after):
                self.die()
                return
            self.run_hooks(hooks, strict=not after)
        self.send(chains)

    def survives_commit(self, after: SimulatedAttempt | None) -> bool:
        return True

    def die(self) -> None:
        self.databases_in_use.take_hooks()
        self.may_have_lost_messages = True

    def run_hooks(self, hooks: Sequence[Hook], *, strict: bool) -> None:
        for _, function, robust in hooks:
            try:
                function()
            except Exception:
                if strict and not robust:
                    raise
                logger.exception("An on_commit hook raised.")

    # Beat.

    def _sweep(self) -> bool:
        """Let the sweep see to what is due. The queue is empty, so a message that is still owed was lost."""
        if self.may_have_lost_messages:
            self.may_have_lost_messages = False
            for row in rows_where("queued_at IS NOT NULL"):
                apply_and_send(row.id, Tick({call.queue: math.inf for call in row.progress.calls}))
            if any(has_leftovers(alias) for alias in outbox.databases()):
                relay_leftovers(self.clock)
        self.tick()
        return bool(self.jobs)

    def tick(self) -> None:
        if (timer := next_timer()) is not None and timer <= self.clock:
            sweep.tick_all(SagaInstance.objects.filter(due_at__lte=self.clock).order_by("due_at", "id"), {})
        while (
            hooks := self.databases_in_use.take_hooks()
        ):  # no fault here: a sweep that dies leaves its work to the next
            self.run_hooks(hooks, strict=False)

    def advance(self, seconds: float) -> None:
        until = self.clock + seconds
        if (
            self.running_attempts and self.running_attempts[-1].attempt.database
        ):  # others' work would join this step's transaction
            self.clock = until
            return
        self.after_commit()
        while True:
            timer = next_timer()
            self.clock = max(self.clock, until if timer is None else min(timer, until))
            self.tick()
            self.run()
            if self.clock >= until:
                return

    def finish(self) -> None:
        for _ in range(MAX_TIMERS):
            self.run()
            if not self.skip_to_next_timer():
                return
        raise AssertionError(f"The sagas had not ended after {MAX_TIMERS:,} timers. Does one start itself?")

    def skip_to_next_timer(self) -> bool:
        """Nothing is due, so let time pass. False if that would change nothing."""
        if (timer := next_timer()) is not None:
            self.clock = max(self.clock, timer)
        return timer is not None

    def refresh(self) -> None:
        for reference in self.instances:
            if instance := reference():
                with suppress(SagaInstance.DoesNotExist):  # its start was rolled back
                    instance.refresh_from_db()
