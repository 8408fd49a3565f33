import json
import re
from collections.abc import Iterable, Mapping
from uuid import UUID

from django.db import connections, models

DATABASE = "inventory"
MAX_SKU_BYTES = 64


def check_sku(text: str) -> str:
    """Return the text, or raise `ValueError` if an order could not name a product by it."""
    if not text.strip() or len(text.encode()) > MAX_SKU_BYTES:
        raise ValueError(f"Must not be blank or longer than {MAX_SKU_BYTES} bytes")
    if found := re.search(r"[\x00-\x1f\x7f-\x9f]", text):
        raise ValueError(f"Must not contain the control character U+{ord(found[0]):04X}")
    return text


class ProductQuerySet(models.QuerySet["Product"]):
    def locked(self, skus: Iterable[str]) -> "ProductQuerySet":
        """Every writer locks in this one order, so that two baskets cannot deadlock."""
        return self.filter(sku__in=skus).order_by("sku").select_for_update()

    def add_available(self, changes: Mapping[str, int]) -> None:
        # One statement of linear cost for any basket; bulk_update would test every row against every case.
        with connections[DATABASE].cursor() as cursor:
            cursor.execute(
                "UPDATE inventory_product SET available = available + CAST(CAST(change.value AS text) AS bigint) "
                "FROM json_each(%s) AS change WHERE sku = change.key",
                [json.dumps(changes)],
            )


class Product(models.Model):
    sku = models.CharField("SKU", primary_key=True, max_length=MAX_SKU_BYTES)
    name = models.CharField(max_length=200)
    price = models.DecimalField(max_digits=12, decimal_places=2)
    available = models.BigIntegerField(default=0, help_text="What can still be ordered.")
    stocked = models.BigIntegerField(default=0, help_text="What is available, plus what reservations hold.")

    objects = ProductQuerySet.as_manager()

    class Meta:
        ordering = ["sku"]
        constraints = [
            models.CheckConstraint(
                name="product_is_never_oversold",
                condition=models.Q(available__gte=0),
            ),
            models.CheckConstraint(
                name="product_price_is_not_negative",
                condition=models.Q(price__gte=0),
                violation_error_message="A price cannot be negative.",
            ),
        ]

    def __str__(self) -> str:
        return f"{self.sku} {self.name}"


class Reservation(models.Model):
    """One for each order. A released one stays, and refuses a reservation that arrives late."""

    class State(models.TextChoices):
        HELD = "held"
        RELEASED = "released"

    order = models.UUIDField(primary_key=True)
    state = models.CharField(max_length=10, choices=State)
    items = models.JSONField(default=dict, help_text="Quantities by SKU.")
    created_at = models.DateTimeField(auto_now_add=True, db_index=True)

    class Meta:
        constraints = [
            models.CheckConstraint(
                name="reservation_state_is_known", condition=models.Q(state__in=["held", "released"])
            )
        ]

    def __str__(self) -> str:
        return f"Reservation for order {self.order}"

    def insert_if_first(self) -> bool:
        """Store this unless the order has a reservation, and say whether it was stored."""
        # One statement, where get_or_create takes four. It waits for a rival's transaction to end.
        connection = connections[DATABASE]
        fields = self._meta.concrete_fields
        columns = ", ".join(f'"{field.column}"' for field in fields)
        with connection.cursor() as cursor:
            cursor.execute(
                f"INSERT INTO inventory_reservation ({columns}) VALUES (%s, %s, %s, %s) ON CONFLICT DO NOTHING",
                [field.get_db_prep_save(field.pre_save(self, add=True), connection) for field in fields],
            )
            return bool(cursor.rowcount)


def stock_and_reservations() -> tuple[dict[str, int], dict[UUID, dict[str, int]]]:
    """Return how many of each product have left the shelf, and what each order holds."""
    # One statement sees one moment, so the two agree even while orders are being placed.
    with connections[DATABASE].cursor() as cursor:
        cursor.execute(
            "SELECT TRUE, sku, CAST(stocked - available AS text) FROM inventory_product UNION ALL "
            "SELECT FALSE, CAST(\"order\" AS text), CAST(items AS text) FROM inventory_reservation WHERE state = 'held'"
        )
        rows = cursor.fetchall()
    return (
        {key: int(value) for is_product, key, value in rows if is_product},
        {UUID(key): json.loads(value) for is_product, key, value in rows if not is_product},
    )
