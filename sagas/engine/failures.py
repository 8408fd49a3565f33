"""Turns whatever an attempt raised into a bounded report."""

import signal

from celery.exceptions import SoftTimeLimitExceeded

from sagas import values
from sagas.core.decide import timed_out
from sagas.core.happenings import Event, Failed
from sagas.errors import Abandoned, Reject


class Overdue(Abandoned):
    """An atomic attempt has passed its timeout, so it may not commit."""


def failure(token: str, error: BaseException, *, may_reject: bool = True) -> Failed:
    if isinstance(error, Reject) and may_reject:
        reason = values.clean(str(getattr(error, "reason", "") or "rejected"), values.MAX_NAME)
        details = values.details(error) if error.__cause__ else ""
        return Failed(token, f"Rejected: {reason}", details, Event.REJECTED, reason)
    if isinstance(error, Overdue):
        return timed_out(token, lingers=False)
    if isinstance(error, SoftTimeLimitExceeded):
        return Failed(token, "Celery's soft time limit passed.", values.details(error), Event.TIMED_OUT, "timed_out")
    if isinstance(error, SystemExit) and error.code == signal.SIGTERM - 256:  # how billiard ends a pool's process
        return Failed(token, "Its process was stopped, by Celery's time limit or a SIGTERM.", values.details(error))
    return Failed(token, values.summary(error), values.details(error))
