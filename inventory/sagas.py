"""The inventory's part in the choreographed checkout."""

from inventory import public as inventory
from sagas import Retry
from sagas.events import EventContext, subscribe

UNDO_RETRY = Retry(attempts=200)  # about a day, like a compensation


@subscribe("OrderPlaced", name="inventory.reserve", atomic=inventory.DATABASE, on_reject="ReservationFailed")
def reserve(ctx: EventContext) -> None:
    purchase = dict(ctx.event.payload)
    inventory.reserve(purchase["order"], purchase.pop("items"))
    ctx.publish("InventoryReserved", purchase)


@subscribe("OrderAborted", name="inventory.release", atomic=inventory.DATABASE, retry=UNDO_RETRY)
def release(ctx: EventContext) -> None:
    inventory.release(ctx.event.payload["order"])
    ctx.publish("InventoryReleased", ctx.event.payload)
