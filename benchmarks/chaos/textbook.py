"""The `order` saga as tutorials write it: a Celery chain whose links carry `link_error`, and no engine.

It has the same steps, provider and idempotency keys, and it retries whatever fails.
"""

import time
from collections.abc import Iterable
from typing import Any

from celery import chain, shared_task
from django.db import close_old_connections
from kombu.exceptions import OperationalError
from redis import RedisError

from benchmarks.chaos.engine import Engine
from benchmarks.chaos.judge import COMPLETED, UNDONE, Case
from benchmarks.chaos.project import effects
from benchmarks.chaos.subject import OUTAGES

STEPS = {"reserve": "inventory", "charge": effects.OUTSIDE, "book": "default", "confirm": "default"}
retried_task = shared_task(autoretry_for=OUTAGES, max_retries=50, default_retry_delay=1, ignore_result=True)


@retried_task
def make(job: effects.Job, effect: str) -> None:
    close_old_connections()
    effects.make(STEPS.get(effect, "default"), job, effect, f"{job['number']}-{effect}")


@retried_task
def undo(job: effects.Job, effect: str) -> None:
    close_old_connections()
    effects.undo(STEPS[effect], job, effect, f"{job['number']}-{effect}")


@shared_task(bind=True, ignore_result=True)
def compensate(task: Any, job: effects.Job, done: list[str]) -> None:
    chain(*(undo.si(job, effect) for effect in reversed(done)), make.si(job, UNDONE)).delay()


class Textbook(Engine):
    kinds = ["order"]
    patience = 10

    def submit(self, case: Case, job: dict[str, Any]) -> None:
        names = list(STEPS)
        links = [make.si(job, name).on_error(compensate.si(job, names[:at])) for at, name in enumerate(names)]
        while True:
            try:
                chain(*links, make.si(job, COMPLETED)).delay()
                return
            except (OperationalError, RedisError):
                time.sleep(0.1)

    def unfinished(self) -> int:
        ended = "SELECT count(DISTINCT job) FROM books WHERE effect IN (%s, %s)"
        return len(self.cases) - int(effects.query("default", ended, COMPLETED, UNDONE)[0][0])

    def excused(self) -> Iterable[int]:
        """It keeps no history, so it has the benefit of the doubt: any job may be undone, if that is done fully."""
        return range(len(self.cases))
