"""The orders' part in the choreographed checkout. Each service's part is in its own `sagas.py`.

    OrderPlaced -> InventoryReserved -> PaymentCharged -> ShipmentScheduled -> OrderConfirmed
    any failure, a cancel or the deadline -> OrderAborted -> all three services undo -> OrderCancelled

Events are unordered, so the order's row decides between the two endings, and each undo bars a late action.
"""

from dataclasses import asdict
from uuid import UUID

from django.conf import settings

from orders import outcomes
from orders.models import Order, Reason, correlation
from orders.outcomes import Publish, Purchase
from sagas import Context, Retry, Saga, Sleep, Step
from sagas.events import EventContext, publish, subscribe
from sagas.models import SagaInstance

UNDO_EVENTS = ("InventoryReleased", "PaymentRefunded", "ShipmentCancelled")
PERSIST = Retry(attempts=200)  # about a day: the order cannot end without these subscribers


def start(purchase: Purchase) -> None:
    """Start the flow and its deadline in the caller's transaction."""
    publish("OrderPlaced", asdict(purchase), correlation=correlation(purchase.order))
    deadline.start(purchase.order, key=correlation(purchase.order))


def abort(order: UUID, reason: str, publish: Publish = publish) -> None:
    """Give the order up in the caller's transaction, unless it is already decided."""
    if Order.objects.undecided().filter(pk=order).update(reason=reason):
        publish("OrderAborted", {"order": order, "reason": reason}, correlation=correlation(order))


def expire_order(ctx: Context[UUID]) -> None:
    abort(ctx.input, Reason.TIMED_OUT, ctx.publish)


deadline = Saga(
    "checkout.deadline",
    Sleep("deadline", settings.CHECKOUT_DEADLINE),
    Step(expire_order, atomic=True, pivot=True, retry=PERSIST),
    input=UUID,
)


@subscribe("ShipmentScheduled", name="orders.confirm", atomic=True)
def confirm(ctx: EventContext) -> None:
    if outcomes.confirm(ctx.event.payload["order"], ctx.publish):
        stop_deadline(ctx.event.payload["order"])


@subscribe("ReservationFailed", "PaymentFailed", "ShippingFailed", name="orders.abort", atomic=True, retry=PERSIST)
def give_up(ctx: EventContext) -> None:
    abort(ctx.event.payload["order"], ctx.event.payload["reason"], ctx.publish)


@subscribe(*UNDO_EVENTS, name="orders.close", atomic=True, retry=PERSIST)
def close(ctx: EventContext) -> None:
    order = Order.objects.select_for_update().only("undone", "reason").get(pk=ctx.event.payload["order"])
    order.undone = sorted({*order.undone, ctx.event.name})
    order.save(update_fields=["undone"])
    if len(order.undone) == len(UNDO_EVENTS):
        outcomes.close(order.pk, order.reason, ctx.publish)
        stop_deadline(order.pk)


def stop_deadline(order: UUID) -> None:
    for saga in SagaInstance.objects.filter(type=deadline.name, key=correlation(order)):
        saga.cancel("order_decided")
