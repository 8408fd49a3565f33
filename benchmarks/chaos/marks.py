"""Workers leave marks in the stack's folder, so that a fault can be aimed at a process that is inside a task."""

import os
from pathlib import Path

from celery import signals


def mark(what: str, pid: int) -> Path:
    return Path(os.environ["DATA_DIR"], f"{what}.{pid}")


@signals.worker_ready.connect
def consuming(**details: object) -> None:
    mark("ready", os.getpid()).touch()


@signals.task_prerun.connect
def entering(**details: object) -> None:
    mark("busy", os.getpid()).touch()


@signals.task_postrun.connect
def leaving(**details: object) -> None:
    mark("busy", os.getpid()).unlink(missing_ok=True)
