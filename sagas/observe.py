"""What the engine tells the outside as it works: logs and Django signals."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from sagas import signals, values
from sagas.core.state import ENDED, State
from sagas.models import SagaInstance

if TYPE_CHECKING:
    from sagas.engine.apply import Change
    from sagas.engine.attempts import Attempt

logger = logging.getLogger("sagas")


def trace_context() -> dict[str, str]:
    """What a new saga stores so that its attempts join the trace that started it."""
    return {}


@contextmanager
def attempt(attempt: "Attempt") -> Iterator[Callable[[BaseException], None]]:
    """Surrounds an attempt. What it yields is called with the attempt's error, if there is one."""
    yield lambda error: None


def after_commit_error(attempt: "Attempt", error: BaseException) -> None:
    logger.error("Saga %s: %s committed, then raised:\n%s", attempt.row.id, attempt.node.name, values.details(error))


def changed(change: "Change") -> None:
    """Follows each commit. Never raises."""
    row = change.row
    if row.state != change.state_before and row.state in (*ENDED, State.FAILED):
        signal = signals.saga_failed if row.state == State.FAILED else signals.saga_ended
        if signal.has_listeners(row.type):
            signal.send_robust(row.type, instance=SagaInstance.objects.get(id=row.id))
