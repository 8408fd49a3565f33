"""Keep asking the provider about payments that are pending and refunds that can still fail.

A webhook only makes us ask sooner, so one that is repeated, out of order or missing changes no outcome.
"""

from collections.abc import Iterator
from datetime import timedelta

from django.db.models import Q
from django.dispatch import Signal
from django.utils import timezone

from payments.alarms import Owed, refund_failed
from payments.charging import record
from payments.models import PENDING, Payment, State
from payments.provider import get_provider

payment_settled = Signal()
"""Sent with `order_id`, at least once, when a pending payment has been paid or declined."""

REFUND_WATCH = timedelta(days=35)  # Stripe says that a bank can take 30 days to hand a refund back.
BATCH = 200


def claim_due() -> Iterator[int]:
    """Yield the payments to ask about, each with its next turn already booked in case this one is lost."""
    now = timezone.now()
    for payment in Payment.objects.filter(check_at__lte=now).order_by("check_at")[:BATCH]:
        age = now - (payment.undone_at or payment.created_at)
        if payment.undone_at:
            pause = min(max(age, timedelta(seconds=30)), timedelta(days=1))
        else:
            pause = min(max(age / 4, timedelta(seconds=2)), timedelta(minutes=1))
        if Payment.objects.filter(pk=payment.pk, check_at=payment.check_at).update(check_at=now + pause):
            yield payment.pk


def look(payment: Payment) -> None:
    """Bring one payment up to date with the provider, and tell whoever is waiting."""
    if payment.state == State.REFUNDED and payment.undone_at:
        _look_at_refund(payment, last=timezone.now() - payment.undone_at > REFUND_WATCH)
    elif payment.state in PENDING:
        record(payment, get_provider(payment.provider).retrieve(payment.reference))
    if payment.check_at is None or payment.state in (*PENDING, State.REFUNDED):
        return
    # Tell first and stop following afterwards: a crash in between repeats the news instead of losing it.
    if payment.state == State.REFUND_FAILED:
        refund_failed.start(Owed(payment.order_id), key=payment.order_id)
    elif not payment.undone_at:
        payment_settled.send(Payment, order_id=payment.order_id)
    payment.change(Q(state=payment.state), check_at=None)


def _look_at_refund(payment: Payment, *, last: bool) -> None:
    refunds = get_provider(payment.provider).refunds(payment.reference)
    if refunds.returned < payment.amount:
        payment.move(State.REFUND_FAILED, problem=", ".join(refunds.failures)[:255], check_at=timezone.now())
    elif last:
        payment.change(Q(state=State.REFUNDED), check_at=None)
