"""What the engine does as a worker or beat starts and stops, and around each of its own tasks."""

import threading
from typing import Any

from celery import signals

from sagas.conf import setting
from sagas.storage.connections import close_stale
from sagas.transport import celery_internals, handoff, link_tasks
from sagas.transport.handoff import HeldMessage, this_thread
from sagas.transport.task_classes import EngineTask, LinkTask


@signals.worker_init.connect
def worker_starts(sender: Any, **kwargs: Any) -> None:
    handoff.set_worker_is_stopping(False)
    sender.app.steps["consumer"].add(celery_internals.Reconnect)


@signals.worker_shutting_down.connect
def worker_stops(**kwargs: Any) -> None:
    handoff.set_worker_is_stopping(True)


@signals.beat_init.connect
def beat_starts(sender: Any, **kwargs: Any) -> None:
    celery_internals.reconnect_promptly(celery_internals.connection_of_beat(sender))


@signals.task_prerun.connect
def before_task(task: Any, **kwargs: Any) -> None:
    if this_thread.held_message or not isinstance(task, EngineTask):
        return
    if not task.request.is_eager:
        # A process keeps its connections between the engine's tasks. A pool's threads keep theirs for one message.
        celery_internals.keep_db_connections(task.request, threading.current_thread() is threading.main_thread())
        close_stale()
    if isinstance(task, LinkTask):
        this_thread.held_message = HeldMessage(
            task.request, setting("HAND_OFF") and not task.app.conf.task_always_eager
        )


@signals.task_postrun.connect
def after_task(task: Any, **kwargs: Any) -> None:
    if not (message := this_thread.held_message):
        return
    # Celery calls no errback if the result backend has failed, or if the task ran eagerly.
    link_tasks.send_what_follows_failure(message, task.request)
    if message.request is task.request:
        try:
            message.run_remaining_links(task.app)
        finally:
            this_thread.held_message = None
