"""The shipping's part in the choreographed checkout."""

from sagas import Reject, Retry
from sagas.events import EventContext, subscribe
from shipping import alarms  # noqa: F401 (every process must know its saga)
from shipping import public as shipping

UNDO_RETRY = Retry(attempts=200)  # about a day, like a compensation


@subscribe("PaymentCharged", name="shipping.schedule", retry=shipping.RETRY, timeout=shipping.STEP_TIMEOUT)
def schedule(ctx: EventContext) -> None:
    order = ctx.event.payload["order"]
    try:
        shipping.schedule(order, ctx.event.payload["address"])
    except Reject as refusal:
        # Not on_reject=, which would stop for a person after an attempt whose reply was lost. Here a cancel follows.
        ctx.publish("ShippingFailed", {"order": order, "reason": refusal.reason})
    except shipping.CarrierError:
        if ctx.attempt < shipping.RETRY.attempts:
            raise
        # A label may have been bought. The cancel finds out.
        ctx.publish("ShippingFailed", {"order": order, "reason": "shipping_failed"})
    else:
        ctx.publish("ShipmentScheduled", {"order": order})


@subscribe("OrderAborted", name="shipping.cancel", retry=UNDO_RETRY, timeout=shipping.STEP_TIMEOUT)
def cancel(ctx: EventContext) -> None:
    shipping.cancel(ctx.event.payload["order"])
    ctx.publish("ShipmentCancelled", ctx.event.payload)
