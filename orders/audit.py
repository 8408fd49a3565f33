"""Reconcile the orders with their sagas, the stock, the money and the shipments. Safe to run on a busy shop."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from uuid import UUID

from inventory import public as inventory
from orders.models import Order, Status
from payments import public as payments
from shipping import public as shipping


@dataclass(frozen=True)
class Report:
    orders: Counter[str]
    problems: list[str]


def audit() -> Report:
    """Raises `payments.ProviderError` or `shipping.CarrierError` if their records cannot be read."""
    statuses: dict[str, str] = {}
    quantities: dict[UUID, dict[str, int]] = {}
    totals: dict[str, tuple[Decimal, str]] = {}
    found: list[tuple[UUID | str | None, str]] = []
    fields = ("status", "lines", "total", "currency", "choreographed", "saga__state")
    for order in Order.objects.select_related("saga").only(*fields).order_by().iterator():
        statuses[str(order.pk)] = order.status
        found += [(None, f"order {order.pk}: {problem}") for problem in _own_problems(order)]
        if order.status == Status.CONFIRMED:
            quantities[order.pk], totals[str(order.pk)] = order.quantities, (order.total, order.currency)
    found += [*inventory.audit(quantities), *payments.audit(totals), *shipping.audit(totals)]
    # Only an order that had ended before the services were read can be judged by what they hold.
    in_flight = {
        str(pk)
        for pk in Order.objects.order_by().values_list("pk", flat=True).iterator()
        if statuses.get(str(pk), Status.PROCESSING) == Status.PROCESSING
    }
    problems = [f"order {key}: {problem}" if key else problem for key, problem in found if str(key) not in in_flight]
    return Report(Counter(statuses.values()), problems)


def _own_problems(order: Order) -> Iterator[str]:
    if (total := sum(Decimal(line["price"]) * line["quantity"] for line in order.lines)) != order.total:
        yield f"its total is {order.total}, but its lines add up to {total}"
    if order.saga is None:
        if order.status == Status.PROCESSING and not order.choreographed:
            yield "it is processing, but has no saga"
    elif (order.status == Status.CANCELLED) != (order.saga.state == "COMPENSATED") or (
        order.status != Status.CONFIRMED and order.saga.state == "COMPLETED"
    ):
        yield f"it is {order.status}, but its saga is {order.saga.state}"
