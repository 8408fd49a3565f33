"""What other apps may ask of the inventory."""

from collections import Counter
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import TypedDict
from uuid import UUID

from django.db import transaction
from django.db.models import QuerySet

from inventory.models import DATABASE, MAX_SKU_BYTES, Product, Reservation, check_sku, stock_and_reservations
from sagas import Reject

__all__ = [
    "DATABASE",
    "MAX_SKU_BYTES",
    "Item",
    "audit",
    "catalogue",
    "check_sku",
    "items",
    "release",
    "reserve",
    "save_items",
    "state",
]


class Item(TypedDict):
    sku: str
    name: str
    price: Decimal
    available: int


def _items(products: QuerySet[Product]) -> list[Item]:
    return list(products.values("sku", "name", "price", "available"))


def catalogue(offset: int, limit: int) -> tuple[int, list[Item]]:
    """Return how many products there are, and one page of them in order of SKU."""
    return Product.objects.count(), _items(Product.objects.all()[offset : offset + limit])


def items(skus: Iterable[str]) -> dict[str, Item]:
    """Return those of the products that exist, by SKU."""
    return {item["sku"]: item for item in _items(Product.objects.filter(sku__in=skus).order_by())}


@transaction.atomic(DATABASE)
def save_items(given: Iterable[Item]) -> None:
    """Create or replace these products, all or none. What reservations hold is left alone."""
    products = {item["sku"]: Product(**item, stocked=item["available"]) for item in given}
    Product.objects.bulk_create([products[sku] for sku in sorted(products)], ignore_conflicts=True)
    for sku, stocked, available in Product.objects.locked(products).values_list("sku", "stocked", "available"):
        products[sku].stocked += stocked - available
    Product.objects.bulk_create(
        products.values(),
        update_conflicts=True,
        unique_fields=["sku"],
        update_fields=["name", "price", "available", "stocked"],
    )


@transaction.atomic(DATABASE, savepoint=False)
def reserve(order: UUID, quantities: Mapping[str, int]) -> None:
    """Hold all of these quantities for the order, once.

    Raises `Reject` if it cannot. The caller's transaction can then only roll back, so nothing is held.
    """
    if Reservation(order=order, state=Reservation.State.HELD, items=quantities).insert_if_first():
        available = dict(Product.objects.locked(quantities).values_list("sku", "available"))
        if any(available.get(sku, 0) < quantity for sku, quantity in quantities.items()):
            raise Reject("out_of_stock")
        Product.objects.add_available({sku: -quantity for sku, quantity in quantities.items()})
    elif Reservation.objects.select_for_update().get(order=order).state == Reservation.State.RELEASED:
        raise Reject("cancelled")


@transaction.atomic(DATABASE, savepoint=False)
def release(order: UUID) -> None:
    """Give back whatever the order holds, once, and refuse any later reservation for it."""
    if Reservation(order=order, state=Reservation.State.RELEASED).insert_if_first():
        return
    reservation = Reservation.objects.select_for_update().get(order=order)
    if reservation.state == Reservation.State.HELD:
        list(Product.objects.locked(reservation.items).values_list("sku"))
        Product.objects.add_available(reservation.items)
        reservation.state = Reservation.State.RELEASED
        reservation.save(update_fields=["state"])


def state(order: UUID) -> str:
    """Return "held", "released" once what was held is back, or "" if the order has never held anything."""
    return Reservation.objects.filter(order=order).exclude(items={}).values_list("state", flat=True).first() or ""


def audit(confirmed: Mapping[UUID, Mapping[str, int]]) -> list[tuple[UUID | None, str]]:
    """Return (order, problem) for each disagreement, given the confirmed orders' quantities. Stock has no order.

    Any other order must hold nothing, so the caller drops what is said of orders still in flight.
    """
    missing, held = stock_and_reservations()
    problems: list[tuple[UUID | None, str]] = []
    for order in sorted({*confirmed, *held}):
        if order not in confirmed:
            problems.append((order, "it is not confirmed, but holds stock"))
        elif order not in held:
            problems.append((order, "it is confirmed, but holds no stock"))
        elif held[order] != confirmed[order]:
            problems.append((order, "its reservation differs from its lines"))
    reserved: Counter[str] = Counter()
    for quantities in held.values():
        reserved.update(quantities)
    return problems + [
        (None, f"product {sku!r}: {missing.get(sku, 0)} have left the shelf, but reservations hold {reserved[sku]}")
        for sku in sorted({*missing, *reserved})
        if missing.get(sku, 0) != reserved[sku]
    ]
