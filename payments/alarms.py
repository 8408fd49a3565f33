"""A refund that fails after its checkout has ended becomes a FAILED saga, where operators already look."""

from dataclasses import dataclass

from payments.models import Payment, State
from payments.provider import get_provider
from sagas import Context, Reject, Retry, Saga, Step


@dataclass(frozen=True)
class Owed:
    order: str


def note_debt(ctx: Context[Owed]) -> dict[str, str]:
    """Show the operator what is owed. As the pivot, it makes the next step's refusal wait for a person."""
    payment = Payment.objects.get(order_id=ctx.input.order)
    return {"owed": f"{payment.amount} {payment.currency}", "payment": payment.reference, "why": payment.problem}


def repay_customer(ctx: Context[Owed]) -> None:
    payment = Payment.objects.get(order_id=ctx.input.order)
    owed = payment.amount - get_provider(payment.provider).refunds(payment.reference).returned
    if owed > 0:
        raise Reject(
            f"The refund of {owed} {payment.currency} failed. Refund it again at the provider and resume, "
            "or repay the customer another way and resolve this step as happened."
        )


def close_debt(ctx: Context[Owed]) -> None:
    Payment.objects.get(order_id=ctx.input.order).move(State.REPAID)


refund_failed = Saga(
    "payments.refund_failed",
    Step(note_debt, pivot=True, retry=Retry(attempts=5)),  # plain, so that its own failure waits for a person too
    Step(repay_customer, retry=Retry(attempts=5)),
    Step(close_debt, retry=Retry(attempts=5)),
    input=Owed,
    cancellable=False,
)
