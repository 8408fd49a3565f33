"""Compare the orders with this service's rows and with the provider's own books."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from decimal import Decimal

from django.conf import settings

from payments.models import OPEN, Payment, State
from payments.provider import Record, get_provider

Money = tuple[Decimal, str]


def audit(confirmed: Mapping[str, Money]) -> list[tuple[str, str]]:
    """Return (order id, problem) for each disagreement, given the confirmed orders' totals and currencies.

    Any other order must hold no money, so the caller drops what is said of orders still in flight.
    """
    payments = {payment.order_id: payment for payment in Payment.objects.iterator()}
    kept: defaultdict[str, list[Record]] = defaultdict(list)
    for name in {settings.PAYMENT_PROVIDER} | {payment.provider for payment in payments.values() if payment.reference}:
        for record in get_provider(name).records():
            if record.kept:
                kept[record.order_id].append(record)
    problems = []
    for order_id in sorted({*confirmed, *payments, *kept}):
        payment, records = payments.get(order_id), kept[order_id]
        found = _paid(confirmed[order_id], payment, records) if order_id in confirmed else _unpaid(payment, records)
        problems += [(order_id, problem) for problem in found]
    return problems


def _paid(total: Money, payment: Payment | None, records: list[Record]) -> Iterator[str]:
    amount, currency = total[0], total[1].upper()
    if [(record.kept, record.currency) for record in records] != ([(amount, currency)] if amount else []):
        yield f"the total is {amount} {currency}, but the provider kept {_describe(records)}"
    if payment is None:
        yield "it is confirmed, but has no payment"
    elif payment.state != (State.PAID if amount else State.FREE) or payment.undone_at:
        yield f"it is confirmed, but its payment is {'undone' if payment.undone_at else payment.state}"
    elif (payment.amount, payment.currency) != (amount, currency):
        yield f"the total is {amount} {currency}, but its payment is for {payment.amount} {payment.currency}"
    elif records and payment.reference != records[0].reference:
        yield f"its payment names {payment.reference}, but the provider kept {_describe(records)}"


def _unpaid(payment: Payment | None, records: list[Record]) -> Iterator[str]:
    if payment and payment.state in (*OPEN, State.PAID, State.REFUND_FAILED):
        yield f"it is not confirmed, but its payment is {payment.state}"
    if payment and payment.state == State.REPAID:  # Perhaps by bank transfer, which the provider knows nothing of.
        records = [record for record in records if record.reference != payment.reference]
    if records:
        yield f"it is not confirmed, but the provider kept {_describe(records)}"


def _describe(records: list[Record]) -> str:
    return " and ".join(f"{record.kept} {record.currency} ({record.reference})" for record in records) or "nothing"
