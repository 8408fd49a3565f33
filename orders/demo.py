"""A small catalogue, and orders that show each way in which a checkout can go."""

from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from django.contrib.auth.hashers import make_password
from django.contrib.auth.models import User

from inventory import public as inventory

ADDRESS = {
    "name": "Demo Customer",
    "line1": "1 High Street",
    "city": "London",
    "postal_code": "N1 9GU",
    "country": "GB",
}
CATALOGUE = [
    inventory.Item(sku="TEAPOT", name="Stoneware teapot", price=Decimal("24.00"), available=10_000),
    inventory.Item(sku="MUG", name="Enamel mug", price=Decimal("8.50"), available=20_000),
    inventory.Item(sku="KETTLE", name="Copper kettle", price=Decimal("65.00"), available=0),
]


@dataclass(frozen=True)
class Scenario:
    title: str
    story: str
    ends: str
    card: str = "pm_card_visa"
    postal_code: str = ADDRESS["postal_code"]
    sku: str = "TEAPOT"


SCENARIOS = {
    "paid": Scenario(
        "Everything works", "Stock is reserved, the card is charged and a delivery is booked.", "confirmed"
    ),
    "declined": Scenario(
        "The card is declined", "The reserved stock goes back on the shelf.", "cancelled", card="pm_card_chargeDeclined"
    ),
    "undeliverable": Scenario(
        "Shipping fails",
        "The bank takes a moment and pays, then the carrier refuses. The payment and the stock are both returned.",
        "cancelled",
        card="pm_card_processing",
        postal_code="00000",
    ),
    "lost_reply": Scenario(
        "The bank's reply is lost",
        "The card is charged but the shop never hears. It asks again, and the customer pays once.",
        "confirmed",
        card="pm_card_lostReply",
    ),
    "sold_out": Scenario("An item is sold out", "Nothing is held and nothing is charged.", "cancelled", sku="KETTLE"),
    "slow": Scenario(
        "The provider hangs",
        "The charge times out. The retry finds that it went through, and does not repeat it.",
        "confirmed",
        card="pm_card_slow",
    ),
}


def order_body(name: str) -> dict[str, Any]:
    scenario = SCENARIOS[name]
    return {
        "items": [{"sku": scenario.sku, "quantity": 1}, {"sku": "MUG", "quantity": 2}],
        "payment_method": scenario.card,
        "address": ADDRESS | {"postal_code": scenario.postal_code},
    }


def customer() -> User:
    defaults = {"email": "demo@example.com", "password": make_password(None)}
    return User.objects.get_or_create(username="demo", defaults=defaults)[0]


def stock_catalogue() -> None:
    """Add the demo's products, leaving alone any that exist."""
    present = inventory.items(item["sku"] for item in CATALOGUE)
    inventory.save_items(item for item in CATALOGUE if item["sku"] not in present)
