"""Is anything wrong? One set of answers for a health check, the overview, `sagas status` and the metrics."""

from dataclasses import dataclass, field

from django.db import Error
from django.db.models import Count, Min

from sagas.console import words
from sagas.console.listing import OVERDUE_AFTER
from sagas.core.durations import in_words
from sagas.core.plan import Plan
from sagas.core.progress import State
from sagas.definition.registry import plan_of, subscribers
from sagas.errors import NewerFormat, UnreadableSaga
from sagas.execution import outbox, runtime
from sagas.models import OutboxEvent, PeriodicRun, QueueMark, SagaInstance
from sagas.transport import publishing

SAMPLE = 1_000


def sweep_age() -> float | None:
    """Seconds since a sweep last began, or None if none has."""
    began = PeriodicRun.objects.filter(name="sweep").values_list("at", flat=True).first()
    return None if began is None else _since(began)


def broker_answers() -> bool:
    """Whether the broker answers now. Takes about a second at most."""
    return publishing.queue_length("") is not None


def open_by_state() -> dict[str, int]:
    return dict(SagaInstance.objects.open().values_list("state").annotate(count=Count("*")).order_by("state"))


@dataclass
class Queue:
    name: str  # "" is the default queue
    waiting: int
    oldest: float  # seconds that its oldest message has waited
    silence: float  # seconds for which no marker has come through while a saga waited

    @property
    def unserved(self) -> bool:
        return self.silence > OVERDUE_AFTER

    @property
    def overdue(self) -> bool:
        return self.oldest > OVERDUE_AFTER


@dataclass
class Health:
    states: dict[str, int]  # of the open sagas
    sweep_age: float | None
    oldest_due: float  # seconds that the oldest timer or message has been due
    queues: list[Queue]  # those in which a saga waits
    unrelayed: dict[str, float | None] = field(default_factory=dict)  # each outbox's oldest event; None if it is down

    @property
    def failed(self) -> int:
        return self.states.get(State.FAILED, 0)

    @property
    def sweep_is_stale(self) -> bool:
        return self.sweep_age is None or self.sweep_age > OVERDUE_AFTER

    def faults(self, *, thorough: bool = False) -> list[str]:
        """What keeps sagas from running, each with its remedy. `thorough` reads every open saga's plan."""
        found = []
        if not broker_answers():
            found.append("The broker does not answer. Sagas are safe in the database, and go on when it is back.")
        if self.sweep_is_stale:
            last = "has never run" if self.sweep_age is None else f"last ran {in_words(self.sweep_age)} ago"
            found.append(f"The sweep {last}, so retries and timeouts wait. Check beat, and its queue's worker.")
        found += [
            f"Nobody serves {words.queue(queue.name)}, or its backlog is long: nothing new has come through for "
            f"{in_words(queue.silence)}. Start a worker for it."
            for queue in self.queues
            if queue.unserved
        ]
        for alias, age in self.unrelayed.items():
            if age is None:
                found.append(f'Database "{alias}" does not answer, so its events wait.')
            elif age > OVERDUE_AFTER:
                found.append(f'An event in database "{alias}" has waited {in_words(age)} for the sweep to relay it.')
        return found + _unknown_steps(thorough)


def check() -> Health:
    sagas = SagaInstance.objects
    silent = dict(QueueMark.objects.values_list("name", "unanswered_since"))
    waiting = (
        sagas.filter(queued_at__isnull=False).values_list("queue").annotate(count=Count("*"), oldest=Min("queued_at"))
    )
    queues = [  # a marker that was lost before these sagas came says nothing of the queue now
        Queue(name, count, _since(oldest), min(_since(oldest), _since(silent.get(name))))
        for name, count, oldest in waiting.order_by("queue")
    ]
    timer = _since(sagas.aggregate(oldest=Min("due_at"))["oldest"])
    health = Health(open_by_state(), sweep_age(), max([timer, *(queue.oldest for queue in queues)]), queues)
    for alias in outbox.databases() if subscribers() else ():
        left = OutboxEvent.objects.using(alias).where_relayed(False)
        try:
            oldest = left.aggregate(oldest=Min("created_at"))["oldest"]
            health.unrelayed[alias] = _since(oldest and oldest.timestamp())
        except Error:
            health.unrelayed[alias] = None
    return health


def _unknown_steps(thorough: bool) -> list[str]:
    sagas = SagaInstance.objects.open()
    if not thorough:  # a saga whose step is missing is sent again and again, so sample those that were sent last
        latest = SagaInstance.objects.filter(queued_at__isnull=False).order_by("-queue", "-queued_at")
        sagas = SagaInstance.objects.filter(id__in=latest.values("id")[:SAMPLE])
    unknown: dict[str, set[str]] = {}
    newer = []
    for type, text, format_version in sagas.values_list("type", "plan", "format_version").distinct():
        try:
            if lacking := _lacking(plan_of(type, text, format_version)):
                unknown.setdefault(type, set()).update(lacking)
        except NewerFormat:
            newer = ["A newer release has written open sagas, which this one cannot run. They wait for its workers."]
        except UnreadableSaga:  # the sweep makes such a saga FAILED
            continue
    return newer + [
        f'Open sagas of type "{type}" name steps that this code lacks: {words.comma_list(sorted(steps))}. '
        "Bring them back, in retired= if new sagas should not run them."
        for type, steps in sorted(unknown.items())
    ]


def _lacking(plan: Plan) -> list[str]:
    """The calls for which this process has no function."""
    lacking = []
    for index, node in enumerate(plan.nodes):
        if node.rules.needs_worker and not plan.has_function(index, undo=False):
            lacking.append(words.label(node.name))
        elif node.undo_policy and not plan.has_function(index, undo=True):
            lacking.append(words.label(node.name, undo=True))
    return lacking


def _since(moment: float | None) -> float:
    return 0 if moment is None else max(runtime.current.now() - moment, 0)
