from typing import Any

from django.db import models
from django.db.models import Q

from shipping.carrier import Status


class State(models.TextChoices):
    NEW = "new"
    REFUSED = "refused"
    CANCELLED = "cancelled", "Cancelled with no label"
    BOUGHT = "bought"
    VOIDING = "voiding"
    VOIDED = "voided"
    VOID_REFUSED = "void_refused"
    WRITTEN_OFF = "written_off", "Closed by an operator"


UNBOUGHT = (State.NEW, State.REFUSED, State.CANCELLED)

# The states that each state may be reached from, so that an old answer never overwrites a newer one. A purchase can
# land after we gave up on it, which is why a refused or cancelled shipment can still become bought.
SOURCES = {
    State.REFUSED: (State.NEW,),
    State.CANCELLED: (State.NEW,),
    State.BOUGHT: UNBOUGHT,
    State.VOIDING: (*UNBOUGHT, State.BOUGHT),
    State.VOIDED: (*UNBOUGHT, State.BOUGHT, State.VOIDING, State.VOID_REFUSED),
    State.VOID_REFUSED: (*UNBOUGHT, State.BOUGHT, State.VOIDING),
    State.WRITTEN_OFF: (State.VOID_REFUSED,),
}


class Shipment(models.Model):
    """What the shop knows of one order's label."""

    order_id = models.CharField(max_length=64, unique=True)
    state = models.CharField(max_length=16, choices=State, default=State.NEW)
    carrier = models.CharField(max_length=16, blank=True)
    reference = models.CharField(max_length=255, blank=True, help_text="The carrier's id for it.")
    tracking_number = models.CharField(max_length=255, blank=True)
    label_url = models.CharField(max_length=1000, blank=True)
    problem = models.CharField(max_length=255, blank=True)
    created_at = models.DateTimeField(auto_now_add=True)
    undone_at = models.DateTimeField(null=True, blank=True, help_text="Once set, no purchase can begin.")
    check_at = models.DateTimeField(null=True, blank=True, help_text="When the carrier is next asked about it.")

    class Meta:
        indexes = (models.Index(fields=["check_at"], condition=Q(check_at__isnull=False), name="shipment_followed"),)
        constraints = (
            models.CheckConstraint(condition=Q(state__in=State.values), name="shipment_state_known"),
            models.CheckConstraint(
                condition=Q(state__in=UNBOUGHT) | ~Q(reference=""), name="shipment_bought_has_reference"
            ),
            models.CheckConstraint(
                condition=~Q(undone_at=None, state__in=[State.REFUSED, State.CANCELLED]),
                name="shipment_given_up_has_mark",
            ),
        )

    def __str__(self) -> str:
        return f"Shipment for order {self.order_id}"

    def change(self, expecting: Q, **values: Any) -> None:
        """Write the values if the row is as expected, then read it back whoever won."""
        Shipment.objects.filter(expecting, pk=self.pk).update(**values)
        self.refresh_from_db()

    def move(self, state: State, **values: Any) -> None:
        """Take the state if that is a legal move from the stored one."""
        self.change(Q(state__in=SOURCES[state]), state=state, **values)


class SandboxLabel(models.Model):
    """The sandbox carrier's own books. Only `shipping.sandbox` touches them."""

    reference = models.CharField(max_length=64, unique=True)
    order_id = models.CharField(max_length=64, db_index=True)
    status = models.CharField(max_length=16, default=Status.DRAFT.value)
    created_at = models.DateTimeField(auto_now_add=True)

    def __str__(self) -> str:
        return self.reference
