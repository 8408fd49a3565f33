import uuid
from typing import Any

from django.db import models
from django.db.models import Q

from payments.provider import Status


class State(models.TextChoices):
    NEW = "new"
    NEEDS_CUSTOMER = "needs_customer"
    PROCESSING = "processing"
    PAID = "paid"
    FREE = "free"
    DECLINED = "declined"
    CANCELLED = "cancelled"
    REFUNDED = "refunded"
    REFUND_FAILED = "refund_failed"
    REPAID = "repaid", "Repaid by an operator"


PENDING = (State.NEEDS_CUSTOMER, State.PROCESSING)
OPEN = (State.NEW, *PENDING)
UNDONE_AFTER_PAYING = (State.REFUNDED, State.REFUND_FAILED, State.REPAID)

# The states that each state may be reached from. A worker and a webhook can report in either order, so an old answer
# must not overwrite a newer one.
SOURCES = {
    State.NEEDS_CUSTOMER: OPEN,
    State.PROCESSING: OPEN,
    State.PAID: OPEN,
    State.FREE: (State.NEW,),
    State.DECLINED: OPEN,
    State.CANCELLED: OPEN,
    State.REFUNDED: (*OPEN, State.PAID),
    State.REFUND_FAILED: (State.REFUNDED,),
    State.REPAID: (State.REFUND_FAILED,),
}


class Payment(models.Model):
    """What the shop knows of one order's money."""

    order_id = models.CharField(max_length=64, unique=True)
    state = models.CharField(max_length=16, choices=State, default=State.NEW)
    amount = models.DecimalField(max_digits=20, decimal_places=2, default=0)
    currency = models.CharField(max_length=3, blank=True)
    provider = models.CharField(max_length=16, blank=True)
    reference = models.CharField(max_length=255, blank=True, db_index=True, help_text="The provider's id for it.")
    request_id = models.UUIDField(default=uuid.uuid4, help_text="Idempotency keys are made from it.")
    problem = models.CharField(max_length=255, blank=True)
    created_at = models.DateTimeField(auto_now_add=True)
    undone_at = models.DateTimeField(null=True, blank=True, help_text="Once set, no charge can begin.")
    check_at = models.DateTimeField(null=True, blank=True, help_text="When the provider is next asked about it.")

    class Meta:
        indexes = (models.Index(fields=["check_at"], condition=Q(check_at__isnull=False), name="payment_followed"),)
        constraints = (
            models.CheckConstraint(condition=Q(amount__gte=0), name="payment_amount_not_negative"),
            models.CheckConstraint(condition=Q(state__in=State.values), name="payment_state_known"),
            models.CheckConstraint(
                condition=~Q(reference="", state__in=[*PENDING, State.PAID, *UNDONE_AFTER_PAYING]),
                name="payment_confirmed_has_reference",
            ),
            models.CheckConstraint(
                condition=~Q(undone_at=None, state__in=[State.CANCELLED, *UNDONE_AFTER_PAYING]),
                name="payment_undone_has_mark",
            ),
        )

    def __str__(self) -> str:
        return f"Payment for order {self.order_id}"

    def change(self, expecting: Q | None = None, **values: Any) -> None:
        """Write the values if the row is as expected, then read it back whoever won."""
        Payment.objects.filter(expecting or Q(), pk=self.pk).update(**values)
        self.refresh_from_db()

    def move(self, state: State, **values: Any) -> None:
        """Take the state if that is a legal move from the stored one."""
        self.change(Q(state__in=SOURCES[state]), state=state, **values)


class SandboxCharge(models.Model):
    """The sandbox provider's own books. Only `payments.sandbox` touches them."""

    reference = models.CharField(max_length=64, unique=True)
    order_id = models.CharField(max_length=64, db_index=True)
    amount = models.DecimalField(max_digits=20, decimal_places=2)
    currency = models.CharField(max_length=3)
    payment_method = models.CharField(max_length=64, blank=True)
    status = models.CharField(max_length=16, default=Status.UNCONFIRMED.value)
    refunded = models.DecimalField(max_digits=20, decimal_places=2, default=0)
    failed_refunds = models.PositiveIntegerField(default=0)
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        constraints = (
            models.CheckConstraint(
                condition=Q(refunded__gte=0, refunded__lte=models.F("amount")), name="sandbox_refund_within_charge"
            ),
        )

    def __str__(self) -> str:
        return self.reference
