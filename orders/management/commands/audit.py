from typing import Any

from django.core.management.base import BaseCommand, CommandError

from orders.audit import audit
from orders.models import Status
from payments.public import ProviderError
from shipping.public import CarrierError


class Command(BaseCommand):
    help = "Reconcile orders, stock, money and shipments. Exits 1 on a mismatch, and 2 if a provider is down."

    def handle(self, *args: Any, **options: Any) -> None:
        try:
            report = audit()
        except (ProviderError, CarrierError) as error:
            raise CommandError(f"A provider's records could not be read: {error}", returncode=2) from error
        for problem in report.problems:
            self.stdout.write(problem)
        counts = ", ".join(f"{report.orders[status]} {status}" for status in Status.values)
        self.stdout.write(f"Orders: {counts}. Mismatches: {len(report.problems)}.")
        if report.problems:
            raise CommandError("The books do not agree.")
