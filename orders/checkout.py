"""The orchestrated checkout: one saga, each step beside its undo."""

from typing import Any

from django.conf import settings
from django.dispatch import receiver

from inventory import public as inventory
from orders import outcomes
from orders.models import Reason, correlation
from orders.outcomes import Purchase
from payments import public as payments
from sagas import Context, Saga, Step, WaitFor
from sagas.events import publish
from sagas.models import SagaInstance
from shipping import public as shipping


def reserve_stock(ctx: Context[Purchase]) -> None:
    inventory.reserve(ctx.input.order, ctx.input.items)


def release_stock(ctx: Context[Purchase]) -> None:
    inventory.release(ctx.input.order)


def charge_card(ctx: Context[Purchase]) -> str:
    return payments.charge(str(ctx.input.order), ctx.input.total, ctx.input.currency, ctx.input.payment_method)


def refund_card(ctx: Context[Purchase]) -> None:
    payments.refund(str(ctx.input.order))


def payment_is_pending(ctx: Context[Purchase]) -> bool:
    return bool(ctx.results["charge_card"] == "pending")


def settle_payment(ctx: Context[Purchase]) -> str:
    """Ask the provider how a pending payment ended, whether or not its webhook came."""
    return payments.settle(str(ctx.input.order)) if payment_is_pending(ctx) else str(ctx.results["charge_card"])


def schedule_shipping(ctx: Context[Purchase]) -> str:
    return shipping.schedule(str(ctx.input.order), ctx.input.address)


def cancel_shipping(ctx: Context[Purchase]) -> None:
    shipping.cancel(str(ctx.input.order))


def confirm_order(ctx: Context[Purchase]) -> None:
    outcomes.confirm(ctx.input.order, ctx.publish)


def close_order(saga: SagaInstance) -> None:
    if saga.state == "COMPENSATED":
        outcomes.close(saga.input.order, reason_for(saga), publish)


checkout = Saga(
    "checkout",
    Step(reserve_stock, compensate=release_stock, atomic=inventory.DATABASE, reaches="INVENTORY_RESERVED"),
    Step(
        charge_card,
        compensate=refund_card,
        retry=payments.RETRY,
        timeout=payments.STEP_TIMEOUT,
        compensate_timeout=payments.STEP_TIMEOUT,
    ),
    WaitFor("payment", when=payment_is_pending, timeout=payments.WAIT, on_timeout="continue"),
    Step(settle_payment, retry=payments.RETRY, timeout=payments.STEP_TIMEOUT, reaches="PAYMENT_CHARGED"),
    Step(
        schedule_shipping,
        compensate=cancel_shipping,
        retry=shipping.RETRY,
        timeout=shipping.STEP_TIMEOUT,
        compensate_timeout=shipping.STEP_TIMEOUT,
    ),
    Step(confirm_order, atomic=True, pivot=True),
    input=Purchase,
    deadline=settings.CHECKOUT_DEADLINE,
    on_end=close_order,
)


@receiver(payments.payment_settled)
def wake_checkout(order_id: str, **details: Any) -> None:
    for saga in SagaInstance.objects.filter(type=checkout.name, key=correlation(order_id)).only("id"):
        saga.signal("payment")


def reason_for(saga: SagaInstance) -> str:
    """Turn the saga's reason, which may be an operator's own words, into one that a customer may see."""
    if saga.reason in Reason.values:
        return saga.reason
    if saga.reason != "error":
        return Reason.CANCELLED.value
    done = saga.results  # the step that kept failing is the first with no result
    if "reserve_stock" in done and "settle_payment" not in done:
        return Reason.PAYMENT_FAILED.value
    if "settle_payment" in done and "schedule_shipping" not in done:
        return Reason.SHIPPING_FAILED.value
    return Reason.TIMED_OUT.value
