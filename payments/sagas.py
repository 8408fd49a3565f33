"""The payments' part in the choreographed checkout."""

from collections.abc import Callable
from decimal import Decimal
from typing import Any

from django.dispatch import receiver

from payments import alarms  # noqa: F401 (every process must know its saga)
from payments import public as payments
from payments.models import PENDING
from sagas import Context, Reject, Retry, Saga, Step, WaitFor
from sagas.events import EventContext, subscribe
from sagas.models import SagaInstance

UNDO_RETRY = Retry(attempts=200)  # about a day, like a compensation


def announce(ctx: Context[Any], purchase: dict[str, Any], correlation: str, pay: Callable[[], str]) -> bool:
    """Publish how `pay` ended, or return False if it has not ended yet."""
    try:
        if pay() == "pending":
            return False
    except Reject as refusal:
        # Not on_reject=, which would stop for a person after an attempt whose reply was lost. Here a refund follows.
        reason = refusal.reason
    except payments.ProviderError:
        if ctx.attempt < payments.RETRY.attempts:
            raise
        reason = "payment_failed"  # It may have been paid. The refund finds out.
    else:
        ctx.publish("PaymentCharged", purchase, correlation=correlation)
        return True
    ctx.publish("PaymentFailed", {"order": purchase["order"], "reason": reason}, correlation=correlation)
    return True


@subscribe("InventoryReserved", name="payments.charge", retry=payments.RETRY, timeout=payments.STEP_TIMEOUT)
def charge(ctx: EventContext) -> None:
    purchase, correlation = ctx.event.payload, ctx.event.correlation
    order = purchase["order"]
    terms = Decimal(purchase["total"]), purchase["currency"], purchase["payment_method"]
    if not announce(ctx, purchase, correlation, lambda: payments.charge(order, *terms)):
        pending_payment.start({"purchase": purchase, "correlation": correlation}, key=order)
        if payments.state(order) not in PENDING:  # the news came before there was a saga to hear it
            wake(order)


def settle_payment(ctx: Context[Any]) -> None:
    purchase = ctx.input["purchase"]
    announce(ctx, purchase, ctx.input["correlation"], lambda: payments.settle(purchase["order"]))


pending_payment = Saga(
    "payments.pending",
    WaitFor("payment", timeout=payments.WAIT, on_timeout="continue"),
    Step(settle_payment, retry=payments.RETRY, timeout=payments.STEP_TIMEOUT),
)


@receiver(payments.payment_settled)
def wake(order_id: str, **details: Any) -> None:
    for saga in SagaInstance.objects.filter(type=pending_payment.name, key=order_id):
        saga.signal("payment")


@subscribe("OrderAborted", name="payments.refund", retry=UNDO_RETRY, timeout=payments.STEP_TIMEOUT)
def refund(ctx: EventContext) -> None:
    payments.refund(ctx.event.payload["order"])
    wake(ctx.event.payload["order"])
    ctx.publish("PaymentRefunded", ctx.event.payload)
