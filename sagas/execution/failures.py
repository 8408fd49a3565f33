"""Turns whatever an attempt raised into a bounded report."""

import signal

from celery.exceptions import SoftTimeLimitExceeded

from sagas.core.history import EntryType
from sagas.core.triggers import Failed, timed_out
from sagas.errors import Abandoned, Reject
from sagas.serialization.text import MAX_NAME, clean, error_details, error_summary


class PastTimeout(Abandoned):
    """An atomic attempt has passed its timeout, so it may not commit."""


def failure_from(token: str, error: BaseException, *, function_returned: bool = False) -> Failed:
    """A `Reject` says that nothing happened, so one raised after the function has returned is an ordinary error."""
    if isinstance(error, Reject) and not function_returned:
        reason = clean(str(getattr(error, "reason", "") or "rejected"), MAX_NAME)
        details = error_details(error) if error.__cause__ else ""
        return Failed(token, f"Rejected: {reason}", details, EntryType.REJECTED, reason)
    if isinstance(error, PastTimeout):
        return timed_out(token, may_still_run=False)
    if isinstance(error, SoftTimeLimitExceeded):
        return Failed(token, "Celery's soft time limit passed.", error_details(error), EntryType.TIMED_OUT, "timed_out")
    if isinstance(error, SystemExit) and error.code == signal.SIGTERM - 256:  # how billiard ends a pool's process
        return Failed(token, "Its process was stopped, by Celery's time limit or a SIGTERM.", error_details(error))
    return Failed(token, error_summary(error), error_details(error))
