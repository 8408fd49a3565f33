"""Every use that the worker tests make of the engine's inside, so that a change there is mended here alone."""

import time
from contextlib import closing, contextmanager
from unittest import mock

from sagas.models import Lock, PeriodicRun, QueueMark, SagaInstance
from sagas.recovery import lost_messages, sweep
from sagas.transport import backlog, handoff

SWEEP_GRACE = lost_messages.GRACE  # seconds that a message may wait before the sweep asks whether it is lost
SHORT_QUEUE = lost_messages.SHORT_QUEUE  # messages; a longer queue is a backlog


def message_in_hand():
    """The id of the message that this process was given by the worker's parent, if that was a saga's."""
    message = handoff.this_thread.held_message
    return message.request.id if message else None


def hand_off_for(seconds):
    """Let this process run links for that long under one message, and take the largest batches from a backlog."""
    handoff.MAX_HOLD_SECONDS, handoff.BATCH_SECONDS = seconds, 1000


@contextmanager
def first_of_a_batch(queue, size):
    """Take links from a backlog, and yield the first one's arguments and its saga's id. The rest then go back."""
    with closing(backlog.batch(queue, size, 60)) as batch:
        request, row = next(batch)
        yield request["args"], row.id


def run_sweep():
    sweep.sweep()


def time_of_last_sweep():
    return PeriodicRun.objects.filter(name="sweep").values_list("at", flat=True).first()


def leave_markers_unanswered_for_an_hour():
    """As if the sweep had sent markers through the default queue all that time, the last one 5 s ago."""
    now = time.time()
    QueueMark.objects.update_or_create({"unanswered_since": now - 3600, "sent_at": now - 5, "drained_to": 0}, name="")


def reading_a_saga_raises(error):
    """A context manager, in which the engine cannot read a saga's row."""
    return mock.patch("sagas.storage.store.read_many", side_effect=error)


def any_lock_is_held():
    return Lock.objects.exists()


def next_timer(instance):
    """When the saga next needs the sweep, in seconds since the epoch, or 0 if it never will."""
    return instance.due_at or 0


def make_overdue(ids):
    SagaInstance.objects.filter(id__in=ids).update(due_at=1)


def make_long_queued(id):
    SagaInstance.objects.filter(id=id).update(queued_at=1)


def make_unreadable_and_overdue(id):
    SagaInstance.objects.filter(id=id).update(progress="{", due_at=1)
