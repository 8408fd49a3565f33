"""What the engine does as a worker or beat starts and stops."""

from typing import Any

from celery import signals

from sagas.conf import setting
from sagas.engine import broker, handoff, reconnect, sweep


@signals.worker_init.connect
def begin_handing_off(**kwargs: Any) -> None:
    handoff.stopping[0] = 0


@signals.worker_init.connect
def reconnect_worker_promptly(sender: Any, **kwargs: Any) -> None:
    sender.app.steps["consumer"].add(reconnect.Reconnect)


@signals.beat_init.connect
def reconnect_beat_promptly(sender: Any, **kwargs: Any) -> None:
    reconnect.promptly(sender.scheduler.connection)


@signals.worker_shutting_down.connect
def stop_handing_off(**kwargs: Any) -> None:
    handoff.stopping[0] = 1


@signals.beat_init.connect
def schedule_sweep(sender: Any, **kwargs: Any) -> None:
    queue = setting("SWEEP_QUEUE") or ""
    entry = {"task": "sagas.sweep", "schedule": sweep.EVERY, "options": {"queue": broker.queue_name(queue)}}
    sender.scheduler.update_from_dict({"sagas.sweep": entry})
    broker.send_task("sagas.sweep", queue=queue)  # beat's own first tick is a period away
