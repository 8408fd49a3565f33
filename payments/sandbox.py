"""A provider that moves no money. It keeps its own books and commits them before it answers, as a real one would."""

import hashlib
import time
from collections.abc import Iterator
from decimal import Decimal

from django.conf import settings
from django.db.models import F

from payments.models import SandboxCharge
from payments.provider import Intent, ProviderError, Record, Refunds, Status

CARDS = {
    "pm_card_visa": Status.PAID,
    "pm_card_lostReply": Status.PAID,
    "pm_card_slow": Status.PAID,
    "pm_card_refundFail": Status.PAID,
    "pm_card_processing": Status.PROCESSING,
    "pm_card_threeDSecure2Required": Status.NEEDS_CUSTOMER,
    "pm_card_chargeDeclined": Status.DECLINED,
}


class Sandbox:
    def check_amount(self, amount: Decimal, currency: str) -> None:
        """The sandbox takes any amount."""

    def create(self, order_id: str, amount: Decimal, currency: str, key: str) -> Intent:
        charge, _ = SandboxCharge.objects.get_or_create(
            reference=f"sandbox_{hashlib.sha256(key.encode()).hexdigest()[:24]}",
            defaults={"order_id": order_id, "amount": amount, "currency": currency},
        )
        return _intent(charge.reference, Status(charge.status))

    def confirm(self, reference: str, payment_method: str, key: str) -> Intent:
        status = CARDS.get(payment_method, Status.DECLINED)
        unpaid = SandboxCharge.objects.filter(reference=reference, status__in=[Status.UNCONFIRMED, Status.DECLINED])
        if not unpaid.update(status=status, payment_method=payment_method if payment_method in CARDS else ""):
            raise ProviderError(f"{reference} can no longer be confirmed.")
        if payment_method == "pm_card_lostReply":
            raise ProviderError("The connection closed before the sandbox answered.")
        if payment_method == "pm_card_slow":
            time.sleep(settings.PAYMENT_STEP_TIMEOUT + 1)
        return _intent(reference, status)

    def retrieve(self, reference: str) -> Intent:
        # The bank finishes when it is next asked, not by the clock, so that tests need not wait.
        charge = SandboxCharge.objects.filter(reference=reference)
        charge.filter(status=Status.PROCESSING).update(status=Status.PAID)
        return _intent(reference, Status(charge.get().status))

    def cancel(self, reference: str) -> Intent:
        unpaid = SandboxCharge.objects.filter(reference=reference).exclude(status__in=[Status.PAID, Status.PROCESSING])
        if not unpaid.update(status=Status.CANCELLED):
            raise ProviderError(f"{reference} can no longer be cancelled.")
        return _intent(reference, Status.CANCELLED)

    def refund(self, reference: str, key: str) -> None:
        paid = SandboxCharge.objects.filter(reference=reference, status=Status.PAID, refunded__lt=F("amount"))
        if paid.filter(payment_method="pm_card_refundFail").update(failed_refunds=F("failed_refunds") + 1):
            return
        if not paid.update(refunded=F("amount")):
            raise ProviderError(f"{reference} has nothing to refund.")

    def refunds(self, reference: str) -> Refunds:
        charge = SandboxCharge.objects.get(reference=reference)
        return Refunds(charge.refunded, ("expired_or_canceled_card",) * charge.failed_refunds)

    def records(self) -> Iterator[Record]:
        for charge in SandboxCharge.objects.iterator():
            kept = charge.amount - charge.refunded if charge.status == Status.PAID else Decimal(0)
            yield Record(charge.reference, charge.order_id, kept, charge.currency)


def _intent(reference: str, status: Status) -> Intent:
    return Intent(reference, status, "card_declined" if status == Status.DECLINED else "", f"{reference}_secret")
