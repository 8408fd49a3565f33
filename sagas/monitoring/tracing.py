"""One OpenTelemetry trace for each saga. The context travels in the saga's row, since a message may be lost."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from opentelemetry import trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from sagas.console import words
from sagas.errors import Reject
from sagas.serialization.text import error_details, error_summary

if TYPE_CHECKING:
    from sagas.execution.attempt import Attempt

_propagator = TraceContextTextMapPropagator()  # not the host's: baggage is unbounded, and may be private
_tracer = trace.get_tracer("sagas")


def is_on() -> bool:
    return not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider | trace.NoOpTracerProvider)


def begin() -> dict[str, str]:
    """Return the context of a new span, under the caller's if there is one, for the attempts to hang from."""
    carrier: dict[str, str] = {}
    with _tracer.start_as_current_span("start saga", kind=trace.SpanKind.PRODUCER):
        _propagator.inject(carrier)
    return carrier


@contextmanager
def span(attempt: "Attempt") -> Iterator[None]:
    row, call, step = attempt.row, attempt.call, attempt.node.name
    name = f"{row.type} {words.label(step, call.undo)}"
    parent = _propagator.extract(row.progress.trace) if row.progress.trace else None
    about = {"saga.id": str(row.id), "saga.type": row.type, "saga.step": step}
    with _tracer.start_as_current_span(
        name, parent, trace.SpanKind.CONSUMER, {**about, "saga.undo": call.undo, "saga.attempt": call.attempt}
    ):
        yield


def record(error: BaseException) -> None:
    """Mark the current span. A rejection is an answer, not an error."""
    current, summary = trace.get_current_span(), error_summary(error)
    if isinstance(error, Reject):
        current.set_attribute("saga.rejected", summary.partition(": ")[2])
        return
    current.set_status(trace.StatusCode.ERROR, summary)
    # Not record_exception, which trusts the error's __str__ and bounds nothing.
    told = {"type": type(error).__name__, "message": summary, "stacktrace": error_details(error)}
    current.add_event("exception", {f"exception.{name}": text for name, text in told.items()})
