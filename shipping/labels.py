"""Buy one label for an order, and void it.

Every function looks at the carrier before it acts, so it can be repeated after any failure. None may run inside a
transaction: what it stores has to be committed before the carrier is called.
"""

from collections.abc import Iterable

from django.conf import settings
from django.db.models import Q
from django.utils import timezone

from sagas import Reject
from shipping.carrier import Address, CarrierError, Label, Refused, Status, get_carrier
from shipping.models import Shipment, State


def schedule(order_id: str, address: Address) -> str:
    """Buy the order's label, at most once however often this is called, and return its tracking number.

    Raises `Reject("shipping_failed")` if the carrier will not take it, and `Reject("cancelled")` after `cancel`.
    """
    shipment, _ = Shipment.objects.get_or_create(order_id=order_id, defaults={"carrier": settings.CARRIER})
    if not shipment.undone_at and shipment.state == State.NEW:
        try:
            _buy(shipment, address)
        except Refused as refusal:
            # An earlier attempt's purchase may still land, so a refusal is followed up like a cancellation.
            now = timezone.now()
            shipment.move(State.REFUSED, problem=str(refusal)[:255], undone_at=now, check_at=now)
    if shipment.undone_at:
        raise Reject("shipping_failed" if shipment.state == State.REFUSED else "cancelled")
    if shipment.state != State.BOUGHT:
        raise Reject("shipping_failed")  # Somebody voided it at the carrier.
    return shipment.tracking_number


def cancel(order_id: str) -> None:
    """Void the order's label, however far `schedule` got, and bar any later purchase.

    Returns once the void is asked for. The verdict, and a purchase that was already on its way, are followed up.
    """
    mark = dict.fromkeys(("undone_at", "check_at"), timezone.now())
    shipment, _ = Shipment.objects.get_or_create(order_id=order_id, defaults=mark)  # `schedule` must never adopt it
    # After this mark no reference can be stored, so the one read back is the only label that could ever be bought.
    shipment.change(Q(undone_at=None), **mark)
    if shipment.reference and shipment.state in (State.NEW, State.BOUGHT):
        void(shipment)
    shipment.move(State.CANCELLED)


def state(order_id: str) -> str:
    """Return the `State` of the order's shipment, or "" if there is none yet. The carrier is not asked."""
    return Shipment.objects.filter(order_id=order_id).values_list("state", flat=True).first() or ""


def tracking_numbers(order_ids: Iterable[str]) -> dict[str, str]:
    """Return the tracking number of each of these orders that has a live label."""
    live = Shipment.objects.filter(order_id__in=order_ids, state=State.BOUGHT, undone_at=None)
    return dict(live.values_list("order_id", "tracking_number"))


def void(shipment: Shipment) -> None:
    """Bring an undone shipment up to date with the carrier, voiding its label if that is live."""
    carrier = get_carrier(shipment.carrier)
    label = carrier.retrieve(shipment.reference)
    if label.status == Status.BOUGHT:
        _record(shipment, label)  # If the purchase's reply was lost, this is the first sight of its tracking number.
    # A refusal is stored first, so that it reaches an operator. Only then is it worth asking again.
    if label.status == Status.BOUGHT or (label.status == Status.VOID_REFUSED and shipment.state == State.VOID_REFUSED):
        try:
            label = carrier.void(shipment.reference)
        except Refused as refusal:
            label = carrier.retrieve(shipment.reference)  # Perhaps only because another attempt got there first.
            if label.status == Status.BOUGHT:
                shipment.move(State.VOID_REFUSED, problem=str(refusal)[:255], check_at=timezone.now())
    _record(shipment, label)


def _buy(shipment: Shipment, address: Address) -> None:
    carrier = get_carrier(shipment.carrier)
    if shipment.reference:
        label = carrier.retrieve(shipment.reference)
    else:
        label = carrier.create(shipment.order_id, address)
        # Only the stored draft is ever bought. One that loses this race costs nothing.
        if Shipment.objects.filter(pk=shipment.pk, reference="", undone_at=None).update(reference=label.reference):
            shipment.reference = label.reference
        else:
            shipment.refresh_from_db()
        if shipment.undone_at:
            return
        if shipment.reference != label.reference:
            raise CarrierError(f"Another attempt is shipping order {shipment.order_id}.")
    if label.status == Status.DRAFT:
        try:
            label = carrier.buy(label)
        except Refused:
            label = carrier.retrieve(shipment.reference)  # Perhaps only because another attempt got there first.
            if label.status == Status.DRAFT:
                raise
    _record(shipment, label)
    if shipment.undone_at:
        # `cancel` ran meanwhile and may have seen only a draft. Failing makes this an unknown outcome, to be undone.
        shipment.change(Q(state=State.BOUGHT), check_at=timezone.now())
        raise CarrierError(f"Order {shipment.order_id} was cancelled while its label was being bought.")


def _record(shipment: Shipment, label: Label) -> None:
    if label.status != Status.DRAFT:
        shipment.move(State(label.status), tracking_number=label.tracking_number, label_url=label.url)
