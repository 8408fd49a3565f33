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
from sagas.execution.apply import submit
from sagas.models import HistoryEntry, SagaInstance
from sagas.serialization.text import clean, error_summary
from sagas.storage import store
from sagas.storage.rows import SagaRow
from sagas.testing.attempts import SimulatedAttempt
from sagas.testing.databases import Databases, rows_where
from sagas.testing.faults import Fault, Mishap
from sagas.testing.operator import Operator
from sagas.testing.world import Job, World

T = TypeVar("T")
Choice = tuple[str, str]  # a point, and the fault placed there
Options = Iterator[tuple[str, T]]
Act = Callable[[], object]

KINDS = frozenset(Mishap) - {Mishap.NONE} | {"crash-commit", "lost", "repeated", "cancel", "deadline", "timer", "first"}
AFTER = (Mishap.ERROR_AFTER, Mishap.CRASH_AFTER, Mishap.LATE_RESULT)
MOMENT = 0.001


class Trial(World):
    def __init__(
        self, stubs: dict[str, Any], databases: Databases, choices: Mapping[str, str], kinds: Collection[str]
    ) -> None:
        """After its last choice it gathers `offers` of these `kinds`."""
        super().__init__(stubs, databases)
        self.pending, self.kinds = dict(choices), kinds
        self.offers: list[Choice] = []
        self.faults: list[str] = []
        self.story: list[str] = []
        self.operator = Operator()
        self._visits: Counter[str] = Counter()
        self._trace: list[object] = []
        self._cancellable: set[UUID] = set()
        self._during: list[Act] = []

    def choose(self, site: str, options: Callable[[], Options[T]]) -> T | None:
        self._visits[site] += 1
        point = f"{site}#{self._visits[site]}"
        if point in self.pending:
            if (chosen := dict(options()).get(self.pending[point])) is not None:
                del self.pending[point]
            return chosen
        if self.kinds and not self.pending:
            self.offers += [(point, name) for name in dict(options()) if name.partition(" ")[0] in self.kinds]
        return None

    def blame(self, words: str) -> None:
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
        return hash((*self._trace, *events, *sagas.values_list("state", "reason")))

    def started(self, instance: SagaInstance) -> None:
        super().started(instance)
        if not self.working:  # a saga that a step starts is that step's own business
            self._cancellable.add(instance.id)

    # Faults in a call.

    def fault_for(self, simulated: SimulatedAttempt) -> Fault:
        fault, attempt = super().fault_for(simulated), simulated.attempt
        if not fault.mishap and (mishap := self.choose(f"call {simulated.site}", partial(_mishaps, simulated))):
            fault = Fault(mishap)
            self.faults.append(simulated.words(mishap))
        if fault.mishap:
            if fault.mishap not in AFTER:
                error = f" ({fault.error!r})" if fault.error else ""
                self.story.append(f"FAULT: {simulated.words(fault.mishap)}{error}")
            self.operator.saw_fault(attempt.row, attempt.call.id.node, attempt.call.undo)
            self._trace.append((simulated.site, fault.mishap))
        return fault

    def ran(self, simulated: SimulatedAttempt, argument: object) -> None:
        attempt, mishap, error = simulated.attempt, simulated.fault.mishap, simulated.error
        self._trace.append((simulated.site, type(error)))
        if not error:
            self.operator.saw_effect(simulated)
        if attempt.node.rules.guards_next and not error:
            return
        words = f"{simulated.title} (attempt {attempt.number}) ran" if attempt.number > 1 else f"{simulated.title} ran"
        if mishap in (Mishap.LATE_EFFECT, Mishap.UNREPORTED):
            words += " at last"
        if attempt.call.undo and "result" in vars(argument):  # the compensation looked at it
            words += f" with result={clean(repr(vars(argument)['result']), 100)}"
        self.story.append(words + (f" and raised {error_summary(error)}" if error else ""))
        if mishap in AFTER:
            self.story.append(f"FAULT: {simulated.words(mishap)}")

    def survives(self, after: SimulatedAttempt | None) -> bool:
        if not self.choose(f"commit {after.site if after else ''}".strip(), lambda: iter([("crash-commit", True)])):
            return True
        who = f"the worker of {after.title}" if after else "a process"
        self.blame(f"{who} died just after a commit, losing its messages, its relay and its on_commit hooks")
        return False

    # Faults between calls.

    def do(self, queue: deque[Job]) -> None:
        job = queue[0]
        if job.site and (act := self.choose(f"before {job.site}", partial(self._before, job))):
            act()
            self.commit()
        job = (self.jobs or queue).popleft()
        if job.site and not job.link:
            self._trace.append(job.site)
            if not job.site.endswith(("/task", "/reply")):
                self.story.append(f"Then came {job.title}")
        job.work()
        self._interrupt()

    def claimed(self, simulated: SimulatedAttempt) -> None:
        self._interrupt()
        super().claimed(simulated)

    def _interrupt(self) -> None:
        while self._during:
            self._during.pop()()
            self.commit()

    def wait(self) -> bool:
        rows = open_rows()
        busy = any(call.phase in ON_A_WORKER | BETWEEN_ATTEMPTS for row in rows for call in row.progress.calls)
        if self.held and not busy:  # the latest that matters: all that the timeout set off is over
            self.jobs.append(self.held.pop(0))
            return True
        if self._attend(rows):
            return True
        if rows and (act := self.choose("idle", lambda: self._anytime(rows, "while nothing was due", timers=False))):
            act()
            return True
        return super().wait()

    def _attend(self, rows: list[SagaRow]) -> bool:
        """A person finds out the truth only once no attempt is hanging."""
        if self.held or not (done := self.operator.attend(rows)):
            return False
        self.story.append(f"{self.label(done[0].id, done[0].type)} was FAILED, so a person {done[1]}")
        return True

    def _before(self, job: Job) -> Options[Act]:
        rows = open_rows()
        due = [other for other in self.jobs if other.site and _is_due(other, rows)]
        if job.link and job not in due:
            return
        if job.link:
            yield "lost", partial(self._lose, job)
        if job.link or job.site.endswith("/reply"):
            yield "repeated", partial(self._repeat, job)
        for other in (*due, *list(self.outside)[:1]):
            if other is not job:
                yield f"first {other.site}", partial(self._hurry, other, f"before {job.title}")
        yield from self._anytime(rows, f"before {job.title}", timers=True)
        for row in rows:
            if job.link and job.link.saga_id == str(row.id) and not row.plan.nodes[row.plan.index[job.link.step]].pivot:
                yield from self._turns(row, f"while {job.title} was running", during=True)

    def _anytime(self, rows: list[SagaRow], when: str, *, timers: bool) -> Options[Act]:
        for job in self.held:
            if job.simulated and _is_given_up(job.simulated):
                yield f"first {job.site}", partial(self._hurry, job, when)
        for row in rows:
            yield from self._turns(row, when, during=False)
            for call in row.progress.calls:
                node, label = row.plan.nodes[call.id.node], self.label(row.id, row.type)
                if timers and call.phase is Phase.WAITING and call.due is not None:
                    words = f'the time of "{node.name}" in {label} ran out {when}'
                    yield f"timer {label}/{node.name}", partial(self._pass_time, call.due, words, False)

    def _turns(self, row: SagaRow, when: str, *, during: bool) -> Options[Act]:
        """What may turn a saga round."""
        if row.progress.can_turn_back:
            label = self.label(row.id, row.type)
            name = f"{'during ' * during}{label}"
            if row.id in self._cancellable:
                cancel = partial(self._cancel, row.id, f"{label} was cancelled {when}")
                yield f"cancel {name}", partial(self._during.append, cancel) if during else cancel
            if (deadline := row.progress.deadline) is not None:
                words = f"the deadline of {label} passed {when}"
                yield f"deadline {name}", partial(self._pass_time, deadline, words, during)

    def _cancel(self, saga: UUID, words: str) -> None:
        self.blame(words)
        submit(saga, Cancel())

    def _pass_time(self, until: float, words: str, during: bool) -> None:
        """The workers were busy elsewhere, and only the sweep went on."""
        if during:
            self._during.append(partial(self._pass_time, until, words, False))
        else:
            self.blame(words)
        self.clock = max(self.clock, until - MOMENT * during)
        for row in rows_where(f"due_at <= {self.clock!r}"):
            for call in row.progress.calls:
                self.operator.saw_fault(row, call.id.node, call.undo)
        self.tick()
        self._attend(open_rows())  # at once, so that a wait past the pivot can still hear its signal

    def _lose(self, job: Job) -> None:
        self.blame(f"the message for {job.title} was lost")
        self.jobs[0], self.may_have_lost = Job("", "", tuple), True

    def _repeat(self, job: Job) -> None:
        self.blame(f"{'the message for ' * bool(job.link)}{job.title} came twice")
        self._during.append(job.work)
        self.jobs.append(Job("", job.title, job.work))

    def _hurry(self, job: Job, when: str) -> None:
        self.blame(f"{job.title} came {when}")
        next(each for each in (self.jobs, self.outside, self.held) if job in each).remove(job)
        self.jobs.appendleft(job)


def _mishaps(simulated: SimulatedAttempt) -> Options[Mishap]:
    """What could go wrong with this attempt."""
    errors = [Mishap.ERROR_AFTER, Mishap.ERROR_BEFORE]
    if not simulated.runs_users_function or simulated.attempt.node.rules.guards_next:  # it has no effect of its own
        possible = [Mishap.CRASH_BEFORE]
    elif simulated.is_remote and _is_given_up(simulated):  # late already, so a lost reply would be an unreported effect
        possible = [*errors, Mishap.CRASH_BEFORE, Mishap.UNREPORTED]
    else:
        possible = [*errors, Mishap.CRASH_AFTER, Mishap.CRASH_BEFORE, Mishap.LATE_RESULT]
        possible += [] if simulated.attempt.database else [Mishap.LATE_EFFECT, Mishap.UNREPORTED]
    return ((mishap, mishap) for mishap in possible)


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
