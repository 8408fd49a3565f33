"""Names the saga, step and attempt in log records. Settings may import this: it loads no models."""

import logging
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sagas.execution.attempt import Attempt

running: ContextVar["Attempt | None"] = ContextVar("sagas.attempt", default=None)


def fields(
    saga: object = "", type: str = "", step: str = "", undo: bool = False, attempt: int = 0
) -> dict[str, object]:
    return {"saga_id": str(saga), "saga_type": type, "saga_step": step, "saga_undo": undo, "saga_attempt": attempt}


def about(attempt: "Attempt") -> dict[str, object]:
    return fields(attempt.row.id, attempt.row.type, attempt.node.name, attempt.call.undo, attempt.call.attempt)


class SagaFilter(logging.Filter):
    """On a handler, gives every record the `saga_*` fields: the running attempt's, or empty ones outside a step."""

    def filter(self, record: logging.LogRecord) -> bool:
        attempt = running.get()
        for name, value in (about(attempt) if attempt else fields()).items():
            record.__dict__.setdefault(name, value)
        return True
