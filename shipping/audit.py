"""Compare the orders with this service's rows and with the carrier's own books."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from django.conf import settings

from shipping.carrier import Label, Status, get_carrier
from shipping.models import Shipment, State


def audit(confirmed: Iterable[str]) -> list[tuple[str, str]]:
    """Return (order id, problem) for each disagreement, given the confirmed orders' ids.

    Any other order must have no live label, so the caller drops what is said of orders still in flight.
    """
    shipped = set(confirmed)
    shipments = {shipment.order_id: shipment for shipment in Shipment.objects.iterator()}
    live: defaultdict[str, list[Label]] = defaultdict(list)
    for name in {settings.CARRIER} | {shipment.carrier for shipment in shipments.values() if shipment.reference}:
        for label in get_carrier(name).records():
            if label.status in (Status.BOUGHT, Status.VOID_REFUSED):
                live[label.order_id].append(label)
    return [
        (order_id, problem)
        for order_id in sorted({*shipped, *shipments, *live})
        for problem in (_shipped if order_id in shipped else _unshipped)(shipments.get(order_id), live[order_id])
    ]


def _shipped(shipment: Shipment | None, labels: list[Label]) -> Iterator[str]:
    if shipment is None:
        yield "it is confirmed, but has no shipment"
    elif shipment.state != State.BOUGHT or shipment.undone_at:
        yield f"it is confirmed, but its shipment is {'undone' if shipment.undone_at else shipment.state}"
    elif [(label.reference, label.tracking_number) for label in labels] != [
        (shipment.reference, shipment.tracking_number)
    ]:
        yield f"its label is {shipment.tracking_number}, but the carrier has {_describe(labels)}"


def _unshipped(shipment: Shipment | None, labels: list[Label]) -> Iterator[str]:
    if shipment and shipment.state in (State.NEW, State.BOUGHT, State.VOID_REFUSED):
        yield f"it is not confirmed, but its shipment is {shipment.state}"
    if shipment and shipment.state == State.WRITTEN_OFF:
        labels = [label for label in labels if label.reference != shipment.reference]
    if labels:
        yield f"it is not confirmed, but the carrier has {_describe(labels)}"


def _describe(labels: list[Label]) -> str:
    described = (f"{label.tracking_number} ({label.reference}, {label.status})" for label in labels)
    return " and ".join(described) or "no live label"
