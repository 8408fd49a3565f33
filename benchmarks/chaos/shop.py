"""The shop as a subject, in the style of checkout that its settings name."""

import subprocess
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal

from django.contrib.auth.models import User
from django.core.mail import EmailMessage
from django.core.mail.backends.base import BaseEmailBackend

from benchmarks.chaos import provider
from benchmarks.chaos.judge import COMPLETED, UNDONE, Case
from benchmarks.chaos.subject import Subject, out_of_attempts, persist
from inventory import public as inventory
from inventory.models import Product, Reservation
from orders import ordering
from orders.models import Order, Reason, Status
from orders.schemas import OrderIn
from payments.models import SandboxCharge
from shipping.models import SandboxLabel

PAYING = {"pm_card_visa": 80, "pm_card_lostReply": 5, "pm_card_processing": 4, "pm_card_slow": 1}
CARDS = PAYING | {"pm_card_chargeDeclined": 8, "pm_card_threeDSecure2Required": 2}
ADDRESS = {"name": "A Customer", "line1": "1 High Street", "city": "London", "country": "GB"}
SKUS = [f"P{number}" for number in range(30)]
SCARCE = SKUS[0]


class Mailbox(BaseEmailBackend):
    """Like a mail program, it keeps one copy for each Message-ID."""

    def send_messages(self, email_messages: Sequence[EmailMessage]) -> int:
        for message in email_messages:
            provider.make(int(message.to[0].partition("@")[0]), "mail", message.extra_headers["Message-ID"])
        return len(email_messages)


class Shop(Subject):
    def prepare(self, jobs: int) -> None:
        super().prepare(jobs)
        self.customer = User.objects.create_user("customer")
        self.jobs: dict[str, int] = {}  # by order id
        self.stock = dict.fromkeys(SKUS, 3 * jobs) | {SCARCE: jobs // 20}
        price = Decimal("2.50")
        inventory.save_items({"sku": sku, "name": sku, "price": price, "available": self.stock[sku]} for sku in SKUS)

    def start(self, number: int) -> None:
        random = self.random
        (card,) = random.choices(list(CARDS), list(CARDS.values()))
        deliverable = random.random() > 0.06
        body = {
            "items": [{"sku": sku, "quantity": random.randint(1, 3)} for sku in random.sample(SKUS, 3)],
            "payment_method": card,
            "address": ADDRESS | {"postal_code": "N1 9GU" if deliverable else "00000"},
            "email": f"{number}@example.com",
        }
        case = Case(number, card, ["stock", "charge", "label"], must_undo=card not in PAYING or not deliverable)
        self.cases.append(case)
        order = persist(lambda: ordering.place(self.customer, str(number), OrderIn.model_validate(body)))
        self.jobs[str(order.pk)] = number
        if random.random() < 0.08:
            self.cancel_soon(case, lambda: ordering.cancel(Order.objects.get(pk=order.pk)))

    def read_books(self) -> Iterator[tuple[int, str, int, int]]:
        jobs = self.jobs
        for order, status in Order.objects.exclude(status=Status.PROCESSING).values_list("pk", "status"):
            yield jobs[str(order)], COMPLETED if status == Status.CONFIRMED else UNDONE, 1, 0
        for held in Reservation.objects.exclude(items={}):
            yield jobs[str(held.order)], "stock", 1, held.state == Reservation.State.RELEASED
        for charge in SandboxCharge.objects.filter(status__in=["paid", "processing"]):
            yield jobs[charge.order_id], "charge", 1, charge.refunded == charge.amount
        for label in SandboxLabel.objects.exclude(status="draft"):
            yield jobs[label.order_id], "label", 1, label.status == "voided"

    def excused(self) -> Iterable[int]:
        sold_out = Order.objects.filter(reason=Reason.OUT_OF_STOCK, lines__contains=[{"sku": SCARCE}])
        given_up = Order.objects.filter(saga__in=list(out_of_attempts()))
        return [self.jobs[str(order)] for order in (sold_out | given_up).values_list("pk", flat=True)]

    def mismatches(self) -> list[str]:
        left = Counter(self.stock)
        for order in Order.objects.filter(status=Status.CONFIRMED):
            left.subtract(order.quantities)
        shelves = Product.objects.values_list("sku", "available")
        wrong = [f"{count} of {sku} are on the shelf, not {left[sku]}" for sku, count in shelves if count != left[sku]]
        mails = {job: made for job, _, made, _ in provider.ask(provider.TOTALS)}
        wrong += [f"job {job} had {mails.get(job, 0)} mails" for job in self.jobs.values() if mails.get(job) != 1]
        audit = subprocess.run([sys.executable, "-m", "sagaproject", "audit"], capture_output=True, text=True)
        return wrong + ([f"audit exited {audit.returncode}: {audit.stdout}{audit.stderr}"] if audit.returncode else [])
