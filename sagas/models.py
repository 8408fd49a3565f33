"""The engine's tables. Read them freely; only the engine writes to them."""

import json
from typing import TYPE_CHECKING, Any, Self, TypeVar
from uuid import UUID

from django.db import DEFAULT_DB_ALIAS, models
from django.db.models import Q

from sagas.core.history import EntryType
from sagas.core.plan import ON_END, Plan
from sagas.core.progress import ENDED, Progress, State
from sagas.core.status import StepStatus, step_statuses
from sagas.definition import registry
from sagas.serialization import values

if TYPE_CHECKING:
    from collections.abc import Iterable

M = TypeVar("M", bound=models.Model)

INPUT_COLUMNS = ("context", "input_json")  # lists defer them: an input may be a megabyte
FAILURES = tuple(each.value for each in (EntryType.FAILED, EntryType.TIMED_OUT, EntryType.CRASHED, EntryType.REJECTED))


class EngineManager(models.Manager[M]):
    """Reads where the engine writes, whatever the host's routers say: a replica would lag."""

    def get_queryset(self) -> models.QuerySet[M]:
        return super().get_queryset().using(DEFAULT_DB_ALIAS)


class SagaQuerySet(models.QuerySet["SagaInstance"]):
    def open(self) -> Self:
        return self.exclude(state__in=ENDED)

    def ended(self) -> Self:
        return self.filter(ended_at__isnull=False)

    def failed(self) -> Self:
        return self.filter(state=State.FAILED.value)


SagaManager = EngineManager.from_queryset(SagaQuerySet)


class SagaInstance(models.Model):
    """One run of a saga."""

    id = models.UUIDField(primary_key=True)  # version 7, so ids sort by start
    type = models.TextField()
    key = models.TextField(null=True)
    state = models.TextField()
    reason = models.TextField()
    last_error = models.TextField()
    context = models.JSONField(null=True)  # the saga's input (no relation to `ctx`), for people and queries
    input_json = models.TextField(null=True)  # the input exactly as steps see it; null if release 0.1.0 started it
    input_digest = models.TextField(null=True)  # of a typed input as it was given, to know a repeat under the key
    started_at = models.DateTimeField()
    updated_at = models.DateTimeField()
    ended_at = models.DateTimeField(null=True)

    plan = models.TextField()
    progress = models.TextField()
    format_version = models.SmallIntegerField(db_default=1)  # of those two: see `sagas.formats`
    version = models.BigIntegerField()  # of the row: each write adds one, and expects the one that it read
    is_running = models.BooleanField(db_default=False)  # a worker has claimed one of its calls

    # What the sweep looks for, in seconds since the epoch so that no time zone can bend them.
    due_at = models.FloatField(null=True)
    queue = models.TextField()
    queued_at = models.FloatField(null=True)

    parent = models.ForeignKey(
        "self", models.DO_NOTHING, null=True, related_name="children", db_constraint=False, db_index=False
    )
    parent_step = models.TextField()
    position = models.IntegerField(null=True)

    objects = SagaManager()

    class Meta:
        db_table = "saga_instance"
        verbose_name = "saga"
        base_manager_name = "objects"
        default_permissions = ("view",)
        permissions = (
            ("cancel_sagainstance", "Can cancel saga"),
            ("retry_sagainstance", "Can retry saga now"),
            ("resume_sagainstance", "Can resume saga"),
            ("resolve_sagainstance", "Can resolve saga"),
            ("signal_sagainstance", "Can signal saga"),
        )
        constraints = (
            models.UniqueConstraint(fields=["key", "type"], condition=Q(key__isnull=False), name="saga_one_per_key"),
        )
        indexes = (
            models.Index(fields=["state", "id"], condition=~Q(state__in=ENDED), name="saga_open"),
            models.Index(fields=["state", "ended_at"], condition=Q(ended_at__isnull=False), name="saga_ended"),
            models.Index(fields=["due_at"], condition=Q(due_at__isnull=False), name="saga_due"),
            models.Index(fields=["is_running"], condition=Q(is_running=True), name="saga_running"),
            models.Index(fields=["queue", "queued_at"], condition=Q(queued_at__isnull=False), name="saga_queued"),
            models.Index(
                fields=["parent", "parent_step", "ended_at"], condition=Q(parent__isnull=False), name="saga_children"
            ),
        )

    def __str__(self) -> str:
        return f"{self.type} {self.key or self.id}"

    def save(self, *args: Any, **kwargs: Any) -> None:
        raise TypeError("Only the engine writes a saga's row. Use start, cancel, signal, resume or resolve.")

    @property
    def input(self) -> Any:
        """The input, as the steps see it."""
        return registry.input_type_of(self.type).load(
            self.input_json or json.dumps(self.context), exact=bool(self.input_json)
        )

    @property
    def history(self) -> models.QuerySet["HistoryEntry"]:
        """Every attempt's outcome and every request, oldest first."""
        return HistoryEntry.objects.filter(saga=self.id).order_by("id")

    @property
    def results(self) -> dict[str, Any]:
        """Each finished action's result, by step name."""
        return {step: values.load(text) for step, text in HistoryEntry.results(self.id).items()}

    @property
    def steps(self) -> list[StepStatus]:
        """The plan's steps in order, each with its state."""
        return [step for step in self.all_steps() if step.node.rules.is_listed]

    def all_steps(self) -> list[StepStatus]:
        """As `steps`, with the taking of the locks and `on_end`."""
        return step_statuses(*self.decode(), self.history.values_list("step", "event", "compensation"))

    def decode(self) -> tuple[Plan, Progress]:
        """Raises `UnreadableSaga`."""
        return registry.decode(self.type, self.plan, self.progress, self.format_version)

    # These four are a way into the engine, which is built on this module, so they import it as they are called.

    def cancel(self, reason: str = "cancelled", *, actor: str = "", note: str = "") -> bool:
        """Undo the saga, in the caller's transaction. True always means that it will not complete."""
        from sagas.execution import operations

        return operations.cancel(self, reason, actor, note)

    def signal(self, name: str, payload: object = None, *, actor: str = "", note: str = "") -> bool:
        """Give a `WaitFor` its payload, in the caller's transaction. False for a repeat, or when it is too late."""
        from sagas.execution import operations

        return operations.signal(self, name, payload, actor, note)

    def resume(self, *, actor: str = "", note: str = "") -> None:
        """Give a FAILED saga's stuck call a new budget under the same key, or raise `NotAllowed`."""
        from sagas.execution import operations

        operations.resume(self, actor, note)

    def resolve(self, step: str, happened: bool, result: object = None, note: str = "", *, actor: str = "") -> None:
        """Record what a person found out about the stuck call, or did, or raise `NotAllowed`.

        True records success. False makes a pivot compensate, and retries anything else under a new key.
        """
        from sagas.execution import operations

        operations.resolve(self, step, happened, result, actor, note)


class Overview(SagaInstance):
    """Gives the overview its place in the admin's menu."""

    class Meta:
        proxy = True
        default_permissions = ()
        verbose_name_plural = "overview"


class HistoryEntry(models.Model):
    # No constraint: the statement that writes an entry has just updated its saga.
    saga = models.ForeignKey(SagaInstance, models.CASCADE, related_name="+", db_constraint=False, db_index=False)
    at = models.DateTimeField()
    # What happened. It is no event in the outbox's sense.
    event = models.TextField(choices=[(event.value, event.replace("_", " ")) for event in EntryType])
    step = models.TextField()
    turn = models.IntegerField(db_default=0)  # see `CallId`
    compensation = models.BooleanField()
    attempt = models.IntegerField()
    mode = models.TextField()  # the database of an atomic attempt
    seconds = models.FloatField(null=True)
    result_json = models.TextField(null=True)
    error = models.TextField()
    traceback = models.TextField()
    task_id = models.TextField()
    actor = models.TextField()
    note = models.TextField()

    objects = EngineManager["HistoryEntry"]()

    class Meta:
        db_table = "saga_history"
        default_permissions = ()
        indexes = (
            models.Index(fields=["saga", "step"], name="saga_history_by_step"),
            models.Index(fields=["event", "at"], condition=Q(event__in=FAILURES), name="saga_history_setbacks"),
        )

    def __str__(self) -> str:
        what = f"undo {self.step}" if self.compensation else self.step
        attempt = f"(attempt {self.attempt})" if self.attempt > 1 else ""
        return " ".join(filter(None, (what, self.event, attempt, self.error or self.note)))

    @property
    def result(self) -> Any:
        return values.load(self.result_json or "null")

    @classmethod
    def result_entries(cls) -> models.QuerySet["HistoryEntry"]:
        """The entries that hold the results of users' actions."""
        found = cls.objects.filter(compensation=False, event__in=(EntryType.SUCCEEDED.value, EntryType.SKIPPED.value))
        return found.exclude(step__contains=":").exclude(step=ON_END).order_by("id")

    @classmethod
    def results(cls, saga: UUID, steps: "Iterable[str] | None" = None) -> dict[str, str]:
        found = cls.result_entries().filter(saga=saga, **({} if steps is None else {"step__in": steps}))
        return {step: text or "null" for step, text in found.values_list("step", "result_json")}


class Lock(models.Model):
    """A saga's request for a lock. The oldest waiter gets it next."""

    name = models.TextField()
    saga = models.ForeignKey(SagaInstance, models.DO_NOTHING, related_name="locks", db_constraint=False)
    held = models.BooleanField(default=False)

    objects = EngineManager["Lock"]()

    class Meta:
        db_table = "saga_lock"
        default_permissions = ()
        constraints = (models.UniqueConstraint(fields=["name"], condition=Q(held=True), name="saga_one_holder"),)
        indexes = (models.Index(fields=["name", "saga"], name="saga_lock_line"),)

    def __str__(self) -> str:
        return self.name


class QueueMark(models.Model):
    """How far a queue has drained, as shown by the markers that the sweep sends through it."""

    name = models.TextField(primary_key=True)  # "" is the default queue
    sent_at = models.FloatField(default=0)
    unanswered_since = models.FloatField(null=True)
    drained_to = models.FloatField(default=0)

    objects = EngineManager["QueueMark"]()

    class Meta:
        db_table = "saga_queue"
        default_permissions = ()

    def __str__(self) -> str:
        return self.name


class PeriodicRun(models.Model):
    """When some periodic work last began, so that any number of processes share one turn."""

    name = models.TextField(primary_key=True)
    at = models.FloatField()

    objects = EngineManager["PeriodicRun"]()

    class Meta:
        db_table = "saga_periodic_run"
        default_permissions = ()

    def __str__(self) -> str:
        return self.name

    @classmethod
    def take_turn(cls, name: str, every: float, now: float) -> bool:
        # A turn taken by a clock that runs ahead must not keep everyone else waiting.
        free = cls.objects.filter(Q(at__lte=now - every) | Q(at__gt=now + every), name=name)
        return bool(free.update(at=now)) or cls.objects.get_or_create(name=name, defaults={"at": now})[1]


class Bookmark(models.Model):
    """How far some housekeeping has got, and what it has counted on the way."""

    name = models.TextField(primary_key=True)
    text = models.TextField()

    objects = EngineManager["Bookmark"]()

    class Meta:
        db_table = "saga_bookmark"
        default_permissions = ()

    def __str__(self) -> str:
        return self.name


class Notice(models.Model):
    """A FAILED saga that the admins have been told of."""

    saga = models.UUIDField(primary_key=True)
    version = models.BigIntegerField()
    entry = models.BigIntegerField()  # in its history: the failure that they were told of

    objects = EngineManager["Notice"]()

    class Meta:
        db_table = "saga_notice"
        default_permissions = ()

    def __str__(self) -> str:
        return str(self.saga)


class Barrier(models.Model):
    """In every database: whether an `atomic="alias"` call committed there. It commits with the call's effect."""

    key = models.TextField(primary_key=True)
    result_json = models.TextField(null=True)  # null until an attempt commits
    barred_to = models.IntegerField()  # attempts up to this number may no longer commit

    class Meta:
        db_table = "saga_barrier"
        default_permissions = ()

    def __str__(self) -> str:
        return self.key


class OutboxQuerySet(models.QuerySet["OutboxEvent"]):
    def where_relayed(self, is_relayed: bool) -> Self:
        # Not `relayed=False`: that becomes `NOT relayed`, for which SQLite uses no index.
        return self.filter(relayed__in=[is_relayed])


class OutboxEvent(models.Model):
    """In every database: an event, committed with its cause. The first five columns are Debezium's."""

    id = models.UUIDField(primary_key=True)
    aggregatetype = models.CharField(max_length=255, default="sagas")
    aggregateid = models.CharField(max_length=255)  # the correlation
    type = models.CharField(max_length=255)
    payload = models.JSONField(null=True)

    payload_json = models.TextField(null=True)  # exactly as subscribers see it; null if release 0.1.0 published it
    cause = models.UUIDField(null=True)  # the saga that published it
    path = models.JSONField(default=list)  # the names of the events that led to it
    created_at = models.DateTimeField()
    relayed = models.BooleanField(default=False)

    objects = OutboxQuerySet.as_manager()

    class Meta:
        db_table = "saga_outbox"
        verbose_name = "event"
        default_permissions = ()
        indexes = (
            models.Index(fields=["aggregateid"], name="saga_outbox_correlation"),
            models.Index(fields=["relayed", "created_at"], name="saga_outbox_relay"),
        )

    def __str__(self) -> str:
        return f"{self.type} {self.aggregateid}"

    @property
    def exact_payload(self) -> Any:
        """PostgreSQL reorders the keys of `payload`, and respells its numbers."""
        return self.payload if self.payload_json is None else values.load(self.payload_json)
