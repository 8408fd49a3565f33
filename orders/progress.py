"""How far an order has got: as a saga for the API, and as a story for its customer."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from inventory import public as inventory
from orders.checkout import reason_for
from orders.models import Order, Reason, Status, correlation
from orders.schemas import SagaOut, StepOut
from payments import public as payments
from sagas.events import Delivery, Occurrence, trace
from shipping import public as shipping

ENDINGS = {Status.CONFIRMED.value: "COMPLETED", Status.CANCELLED.value: "COMPENSATED"}
MILESTONES = {"PaymentCharged": "PAYMENT_CHARGED", "InventoryReserved": "INVENTORY_RESERVED"}
WHY = {
    Reason.OUT_OF_STOCK.value: "Some of your items are out of stock",
    Reason.PAYMENT_FAILED.value: "Your payment did not go through",
    Reason.SHIPPING_FAILED.value: "We could not arrange delivery to your address",
    Reason.TIMED_OUT.value: "Your order took too long to complete",
    Reason.CANCELLED.value: "Your order was stopped on request",
}


def saga(order: Order, just_placed: bool = False) -> SagaOut:
    if order.choreographed:  # nothing has happened to a new order, so its flow need not be read
        return _flow(order, [] if just_placed else list(_walk(trace(correlation(order.pk)))))
    if order.saga is None:
        return SagaOut(id=None, state=ENDINGS.get(order.status, "FAILED"), steps=[])
    steps = [StepOut(name=step.name, state=step.state) for step in order.saga.steps]
    return SagaOut(id=str(order.saga.pk), state=order.saga.state, steps=steps)


def _flow(order: Order, events: list[Occurrence]) -> SagaOut:
    deliveries = [delivery for event in events for delivery in event.deliveries]
    heard = {event.name for event in events}
    if order.status in ENDINGS:
        state = ENDINGS[order.status]
    elif any(delivery.instance.state == "FAILED" for delivery in deliveries):
        state = "FAILED"
    elif order.reason:
        state = "COMPENSATING"
    else:
        state = next((milestone for event, milestone in MILESTONES.items() if event in heard), "STARTED")
    steps = [StepOut(name=delivery.subscriber, state=_step_state(delivery)) for delivery in deliveries]
    return SagaOut(id=correlation(order.pk), state=state, steps=steps)


def _step_state(delivery: Delivery) -> str:
    return "succeeded" if delivery.instance.state == "COMPLETED" else delivery.instance.steps[0].state  # a query


def _walk(events: list[Occurrence]) -> Iterator[Occurrence]:
    for event in events:
        yield event
        for delivery in event.deliveries:
            yield from _walk(delivery.events)


@dataclass(frozen=True)
class Moment:
    kind: Literal["done", "active", "ahead", "failed", "undone"]
    text: str


@dataclass(frozen=True)
class Story:
    headline: str
    moments: list[Moment]
    tracking_number: str = ""


def story(order: Order) -> Story:
    """Tell the customer what has happened. Short of confirmation the services are asked, so it is never a guess."""
    key = str(order.pk)
    if order.status == Status.CONFIRMED:
        stock, payment, parcel = "held", "paid", "bought"
    else:
        stock, payment, parcel = inventory.state(order.pk), payments.state(key), shipping.state(key)
    paid = payment in ("paid", "free", "refunded", "refund_failed", "repaid")
    paying = "Waiting for you to approve the payment" if payment == "needs_customer" else "Taking your payment"
    stages = [
        (True, "We received your order", ""),
        (bool(stock), "Your items were set aside", "Setting your items aside"),
        (paid, "Your payment was received" if order.total else "There was nothing to pay", paying),
        (parcel not in ("", "new", "refused", "cancelled"), "Your delivery was booked", "Booking your delivery"),
    ]
    moments = [Moment("done", text) for happened, text, _ in stages if happened]
    if order.status == Status.CONFIRMED:
        return Story("Your order is confirmed", moments, shipping.tracking_numbers([key]).get(key, ""))
    reason = order.reason or (reason_for(order.saga) if order.saga and order.saga.reason else "")
    if not reason:
        now, *later = [text for happened, _, text in stages if not happened] + ["Confirming your order"]
        return Story(
            "We are working on your order",
            [*moments, Moment("active", now), *(Moment("ahead", text) for text in later)],
        )
    moments.append(Moment("failed", WHY[reason]))
    if stages[-1][0]:
        moments.append(
            Moment("active", "Cancelling your delivery")
            if parcel == "bought"
            else Moment("undone", "Your delivery was cancelled")
        )
    if payment in ("refunded", "repaid"):
        moments.append(Moment("undone", "Your payment was refunded"))
    elif payment == "refund_failed":
        moments.append(Moment("active", "Your refund did not go through, and our staff will put it right"))
    elif payment == "paid":
        moments.append(Moment("active", "Refunding your payment"))
    elif order.status == Status.CANCELLED:
        moments.append(Moment("undone", "You were not charged"))
    if stock:
        moments.append(
            Moment("active", "Putting the items back")
            if stock == "held"
            else Moment("undone", "The items are back on the shelf")
        )
    return Story(
        "Your order was cancelled" if order.status == Status.CANCELLED else "We are cancelling your order", moments
    )
