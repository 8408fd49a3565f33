"""What both styles of checkout start from, and the two ways in which they end."""

from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from uuid import UUID

from orders.models import Order, Status, correlation

Publish = Callable[..., object]
"""`sagas.events.publish`, or a step's `ctx.publish`, which also records what caused the event."""


@dataclass(frozen=True)
class Purchase:
    order: UUID
    items: dict[str, int]
    total: Decimal
    currency: str
    payment_method: str
    address: dict[str, str]


def confirm(order: UUID, publish: Publish) -> bool:
    """Confirm the order in the caller's transaction, unless it has been given up. Say whether it was."""
    if confirmed := bool(Order.objects.undecided().filter(pk=order).update(status=Status.CONFIRMED)):
        publish("OrderConfirmed", {"order": order}, correlation=correlation(order))
    return confirmed


def close(order: UUID, reason: str, publish: Publish) -> None:
    """Mark the order cancelled in the caller's transaction. Everything must have been undone."""
    if Order.objects.filter(pk=order, status=Status.PROCESSING).update(status=Status.CANCELLED, reason=reason):
        publish("OrderCancelled", {"order": order, "reason": reason}, correlation=correlation(order))
