"""What the rest of the shop may use. Everything is keyed by the order's id."""

from django.conf import settings

from payments.audit import audit
from payments.charging import Outcome, charge, check_amount, next_action, refund, settle, state
from payments.following import payment_settled
from payments.provider import AmountRefused, ProviderError
from payments.webhook import urlpatterns as webhook_urls
from sagas import Retry

__all__ = [
    "RETRY",
    "STEP_TIMEOUT",
    "WAIT",
    "AmountRefused",
    "Outcome",
    "ProviderError",
    "audit",
    "charge",
    "check_amount",
    "is_sandbox",
    "next_action",
    "payment_settled",
    "refund",
    "settle",
    "state",
    "webhook_urls",
]

STEP_TIMEOUT: float = settings.PAYMENT_STEP_TIMEOUT
"""The timeout for a step that charges, settles or refunds. The provider's client gives up sooner."""

WAIT: float = settings.PAYMENT_WAIT
"""How long to wait for `payment_settled` before calling `settle` anyway."""

RETRY = Retry(attempts=12, delay=0.5, max_delay=30)
"""Rides out an outage of two to three minutes."""


def is_sandbox() -> bool:
    """Say whether new payments move no real money."""
    return bool(settings.PAYMENT_PROVIDER == "sandbox")
