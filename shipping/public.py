"""What the rest of the shop may use. Everything is keyed by the order's id."""

from django.conf import settings

from sagas import Retry
from shipping.audit import audit
from shipping.carrier import CarrierError
from shipping.labels import cancel, schedule, state, tracking_numbers

__all__ = [
    "RETRY",
    "STEP_TIMEOUT",
    "CarrierError",
    "audit",
    "cancel",
    "is_sandbox",
    "schedule",
    "state",
    "tracking_numbers",
]

STEP_TIMEOUT: float = settings.SHIPPING_STEP_TIMEOUT
"""The timeout for a step that schedules or cancels. The carrier's client gives up sooner."""

RETRY = Retry(attempts=12, delay=0.5, max_delay=30)
"""Rides out an outage of two to three minutes."""


def is_sandbox() -> bool:
    """Say whether new shipments buy no real label."""
    return bool(settings.CARRIER == "sandbox")
