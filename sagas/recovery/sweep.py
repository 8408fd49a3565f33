"""Finds what is overdue: deadlines, timeouts, retries, lost messages and unrelayed events.

Every query here reads an index of the work that is due, so none grows with the tables.
"""

import logging
import time
from collections.abc import Mapping, Sequence
from uuid import UUID

from celery.exceptions import SoftTimeLimitExceeded
from django.db.models import QuerySet

from sagas import formats, signals
from sagas.core.phases import IN_A_QUEUE
from sagas.core.progress import State
from sagas.core.triggers import Tick
from sagas.definition.registry import subscribers
from sagas.errors import NewerFormat
from sagas.events.relay import relay_leftovers
from sagas.execution import apply, runtime
from sagas.execution.apply import Change
from sagas.models import PeriodicRun, SagaInstance
from sagas.recovery import lost_messages
from sagas.recovery.lost_messages import GRACE
from sagas.serialization.text import error_summary
from sagas.storage import store
from sagas.storage.connections import is_outage

logger = logging.getLogger("sagas")

EVERY = 1.0  # seconds
BATCH = 100  # sagas in one read and one write
BUDGET = 2.0  # seconds after which a sweep takes no new batch of one kind; the next sweep goes on
SET_ASIDE_FOR = 30.0  # seconds until an unreadable saga is tried again

_swept_at = 0.0


def sweep_in_turn() -> None:
    """Sweep, unless someone just has. Ticks that piled up, and a second beat, then cost nothing."""
    global _swept_at
    if time.monotonic() - _swept_at >= EVERY / 2:
        _swept_at = time.monotonic()
        if PeriodicRun.take_turn("sweep", EVERY / 2, runtime.current.now()):
            sweep()


def sweep() -> None:
    now, sagas = runtime.current.now(), SagaInstance.objects.filter(format_version__lte=formats.CURRENT)
    drained = lost_messages.drained_times()
    slow_queues = tick_all(sagas.filter(due_at__lte=now).order_by("due_at"), drained)
    for queue, oldest in lost_messages.queues_in_use():
        if oldest < drained.get(queue, 0):
            tick_all(sagas.filter(queue=queue, queued_at__lt=drained[queue]).order_by("queued_at"), drained)
        if oldest < now - GRACE:
            slow_queues.add(queue)
    for queue in slow_queues:
        lost_messages.send_marker_if_due(queue)
    if subscribers():
        relay_leftovers(now - GRACE)
    signals.swept.send_robust(None)


def tick_all(sagas: QuerySet[SagaInstance], drained: Mapping[str, float]) -> set[str]:
    """Let time pass for these sagas. Returns the queues in which they have long been waiting."""
    until, passed_over = time.monotonic() + BUDGET, 0
    slow_queues: set[str] = set()
    while time.monotonic() < until:
        batch = list(sagas.values_list("id", flat=True)[passed_over : passed_over + BATCH])
        changes = _tick(batch, Tick(drained)) if batch else []
        apply.send_and_notify(*changes)
        passed_over += len(batch) - len(changes)
        for change in changes:
            queued = (call for call in change.row.progress.calls if call.phase in IN_A_QUEUE)
            slow_queues.update(call.queue for call in queued if (call.due or 0) < change.decision.now - GRACE)
        if len(batch) < BATCH:
            break
    return slow_queues


def _tick(saga_ids: Sequence[UUID], tick: Tick) -> list[Change]:
    """It passes over a saga that is locked, has just changed, or is a newer worker's."""
    try:
        rows = store.read_many(saga_ids)
        # For a row that was left out, `read` raises the reason.
        decided = [apply.decide_for(rows.get(saga_id) or store.read(saga_id), tick) for saga_id in saga_ids]
        return [change for change in apply.write(decided, by_sweep=True) if change]
    except Exception as error:
        if is_outage(error) or isinstance(error, SoftTimeLimitExceeded):  # no fault of any saga's
            raise
        if len(saga_ids) > 1:
            return [change for saga_id in saga_ids for change in _tick([saga_id], tick)]
        if not isinstance(error, SagaInstance.DoesNotExist | NewerFormat):
            _set_aside(saga_ids[0], error)
        return []


def _set_aside(saga_id: UUID, error: Exception) -> None:
    """One saga that cannot be read must not stop the others, nor go unseen."""
    logger.exception("Saga %s cannot be read, and is set aside.", saga_id)
    row = SagaInstance.objects.filter(id=saga_id)
    row.filter(ended_at=None).update(
        state=State.FAILED.value, reason="error", last_error=f"Unreadable. {error_summary(error)}"
    )
    row.update(due_at=runtime.current.now() + SET_ASIDE_FOR, queued_at=None)
