"""What the engine tells the outside as it works: logs, traces and Django signals."""

import logging
import sys
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any, Self

from django.dispatch import receiver

from sagas import signals, values
from sagas.console import words
from sagas.core.happenings import Entry, Event
from sagas.core.state import ENDED, State
from sagas.models import SagaInstance
from sagas.monitoring import logs

if TYPE_CHECKING:
    from sagas.engine.apply import Change
    from sagas.engine.attempts import Attempt
    from sagas.engine.store import Row

logger = logging.getLogger("sagas")

LEVELS = dict.fromkeys((Event.FAILED, Event.TIMED_OUT, Event.CRASHED, Event.LATE, Event.DEADLINE), logging.WARNING)
LEVELS[Event.STUCK] = logging.ERROR

_load = cache(import_module)


def _tracing() -> Any:
    """The tracing module, if this process has a tracer provider. It can have none until it imports OpenTelemetry."""
    if "opentelemetry.trace" in sys.modules and (tracing := _load("sagas.monitoring.tracing")).is_on():
        return tracing
    return None


def trace_context() -> dict[str, str]:
    """What a new saga stores so that its attempts join the trace that started it."""
    return tracing.begin() if (tracing := _tracing()) else {}


class Watch:
    """Surrounds an attempt, for its logs and its span."""

    def __init__(self, attempt: "Attempt") -> None:
        self._attempt, self._tracing = attempt, _tracing()
        self._span = self._tracing and self._tracing.span(attempt)

    def __enter__(self) -> Self:
        self._before = logs.running.set(self._attempt)
        if self._span:
            self._span.__enter__()
        return self

    def __exit__(self, *error: object) -> None:
        if self._span:
            self._span.__exit__(*error)
        logs.running.reset(self._before)

    def failed(self, error: BaseException) -> None:
        if self._span:
            self._tracing.record(error)


def after_commit_error(attempt: "Attempt", error: BaseException) -> None:
    told = (attempt.row.type, attempt.row.id, attempt.node.name, attempt.call.attempt, values.details(error))
    logger.error("Saga %s %s: %s (attempt %d) committed, then raised:\n%s", *told, extra=logs.about(attempt))


def changed(change: "Change") -> None:
    """Follows each commit. Never raises."""
    row = change.row
    for entry in change.decision.entries:
        if logger.isEnabledFor(level := LEVELS.get(entry.event, logging.INFO)):
            _log(level, row, entry)
    if row.state != change.state_before and row.state in (*ENDED, State.FAILED):
        if logger.isEnabledFor(logging.INFO):
            logger.info("Saga %s %s is %s", row.type, row.id, row.state, extra=logs.fields(row.id, row.type))
        signal = signals.saga_failed if row.state == State.FAILED else signals.saga_ended
        if signal.has_listeners(row.type):
            try:
                signal.send_robust(row.type, instance=SagaInstance.objects.get(id=row.id))
            except Exception:
                logger.exception("Saga %s %s could not be read for its signal.", row.type, row.id)


def _log(level: int, row: "Row", entry: Entry) -> None:
    parts = (
        words.label(entry.step, entry.compensation),
        entry.attempt and f"(attempt {entry.attempt})",
        entry.event,
        entry.seconds is not None and f"after {words.span(entry.seconds)}",
        entry.actor and f"by {entry.actor}",
    )
    line = " ".join(part for part in parts if isinstance(part, str) and part)
    why = entry.error or entry.note or (row.progress.error if entry.event is Event.STUCK else "")
    fields = logs.fields(row.id, row.type, entry.step, entry.compensation, entry.attempt)
    logger.log(level, "Saga %s %s: %s", row.type, row.id, words.printable(line + (why and f": {why}")), extra=fields)


@receiver(signals.swept)
def _keep_house(**kwargs: Any) -> None:
    from sagas.monitoring.housekeeping import do_chores  # it imports the engine, which imports this module

    do_chores()
