"""The engine's Celery tasks. Each parses a message and calls the engine; none trusts that the message is due."""

from typing import Any, NoReturn
from uuid import UUID

from celery import shared_task, signals

from sagas.conf import setting
from sagas.execution import remote
from sagas.recovery import crashes, lost_messages, sweep
from sagas.storage.connections import retry_through_outage
from sagas.transport import celery_internals, link_tasks, publishing, signatures
from sagas.transport.task_classes import EngineTask, LinkTask


@shared_task(name=signatures.STEP, base=LinkTask, bind=True)
def step(task: LinkTask, saga_id: str, name: str) -> None:
    link_tasks.run_link(task.request, UUID(saga_id), name, undo=False)


@shared_task(name=signatures.COMPENSATE, base=LinkTask, bind=True)
def compensate(task: LinkTask, saga_id: str, name: str) -> None:
    link_tasks.run_link(task.request, UUID(saga_id), name, undo=True)


@shared_task(name="sagas.failed", base=EngineTask)
def failed(request: Any, error: BaseException, traceback: object) -> None:
    """Every link's `link_error`: it enqueues the compensations, as a chain in reverse."""
    link_tasks.link_failed(request, error)


@shared_task(name="sagas.crashed", base=EngineTask)
def crashed(message_id: str, error: str) -> None:
    retry_through_outage(lambda: crashes.give_up_attempts_under(message_id, error))


@shared_task(name="sagas.reply", base=EngineTask, bind=True, max_retries=100)
def reply(task: EngineTask, result: object, saga_id: str, name: str, undo: bool, token: str) -> None:
    if not retry_through_outage(lambda: remote.reply(UUID(saga_id), name, undo, token, result)):
        _leave_for_another_worker(task)


@shared_task(name="sagas.reply_error", base=EngineTask, bind=True, max_retries=100)
def reply_error(task: EngineTask, remote_id: str, saga_id: str, name: str, undo: bool, token: str) -> None:
    """`bind=True` makes Celery send this errback to us, instead of calling it in the other service."""
    if not retry_through_outage(lambda: remote.reply_error(UUID(saga_id), token, remote_id)):
        _leave_for_another_worker(task)


def _leave_for_another_worker(task: EngineTask) -> NoReturn:
    celery_internals.keep_db_connections(task.request, False)
    raise task.retry(countdown=1)


@shared_task(name="sagas.sweep", base=EngineTask)
def run_sweep() -> None:
    sweep.sweep_in_turn()


@shared_task(name="sagas.marker", base=EngineTask)
def marker(queue: str, sent_at: float) -> None:
    lost_messages.marker_arrived(queue, sent_at)


@signals.beat_init.connect
def schedule_sweep(sender: Any, **kwargs: Any) -> None:
    queue = setting("SWEEP_QUEUE") or ""
    entry = {"task": "sagas.sweep", "schedule": sweep.EVERY, "options": {"queue": signatures.queue_name(queue)}}
    sender.scheduler.update_from_dict({"sagas.sweep": entry})
    publishing.send_task("sagas.sweep", queue=queue)  # beat's own first tick is a period away
