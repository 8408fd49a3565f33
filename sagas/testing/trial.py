"""One run of `explore`: it places the faults that it was given, and notes where one more could go.

A point is a place in the run, named so that the next run finds it again: "call checkout/charge_card#1".
"""

from collections import Counter, deque
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from typing import Any, TypeVar
from uuid import UUID

from sagas.core.history import EntryType
from sagas.core.phases import BETWEEN_ATTEMPTS, IN_A_QUEUE, ON_A_WORKER, Phase
from sagas.core.triggers import Cancel
from sagas.execution.apply import apply_and_send
from sagas.models import HistoryEntry, SagaInstance
from sagas.serialization.text import clean, error_summary
from sagas.storage import store
from sagas.storage.rows import SagaRow
from sagas.testing.attempts import SimulatedAttempt
from sagas.testing.databases import Databases, rows_where
from sagas.testing.faults import Fault, FaultKind
from sagas.testing.operator import Operator
from sagas.testing.world import Job, World

T = TypeVar("T")
Placement = tuple[str, str]  # a point, and the fault placed there
Options = Iterator[tuple[str, T]]
Act = Callable[[], object]

# As the docs name them. "first" lets another job go before this one.
KINDS = frozenset(FaultKind) - {FaultKind.NONE} | {
    "crash-commit",
    "lost",
    "repeated",
    "cancel",
    "deadline",
    "timer",
    "first",
}
AFTER_THE_EFFECT = (FaultKind.ERROR_AFTER, FaultKind.CRASH_AFTER, FaultKind.LATE_RESULT)
EPSILON = 0.001


class Trial(World):
    """A world that makes the given placements. From the last one on, it gathers where one more fault could go."""

    def __init__(
        self, stubs: dict[str, Any], databases: Databases, choices: Mapping[str, str], kinds: Collection[str]
    ) -> None:
        super().__init__(stubs, databases)
        self.unplaced, self.kinds = dict(choices), kinds
        self.next_placements: list[Placement] = []
        self.faults: list[str] = []
        self.story: list[str] = []
        self.operator = Operator()
        self._visits: Counter[str] = Counter()
        self._observed: list[object] = []
        self._cancellable: set[UUID] = set()
        self._after_claim: list[Act] = []

    def choose(self, location: str, options: Callable[[], Options[T]]) -> T | None:
        """At each point where a fault could go: return the one that is placed here, or else note the options."""
        self._visits[location] += 1
        point = f"{location}#{self._visits[location]}"
        if point in self.unplaced:
            if (chosen := dict(options()).get(self.unplaced[point])) is not None:
                del self.unplaced[point]
            return chosen
        if self.kinds and not self.unplaced:
            self.next_placements += [(point, name) for name in dict(options()) if name.partition(" ")[0] in self.kinds]
        return None

    def record_fault(self, words: str) -> None:
        self.faults.append(words)
        self.story.append(f"FAULT: {words}")

    def fingerprint(self) -> int:
        """Equal in runs that users' code could not tell apart."""
        sagas = SagaInstance.objects.filter(id__in=self._labels).order_by("id")
        # Where a cancel or the deadline fell shows in the calls that were made, and in the reason.
        history = HistoryEntry.objects.filter(saga__in=sagas).exclude(
            event__in=(EntryType.CANCELLED, EntryType.DEADLINE)
        )
        events = history.order_by("id").values_list("step", "event")
        return hash((*self._observed, *events, *sagas.values_list("state", "reason")))

    def started(self, instance: SagaInstance) -> None:
        super().started(instance)
        if not self.running_attempts:  # a saga that a step starts is that step's own business
            self._cancellable.add(instance.id)

    # Faults in a call.

    def fault_for(self, simulated: SimulatedAttempt) -> Fault:
        fault, attempt = super().fault_for(simulated), simulated.attempt
        if not fault.kind and (kind := self.choose(f"call {simulated.location}", partial(_possible_faults, simulated))):
            fault = Fault(kind)
            self.faults.append(simulated.words(kind))
        if fault.kind:
            if fault.kind not in AFTER_THE_EFFECT:
                error = f" ({fault.error!r})" if fault.error else ""
                self.story.append(f"FAULT: {simulated.words(fault.kind)}{error}")
            self.operator.saw_fault(attempt.row, attempt.call.id.node, attempt.call.undo)
            self._observed.append((simulated.location, fault.kind))
        return fault

    def ran(self, simulated: SimulatedAttempt, argument: object) -> None:
        attempt, kind, error = simulated.attempt, simulated.fault.kind, simulated.error
        self._observed.append((simulated.location, type(error)))
        if not error:
            self.operator.saw_effect(simulated)
        if attempt.node.rules.guards_next and not error:
            return
        words = f"{simulated.title} (attempt {attempt.number}) ran" if attempt.number > 1 else f"{simulated.title} ran"
        if kind in (FaultKind.LATE_EFFECT, FaultKind.UNREPORTED):
            words += " at last"
        if attempt.call.undo and "result" in vars(argument):  # the compensation looked at it
            words += f" with result={clean(repr(vars(argument)['result']), 100)}"
        self.story.append(words + (f" and raised {error_summary(error)}" if error else ""))
        if kind in AFTER_THE_EFFECT:
            self.story.append(f"FAULT: {simulated.words(kind)}")

    def survives_commit(self, after: SimulatedAttempt | None) -> bool:
        if not self.choose(f"commit {after.location if after else ''}".strip(), lambda: iter([("crash-commit", True)])):
            return True
        who = f"the worker of {after.title}" if after else "a process"
        self.record_fault(f"{who} died just after a commit, losing its messages, its relay and its on_commit hooks")
        return False

    # Faults between calls.

    def do(self, queue: deque[Job]) -> None:
        """Do the next job, after any fault that is placed before it. That may put another job first."""
        job = queue[0]
        if job.location and (act := self.choose(f"before {job.location}", partial(self._faults_before, job))):
            act()
            self.after_commit()
        job = (self.jobs or queue).popleft()
        if job.location and not job.link:
            self._observed.append(job.location)
            if not job.location.endswith(("/task", "/reply")):
                self.story.append(f"Then came {job.title}")
        job.work()
        self._run_after_claim()

    def claimed(self, simulated: SimulatedAttempt) -> None:
        self._run_after_claim()
        super().claimed(simulated)

    def _run_after_claim(self) -> None:
        while self._after_claim:
            self._after_claim.pop()()
            self.after_commit()

    def skip_to_next_timer(self) -> bool:
        rows = open_rows()
        busy = any(call.phase in ON_A_WORKER | BETWEEN_ATTEMPTS for row in rows for call in row.progress.calls)
        if self.hanging and not busy:  # release a hung attempt only once all that its timeout caused is over
            self.jobs.append(self.hanging.pop(0))
            return True
        if self._let_operator_fix_one(rows):
            return True
        if rows and (
            act := self.choose("idle", lambda: self._faults_at_any_time(rows, "while nothing was due", timers=False))
        ):
            act()
            return True
        return super().skip_to_next_timer()

    def _let_operator_fix_one(self, rows: list[SagaRow]) -> bool:
        """A person finds out the truth only once no attempt is hanging."""
        if self.hanging or not (done := self.operator.fix_one(rows)):
            return False
        self.story.append(f"{self.label(done[0].id, done[0].type)} was FAILED, so a person {done[1]}")
        return True

    def _faults_before(self, job: Job) -> Options[Act]:
        rows = open_rows()
        due = [other for other in self.jobs if other.location and _is_due(other, rows)]
        if job.link and job not in due:
            return
        if job.link:
            yield "lost", partial(self._lose, job)
        if job.link or job.location.endswith("/reply"):
            yield "repeated", partial(self._repeat, job)
        for other in (*due, *list(self.test_actions)[:1]):
            if other is not job:
                yield f"first {other.location}", partial(self._move_to_front, other, f"before {job.title}")
        yield from self._faults_at_any_time(rows, f"before {job.title}", timers=True)
        for row in rows:
            if job.link and job.link.saga_id == str(row.id) and not row.plan.nodes[row.plan.index[job.link.step]].pivot:
                yield from self._cancels_and_deadlines(row, f"while {job.title} was running", during=True)

    def _faults_at_any_time(self, rows: list[SagaRow], when: str, *, timers: bool) -> Options[Act]:
        for job in self.hanging:
            if job.simulated and _is_given_up(job.simulated):
                yield f"first {job.location}", partial(self._move_to_front, job, when)
        for row in rows:
            yield from self._cancels_and_deadlines(row, when, during=False)
            for call in row.progress.calls:
                node, label = row.plan.nodes[call.id.node], self.label(row.id, row.type)
                if timers and call.phase is Phase.WAITING and call.due is not None:
                    words = f'the time of "{node.name}" in {label} ran out {when}'
                    yield f"timer {label}/{node.name}", partial(self._pass_time, call.due, words, False)

    def _cancels_and_deadlines(self, row: SagaRow, when: str, *, during: bool) -> Options[Act]:
        """What may turn a saga round."""
        if row.progress.can_be_undone:
            label = self.label(row.id, row.type)
            name = f"during {label}" if during else label
            if row.id in self._cancellable:
                cancel = partial(self._cancel, row.id, f"{label} was cancelled {when}")
                yield f"cancel {name}", partial(self._after_claim.append, cancel) if during else cancel
            if (deadline := row.progress.deadline) is not None:
                words = f"the deadline of {label} passed {when}"
                yield f"deadline {name}", partial(self._pass_time, deadline, words, during)

    def _cancel(self, saga: UUID, words: str) -> None:
        self.record_fault(words)
        apply_and_send(saga, Cancel())

    def _pass_time(self, until: float, words: str, during: bool) -> None:
        """The workers were busy elsewhere, and only the sweep went on."""
        if during:
            self._after_claim.append(partial(self._pass_time, until, words, False))
        else:
            self.record_fault(words)
        self.clock = max(self.clock, until - EPSILON if during else until)
        for row in rows_where(f"due_at <= {self.clock!r}"):
            for call in row.progress.calls:
                self.operator.saw_fault(row, call.id.node, call.undo)
        self.tick()
        self._let_operator_fix_one(open_rows())  # at once, so that a wait past the pivot can still hear its signal

    def _lose(self, job: Job) -> None:
        self.record_fault(f"the message for {job.title} was lost")
        self.jobs[0], self.may_have_lost_messages = Job("", "", lambda: None), True

    def _repeat(self, job: Job) -> None:
        self.record_fault(f"{'the message for ' if job.link else ''}{job.title} came twice")
        self._after_claim.append(job.work)
        self.jobs.append(Job("", job.title, job.work))

    def _move_to_front(self, job: Job, when: str) -> None:
        self.record_fault(f"{job.title} came {when}")
        next(each for each in (self.jobs, self.test_actions, self.hanging) if job in each).remove(job)
        self.jobs.appendleft(job)


def _possible_faults(simulated: SimulatedAttempt) -> Options[FaultKind]:
    """What could go wrong with this attempt."""
    errors = [FaultKind.ERROR_AFTER, FaultKind.ERROR_BEFORE]
    if not simulated.runs_users_function or simulated.attempt.node.rules.guards_next:  # it has no effect of its own
        possible = [FaultKind.CRASH_BEFORE]
    elif simulated.is_remote and _is_given_up(simulated):  # late already, so a lost reply would be an unreported effect
        possible = [*errors, FaultKind.CRASH_BEFORE, FaultKind.UNREPORTED]
    else:
        possible = [*errors, FaultKind.CRASH_AFTER, FaultKind.CRASH_BEFORE, FaultKind.LATE_RESULT]
        possible += [] if simulated.attempt.database else [FaultKind.LATE_EFFECT, FaultKind.UNREPORTED]
    return ((kind, kind) for kind in possible)


def _is_given_up(simulated: SimulatedAttempt) -> bool:
    return not store.read(simulated.attempt.row.id).progress.claimed_with(simulated.attempt.token)


def _is_due(job: Job, rows: list[SagaRow]) -> bool:
    """Whether a fault in this job could matter: a cancel, for one, leaves messages that nobody will claim."""
    if not (link := job.link):
        return True
    calls = (row.progress.call_at(row.plan.index[link.step]) for row in rows if str(row.id) == link.saga_id)
    return any(call and call.phase in IN_A_QUEUE and call.undo == link.undo for call in calls)


def open_rows() -> list[SagaRow]:
    return rows_where("ended_at IS NULL")
