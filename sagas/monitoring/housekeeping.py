"""The chores that follow a sweep. Each is off until a setting asks for it, and a round starts once in 5 s at most."""

import logging
from collections.abc import Callable

from django.conf import settings

from sagas.conf import setting
from sagas.engine import runtime
from sagas.models import Chore
from sagas.monitoring import mail, retention, tally

logger = logging.getLogger("sagas")

EVERY = 5


def do_chores() -> None:
    chores: dict[str, tuple[object, Callable[[], object]]] = {
        "tally": (setting("METRICS_TOKEN"), lambda: tally.advance(budget=0.5)),  # first: pruning takes the history
        "mail": (settings.ADMINS, mail.tell_admins),
        "pruning": (setting("RETENTION"), lambda: retention.prune(budget=1)),
    }
    wanted = {name: chore for name, (on, chore) in chores.items() if on}
    if wanted and Chore.take_turn("housekeeping", EVERY, runtime.current.now()):
        for name, chore in wanted.items():
            try:
                chore()
            except Exception:
                logger.exception("The %s failed, and will be tried again.", name)
