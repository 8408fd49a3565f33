"""A long queue is not a lost message. Only a marker that overtakes a message in its queue shows that it was lost."""

from collections.abc import Iterator

from django.db.models import Q

from sagas.execution import runtime
from sagas.models import QueueMark
from sagas.storage.backends import backend_for
from sagas.transport import publishing

GRACE = 2.0  # seconds for a publish to follow its commit, and for a delivered message to be claimed
SHORT_QUEUE = 100  # messages
LONGEST_MARKER_GAP = 60  # seconds


def drained_times() -> dict[str, float]:
    """For each queue: every message that was sent to it before this time has arrived, or is lost."""
    return {name: drained_to - GRACE for name, drained_to in QueueMark.objects.values_list("name", "drained_to")}


def queues_in_use() -> Iterator[tuple[str, float]]:
    """Each queue that a saga waits in, with its oldest send: one step through the index for each."""
    sql = """SELECT queue, queued_at FROM saga_instance WHERE queued_at IS NOT NULL AND queue {} %s
             ORDER BY queue, queued_at LIMIT 1"""
    found = backend_for().fetch(sql.format(">="), [""])
    while found:
        [(queue, oldest)] = found
        yield queue, oldest
        found = backend_for().fetch(sql.format(">"), [queue])


def send_marker_if_due(queue: str) -> None:
    now, (mark, _) = runtime.current.now(), QueueMark.objects.get_or_create(name=queue)
    if _needs_a_marker(mark, now):
        QueueMark.objects.filter(name=queue).update(sent_at=now, unanswered_since=mark.unanswered_since or now)
        publishing.send_task("sagas.marker", queue, now, queue=queue)


def _needs_a_marker(mark: QueueMark, now: float) -> bool:
    """Markers get lost too, so another follows: ever more rarely behind a backlog, and soon once that has gone."""
    if mark.unanswered_since is None:
        return True
    since_the_last = abs(now - mark.sent_at)
    if since_the_last < GRACE:
        return False
    gap_behind_a_backlog = min((now - mark.unanswered_since) / 10, LONGEST_MARKER_GAP)
    return since_the_last >= gap_behind_a_backlog or (publishing.queue_length(mark.name) or 0) < SHORT_QUEUE


def marker_arrived(queue: str, sent_at: float) -> None:
    is_older = Q(drained_to__lt=sent_at)
    is_from_a_fast_clock = Q(drained_to__gt=runtime.current.now() + GRACE)
    QueueMark.objects.filter(is_older | is_from_a_fast_clock, name=queue).update(
        drained_to=sent_at, unanswered_since=None
    )
