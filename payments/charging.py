"""Take an order's money once, and give it back once.

Every function looks at the provider before it acts, so it can be repeated after any failure. None may run inside a
transaction: what it stores has to be committed before the provider is called.
"""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from typing import Literal

from django.conf import settings
from django.db.models import Q
from django.utils import timezone

from payments.models import OPEN, PENDING, Payment, State
from payments.provider import AmountRefused, Intent, KeySpent, ProviderError, Status, get_provider
from sagas import Reject

Outcome = Literal["paid", "pending", "free"]


def check_amount(amount: Decimal, currency: str) -> None:
    """Raise `AmountRefused` if the provider is known to refuse this total. Zero passes: it is never charged."""
    if amount:
        get_provider().check_amount(amount, currency.upper())


def charge(order_id: str, amount: Decimal, currency: str, payment_method: str) -> Outcome:
    """Charge the order at most once, however often this is called.

    "pending" means that the customer or the bank has yet to act: wait for `payment_settled`, then call `settle`.
    Raises `Reject("payment_failed")` only once the order can never be paid, and `Reject("cancelled")` after `refund`.
    """
    terms = {"amount": amount, "currency": currency.upper(), "provider": settings.PAYMENT_PROVIDER}
    payment, _ = Payment.objects.get_or_create(order_id=order_id, defaults=terms)
    _refuse_if_undone(payment)
    if (payment.amount, payment.currency) != (amount, currency.upper()):
        raise ValueError(f"Order {order_id} was first charged {payment.amount} {payment.currency}, not {amount}.")
    if not amount:
        payment.move(State.FREE)
    elif payment.state in OPEN:
        try:
            record(payment, _confirm(payment, payment_method))
        except AmountRefused as refusal:
            payment.change(Q(state=State.NEW, reference=""), state=State.DECLINED, problem=str(refusal)[:255])
    return _outcome(payment)


def settle(order_id: str) -> Outcome:
    """Return how a charge ended, asking the provider if it was pending.

    Raises `Reject("payment_failed")` if it was declined and `Reject("timed_out")` if it is still pending. The payment
    could yet succeed then, so `refund` must follow.
    """
    payment = Payment.objects.get(order_id=order_id)
    if payment.state in PENDING:
        record(payment, get_provider(payment.provider).retrieve(payment.reference))
    outcome = _outcome(payment)
    if outcome == "pending":
        raise Reject("timed_out")
    return outcome


def refund(order_id: str) -> None:
    """Leave the customer's money with the customer, however far `charge` got, and bar any later charge.

    Raises `ProviderError` while the payment is processing: it can then be neither cancelled nor refunded.
    """
    mark = {"undone_at": timezone.now()}
    payment, _ = Payment.objects.get_or_create(order_id=order_id, defaults=mark)  # `charge` must never adopt it
    # After this mark no reference can be stored, so the one read back is the only intent that could ever be paid.
    payment.change(Q(undone_at=None), **mark)
    if payment.state not in (*OPEN, State.PAID):
        return
    if not payment.reference:
        payment.move(State.CANCELLED)
        return
    provider = get_provider(payment.provider)
    status = provider.retrieve(payment.reference).status
    if status == Status.PROCESSING:
        raise ProviderError(f"{payment.reference} is still processing. It will be refunded if it succeeds.")
    if status == Status.PAID:
        refunds = provider.refunds(payment.reference)
        # A refund that has failed would fail again. Following it up brings it to an operator.
        if refunds.returned < payment.amount and not refunds.failures:
            with _key(payment, "refund") as key:
                provider.refund(payment.reference, key)
        payment.move(State.REFUNDED, check_at=timezone.now())
    else:
        if status != Status.CANCELLED:
            provider.cancel(payment.reference)
        payment.move(State.CANCELLED, check_at=None)


def next_action(order_id: str) -> dict[str, str] | None:
    """Return what the customer's client needs in order to authenticate the payment, if that is due.

    The client secret is fetched each time so that it is stored nowhere. Show it only to the order's owner.
    """
    payment = Payment.objects.filter(order_id=order_id, state=State.NEEDS_CUSTOMER, undone_at=None).first()
    if payment is None:
        return None
    try:
        intent = get_provider(payment.provider).retrieve(payment.reference)
    except ProviderError:
        return None  # The client is polling, and the rest of the order is worth showing meanwhile.
    if intent.status != Status.NEEDS_CUSTOMER:
        return None
    return {"type": "authenticate", "client_secret": intent.client_secret}


def state(order_id: str) -> str:
    """Return the `State` of the order's payment, or "" if there is none yet. The provider is not asked."""
    return Payment.objects.filter(order_id=order_id).values_list("state", flat=True).first() or ""


def record(payment: Payment, intent: Intent) -> None:
    """Store what the provider said of an open payment."""
    match intent.status:
        case Status.PAID:
            payment.move(State.PAID)
        case Status.NEEDS_CUSTOMER | Status.PROCESSING:
            payment.move(State(intent.status), check_at=payment.check_at or timezone.now())
        case Status.DECLINED:
            # A confirmation that timed out may still arrive and succeed, so the decline is final only after this.
            get_provider(payment.provider).cancel(payment.reference)
            payment.move(State.DECLINED, problem=intent.decline_code[:255])
        case Status.CANCELLED:
            payment.change(Q(state__in=OPEN, undone_at=None), state=State.DECLINED, problem=intent.decline_code[:255])


def _confirm(payment: Payment, payment_method: str) -> Intent:
    provider = get_provider(payment.provider)
    if payment.reference:
        intent = provider.retrieve(payment.reference)
    else:
        with _key(payment, "create") as key:
            intent = provider.create(payment.order_id, payment.amount, payment.currency, key)
        # Only the stored intent is ever confirmed. One that loses this race stays unpaid for good.
        unclaimed = Payment.objects.filter(pk=payment.pk, state=State.NEW, reference="", undone_at=None)
        if unclaimed.update(reference=intent.reference):
            payment.reference = intent.reference
        else:
            payment.refresh_from_db()
        _refuse_if_undone(payment)
        if payment.reference != intent.reference:
            raise ProviderError(f"Another attempt is charging order {payment.order_id}.")
    if intent.status != Status.UNCONFIRMED:
        return intent
    with _key(payment, "confirm") as key:
        return provider.confirm(payment.reference, payment_method, key)


@contextmanager
def _key(payment: Payment, action: str) -> Iterator[str]:
    """Yield the same key on every attempt, until the provider has cached an error under it."""
    try:
        yield f"{payment.request_id}-{action}"
    except KeySpent:
        payment.change(Q(request_id=payment.request_id), request_id=uuid.uuid4())
        raise


def _refuse_if_undone(payment: Payment) -> None:
    if payment.undone_at:
        raise Reject("cancelled")


def _outcome(payment: Payment) -> Outcome:
    if payment.state == State.DECLINED:
        raise Reject("payment_failed")
    _refuse_if_undone(payment)
    if payment.state == State.NEW:
        raise ProviderError(f"The payment for order {payment.order_id} has not been confirmed.")
    if payment.state in PENDING:
        return "pending"
    return "free" if payment.state == State.FREE else "paid"
