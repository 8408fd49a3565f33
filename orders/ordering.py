"""Place an order and cancel it, in either style of checkout."""

from decimal import Decimal

from django.conf import settings
from django.contrib.auth.models import User
from django.db import IntegrityError, transaction

from inventory import public as inventory
from orders import choreography
from orders.checkout import checkout
from orders.models import Order, Reason, Status, correlation, digest
from orders.outcomes import Purchase
from orders.problems import Invalid
from orders.schemas import MAX_TOTAL, OrderIn
from payments import public as payments


def place(customer: User, key: str, request: OrderIn) -> Order:
    return place_or_find(customer, key, request)[0]


def place_or_find(customer: User, key: str, request: OrderIn) -> tuple[Order, bool]:
    """Store the order and start its checkout, in one transaction. Return it, and whether it is new.

    A key that the customer has used returns its order, also in a race. Raises `Invalid`, having changed nothing, if
    that was for another request or if the order cannot be priced.
    """
    fingerprint = digest(request.model_dump_json())
    earlier = customer.orders.with_saga().filter(idempotency_key=key)
    if (order := earlier.first()) is None:
        order = _priced(request)
        order.customer, order.idempotency_key, order.fingerprint = customer, key, fingerprint
        order.email = request.email or customer.email
        try:
            _start(order, request.payment_method)
            return order, True
        except IntegrityError:
            if (order := earlier.first()) is None:
                raise
    if order.fingerprint != fingerprint:
        raise Invalid([("Idempotency-Key", "Was already used for another order; send a new key")])
    return order, False


def cancel(order: Order) -> bool:
    """Return True if the order will never be confirmed, and False if it is too late."""
    if order.status != Status.PROCESSING:
        return order.status == Status.CANCELLED
    if order.saga:
        return order.saga.cancel(Reason.CANCELLED.value)
    with transaction.atomic():
        choreography.abort(order.pk, Reason.CANCELLED)
    return Order.objects.filter(pk=order.pk).exclude(reason="").exists()


def _priced(request: OrderIn) -> Order:
    products = inventory.items({line.sku for line in request.items})
    unknown = [(index, line.sku) for index, line in enumerate(request.items) if line.sku not in products]
    if unknown:
        raise Invalid((f"items[{index}].sku", f"There is no product {sku!r}") for index, sku in unknown)
    total = sum((products[line.sku]["price"] * line.quantity for line in request.items), Decimal())
    if total > MAX_TOTAL:
        raise Invalid([("items", f"The total must be at most {MAX_TOTAL}")])
    try:
        payments.check_amount(total, settings.CURRENCY)
    except payments.AmountRefused as refusal:
        raise Invalid([("items", str(refusal))]) from refusal
    lines = [
        {**line.model_dump(), "name": products[line.sku]["name"], "price": str(products[line.sku]["price"])}
        for line in request.items
    ]
    return Order(lines=lines, total=total, currency=settings.CURRENCY, address=request.address.filled())


@transaction.atomic
def _start(order: Order, payment_method: str) -> None:
    purchase = Purchase(order.pk, order.quantities, order.total, order.currency, payment_method, order.address)
    if settings.CHECKOUT == "choreographed":
        order.choreographed = True
        choreography.start(purchase)
    else:
        order.saga = checkout.start(purchase, key=correlation(order.pk))
    order.save(force_insert=True)
