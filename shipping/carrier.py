"""What the service needs from a carrier.

There are no idempotency keys. A label starts as a draft, which costs nothing and can be bought at most once. A draft
cannot be cancelled, so a purchase that is on its way can only be voided after it has landed.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Protocol

from django.conf import settings
from django.utils.module_loading import import_string

CARRIERS = {"sandbox": "shipping.sandbox.Sandbox", "easypost": "shipping.easypost.EasyPost"}

Address = Mapping[str, str]
"""name, line1, city, postal_code and country; optionally line2, state and phone."""


class CarrierError(Exception):
    """The call may or may not have had its effect. Ask the carrier before repeating it."""


class Refused(Exception):
    """The carrier said no to this request, which changed nothing. An earlier one may still have had its effect."""


class Status(StrEnum):
    DRAFT = "draft"
    BOUGHT = "bought"
    VOIDING = "voiding"
    VOIDED = "voided"
    VOID_REFUSED = "void_refused"


@dataclass(frozen=True)
class Label:
    reference: str
    order_id: str
    status: Status
    tracking_number: str = ""
    rate: str = ""  # The offer to buy a draft at.
    url: str = ""  # Where to print it from.


class Carrier(Protocol):
    """Each method makes one request (`records`, one a page) and raises `CarrierError` when in doubt."""

    def create(self, order_id: str, address: Address) -> Label:
        """Make a draft, or raise `Refused` if nothing can be delivered there."""

    def buy(self, draft: Label) -> Label:
        """Pay for a draft, or raise `Refused`, as for one that is already bought."""

    def retrieve(self, reference: str) -> Label:
        """Return the label as it is now."""

    def void(self, reference: str) -> Label:
        """Ask for a bought label to be voided, or raise `Refused`. The verdict may come weeks later."""

    def records(self) -> Iterator[Label]:
        """Yield every label that was bought for an order, voided or not."""


def get_carrier(name: str = "") -> Carrier:
    """Return the named carrier, or the one that takes new shipments."""
    carrier: Carrier = import_string(CARRIERS[name or settings.CARRIER])()
    return carrier
