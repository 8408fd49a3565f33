"""Listens to the engine, and tells the outside: in logs, in traces and through the public Django signals."""

import logging
import sys
from contextlib import ExitStack
from typing import Any

from django.dispatch import receiver

from sagas import signals
from sagas.console import words
from sagas.core.durations import in_words
from sagas.core.history import Entry, EntryType
from sagas.core.progress import ENDED, State
from sagas.execution import signals as engine
from sagas.execution.apply import Change
from sagas.execution.attempt import Attempt
from sagas.models import SagaInstance
from sagas.monitoring import logs
from sagas.serialization.text import error_details
from sagas.storage.rows import SagaRow

logger = logging.getLogger("sagas")

WARNINGS = (EntryType.FAILED, EntryType.TIMED_OUT, EntryType.CRASHED, EntryType.LATE, EntryType.DEADLINE)
LEVELS = {**dict.fromkeys(WARNINGS, logging.WARNING), EntryType.STUCK: logging.ERROR}


def _tracing() -> Any:
    """The tracing module, if this process has a tracer provider. It can have none until it imports OpenTelemetry."""
    if "opentelemetry.trace" not in sys.modules:
        return None
    from sagas.monitoring import tracing  # which needs that optional extra

    return tracing if tracing.is_on() else None


@receiver(engine.saga_starting)
def join_the_callers_trace(trace: dict[str, str], **kwargs: Any) -> None:
    if tracing := _tracing():
        trace.update(tracing.begin())


@receiver(engine.attempt_starting)
def name_the_attempt(attempt: Attempt, stack: ExitStack, **kwargs: Any) -> None:
    before = logs.running.set(attempt)
    stack.callback(logs.running.reset, before)
    if tracing := _tracing():
        stack.enter_context(tracing.span(attempt))


@receiver(engine.attempt_raised)
def show_the_error(attempt: Attempt, error: BaseException, committed: bool, **kwargs: Any) -> None:
    if tracing := _tracing():
        tracing.record(error)
    if committed:  # so the history will say nothing of it
        about = (attempt.row.type, attempt.row.id, attempt.step, attempt.number, error_details(error))
        logger.error("Saga %s %s: %s (attempt %d) committed, then raised:\n%s", *about, extra=logs.about(attempt))


@receiver(engine.saga_changed)
def log_the_history(change: Change, **kwargs: Any) -> None:
    for entry in change.decision.entries:
        if logger.isEnabledFor(level := LEVELS.get(entry.event, logging.INFO)):
            _log(level, change.row, entry)


@receiver(engine.saga_changed)
def announce_an_end_or_a_failure(change: Change, **kwargs: Any) -> None:
    row = change.row
    if row.state == change.state_before or row.state not in (*ENDED, State.FAILED):
        return
    if logger.isEnabledFor(logging.INFO):
        logger.info("Saga %s %s is %s", row.type, row.id, row.state, extra=logs.fields(row.id, row.type))
    signal = signals.saga_failed if row.state == State.FAILED else signals.saga_ended
    if signal.has_listeners(row.type):
        signal.send_robust(row.type, instance=SagaInstance.objects.get(id=row.id))


def _log(level: int, row: SagaRow, entry: Entry) -> None:
    parts = (
        words.label(entry.step, entry.compensation),
        f"(attempt {entry.attempt})" if entry.attempt else "",
        entry.event,
        "" if entry.seconds is None else f"after {in_words(entry.seconds)}",
        f"by {entry.actor}" if entry.actor else "",
    )
    line = " ".join(filter(None, parts))
    if why := entry.error or entry.note or (row.progress.latest_error if entry.event is EntryType.STUCK else ""):
        line += f": {why}"
    fields = logs.fields(row.id, row.type, entry.step, entry.compensation, entry.attempt)
    logger.log(level, "Saga %s %s: %s", row.type, row.id, words.printable(line), extra=fields)
