"""Finds what is overdue: deadlines, timeouts, retries, lost messages and unrelayed events.

Every query here reads an index of the work that is due, so none grows with the tables.
"""

import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from uuid import UUID

from celery.exceptions import SoftTimeLimitExceeded
from django.db import InterfaceError, OperationalError, connections
from django.db.models import Q, QuerySet

from sagas import signals, values
from sagas.core.happenings import Crashed, Tick
from sagas.core.plan import ENGINE
from sagas.core.state import Phase, State
from sagas.engine import broker, db, outbox, runtime, store
from sagas.engine.apply import Change, announce, apply_once, submit
from sagas.models import Chore, OutboxEvent, QueueMark, SagaInstance
from sagas.saga import registry

logger = logging.getLogger("sagas")

EVERY = 1.0
GRACE = 2.0  # seconds for a publish to follow its commit, and for a delivered message to be claimed
BATCH = 500
BUDGET = 2.0  # seconds after which a sweep takes no new batch of one kind; the next sweep goes on
SET_ASIDE = 30.0
SHORT_QUEUE = 100  # messages

_swept_at = 0.0


def sweep_in_turn() -> None:
    """Sweep, unless someone just has. Ticks that piled up, and a second beat, then cost nothing."""
    global _swept_at
    if time.monotonic() - _swept_at >= EVERY / 2:
        _swept_at = time.monotonic()
        if Chore.take_turn("sweep", EVERY / 2, runtime.current.now()):
            sweep()


def sweep() -> None:
    now, sagas = runtime.current.now(), SagaInstance.objects
    marks = {mark.name: mark for mark in QueueMark.objects.all()}
    drained = {name: mark.drained_to - GRACE for name, mark in marks.items()}
    waited_on = visit(sagas.filter(due_at__lte=now).order_by("due_at"), drained)
    for queue, oldest in _queues():
        if oldest < drained.get(queue, 0):
            visit(sagas.filter(queue=queue, queued_at__lt=drained[queue]).order_by("queued_at"), drained)
        if oldest < now - GRACE:
            waited_on.add(queue)
    for queue in waited_on:
        _probe(marks.get(queue) or QueueMark.objects.get_or_create(name=queue)[0])
    if outbox.subscribers():
        relay_leftovers(now - GRACE)
    signals.swept.send_robust(None)


def visit(sagas: QuerySet[SagaInstance], drained: Mapping[str, float]) -> set[str]:
    """Let time pass for these sagas. Returns the queues in which they have long been waiting."""
    until, passed_over = time.monotonic() + BUDGET, 0
    queues: set[str] = set()
    while time.monotonic() < until:
        batch = list(sagas.values_list("id", flat=True)[passed_over : passed_over + BATCH])
        for saga in batch:
            if change := _tick(saga, Tick(drained)):
                announce(change)
                calls, long_ago = change.row.progress.calls.values(), change.decision.now - GRACE
                queues.update(c.queue for c in calls if c.phase is Phase.QUEUED and (c.due or 0) < long_ago)
            else:
                passed_over += 1
        if len(batch) < BATCH:
            break
    return queues


def _tick(saga: UUID, tick: Tick) -> Change | None:
    try:
        return apply_once(store.read(saga), tick, sweeping=True)
    except (OperationalError, InterfaceError, SoftTimeLimitExceeded):  # no fault of this saga's
        raise
    except SagaInstance.DoesNotExist:
        return None
    except Exception as error:  # one saga that cannot be read must not stop the others, nor go unseen
        logger.exception("Saga %s cannot be read, and is set aside.", saga)
        SagaInstance.objects.filter(id=saga, ended_at=None).update(
            state=State.FAILED.value, reason="error", last_error=f"Unreadable. {values.summary(error)}"
        )
        SagaInstance.objects.filter(id=saga).update(due_at=runtime.current.now() + SET_ASIDE, queued_at=None)
        return None


def _queues() -> Iterator[tuple[str, float]]:
    """Each queue that a saga waits in, with its oldest send: one step through the index for each."""
    sql = """SELECT queue, queued_at FROM saga_instance WHERE queued_at IS NOT NULL AND queue {} %s
             ORDER BY queue, queued_at LIMIT 1"""
    found = db.fetch(connections[ENGINE], sql.format(">="), [""])
    while found:
        yield found[0]
        found = db.fetch(connections[ENGINE], sql.format(">"), [found[0][0]])


def _probe(mark: QueueMark) -> None:
    """A long queue is not a lost message. Only a marker that overtakes a message shows that it was lost."""
    now = runtime.current.now()
    if _needs_a_marker(mark, now):
        QueueMark.objects.filter(name=mark.name).update(sent_at=now, unanswered_since=mark.unanswered_since or now)
        broker.send_task("sagas.marker", mark.name, now, queue=mark.name)


def _needs_a_marker(mark: QueueMark, now: float) -> bool:
    """Markers get lost too, so another follows: ever more rarely behind a backlog, and soon once that has gone."""
    if mark.unanswered_since is None:
        return True
    if (waited := abs(now - mark.sent_at)) < GRACE:
        return False
    return waited >= min((now - mark.unanswered_since) / 10, 60) or (broker.length(mark.name) or 0) < SHORT_QUEUE


def marker_arrived(queue: str, sent_at: float) -> None:
    news = Q(drained_to__lt=sent_at) | Q(drained_to__gt=runtime.current.now() + GRACE)  # or a fast clock's
    QueueMark.objects.filter(news, name=queue).update(drained_to=sent_at, unanswered_since=None)


def give_up_attempts_under(message: str, error: str) -> None:
    """A process died. Celery knows only the message that it was given, and it may have moved on to another saga."""
    timeouts = (policy.timeout or 0 for saga in registry.values() for _, policy, _ in saga.calls())
    soon = runtime.current.now() + max(timeouts, default=0) + GRACE  # whatever is running is due by then
    for saga in SagaInstance.objects.filter(due_at__lte=soon, progress__contains=message).values_list("id", flat=True):
        submit(saga, Crashed(message, error))


def relay_leftovers(before: float) -> None:
    """Relay the events whose publisher died after its commit. There is no cursor, so a late commit is found too."""
    for alias in outbox.databases():
        left = OutboxEvent.objects.using(alias).filter(relayed__in=[False], created_at__lte=runtime.moment(before))
        until = time.monotonic() + BUDGET
        with suppress(OperationalError, InterfaceError):  # one service's outage is no reason to stop
            while time.monotonic() < until and (events := list(left.order_by("created_at")[:BATCH])):
                outbox.relay(alias, events)
                if len(events) < BATCH:
                    break
