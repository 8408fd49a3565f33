"""The periodic work that follows a sweep. Each job is off until a setting asks for it."""

import logging
from collections.abc import Callable
from typing import Any

from django.conf import settings
from django.dispatch import receiver

from sagas import signals
from sagas.conf import setting
from sagas.execution import runtime
from sagas.models import PeriodicRun
from sagas.monitoring import mail, tally
from sagas.recovery import retention

logger = logging.getLogger("sagas")

EVERY = 5  # seconds


@receiver(signals.swept)
def keep_house(**kwargs: Any) -> None:
    jobs: dict[str, tuple[object, Callable[[], object]]] = {
        "tally": (setting("METRICS_TOKEN"), lambda: tally.update(budget=0.5)),  # first: pruning takes the history
        "mail": (settings.ADMINS, mail.tell_admins),
        "pruning": (setting("RETENTION"), lambda: retention.prune(budget=1)),
    }
    wanted = {name: job for name, (on, job) in jobs.items() if on}
    if wanted and PeriodicRun.take_turn("housekeeping", EVERY, runtime.current.now()):
        for name, job in wanted.items():
            try:
                job()
            except Exception:
                logger.exception("The %s failed, and will be tried again.", name)
