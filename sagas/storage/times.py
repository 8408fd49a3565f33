"""The engine keeps time in seconds since the epoch, which no time zone can bend."""

from datetime import UTC, datetime

from django.conf import settings
from django.utils import timezone


def to_datetime(seconds: float) -> datetime:
    """The time as the host's `DateTimeField`s hold it."""
    aware = datetime.fromtimestamp(seconds, UTC)
    return aware if settings.USE_TZ else timezone.make_naive(aware, timezone.get_default_timezone())
