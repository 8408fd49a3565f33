"""What the service needs from a payment provider.

A payment is an *intent* at the provider. Creating one moves no money, it can be paid at most once, and cancelling it
bars a confirmation that is still on its way. Safety rests on these three rules; idempotency keys only save work.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from enum import StrEnum
from typing import Protocol

from django.conf import settings
from django.utils.module_loading import import_string

PROVIDERS = {"sandbox": "payments.sandbox.Sandbox", "stripe": "payments.stripe.Stripe"}


class ProviderError(Exception):
    """The call may or may not have had its effect. Ask the provider before repeating it."""


class KeySpent(ProviderError):
    """The provider would replay this error for as long as it remembers the idempotency key."""


class AmountRefused(ValueError):
    """The provider cannot charge this amount. The message is fit for the customer."""


class Status(StrEnum):
    UNCONFIRMED = "unconfirmed"
    NEEDS_CUSTOMER = "needs_customer"
    PROCESSING = "processing"
    PAID = "paid"
    DECLINED = "declined"  # Not final: another confirmation could still pay it.
    CANCELLED = "cancelled"


@dataclass(frozen=True)
class Intent:
    reference: str
    status: Status
    decline_code: str = ""
    client_secret: str = field(default="", repr=False)


@dataclass(frozen=True)
class Refunds:
    """Where a paid intent's refunds stand. One that is on its way counts as returned until it fails."""

    returned: Decimal
    failures: tuple[str, ...] = ()


@dataclass(frozen=True)
class Record:
    """One intent as the provider's own books have it."""

    reference: str
    order_id: str
    kept: Decimal
    currency: str


class Provider(Protocol):
    """Each method makes one request (`records`, one a page) and raises `ProviderError` when in doubt."""

    def check_amount(self, amount: Decimal, currency: str) -> None:
        """Raise `AmountRefused` for an amount that is known to be refused. Makes no request."""

    def create(self, order_id: str, amount: Decimal, currency: str, key: str) -> Intent:
        """Open an unconfirmed intent, or raise `AmountRefused`."""

    def confirm(self, reference: str, payment_method: str, key: str) -> Intent:
        """Try to take the money. A decline is a status, not an error."""

    def retrieve(self, reference: str) -> Intent:
        """Return the intent as it is now."""

    def cancel(self, reference: str) -> Intent:
        """Make sure that the intent is never paid. Fails for one that is paid or processing."""

    def refund(self, reference: str, key: str) -> None:
        """Return whatever of a paid intent has not been returned. Fails if that is nothing."""

    def refunds(self, reference: str) -> Refunds:
        """Return the intent's refunds as they are now, whoever made them."""

    def records(self) -> Iterator[Record]:
        """Yield every intent that was made for an order."""


def get_provider(name: str = "") -> Provider:
    """Return the named provider, or the one that takes new payments."""
    provider: Provider = import_string(PROVIDERS[name or settings.PAYMENT_PROVIDER])()
    return provider
