"""Keep asking the carrier about undone shipments: a void can be refused weeks later, and a purchase can land late."""

from collections.abc import Iterator
from datetime import timedelta

from django.db.models import Q
from django.utils import timezone

from shipping.alarms import Unvoided, void_refused
from shipping.labels import void
from shipping.models import UNBOUGHT, Shipment, State

LATE_PURCHASE_WATCH = timedelta(days=1)  # Far longer than any request stays on its way.
VERDICT_WAIT = timedelta(days=60)  # Carriers take two to four weeks.
BATCH = 200


def claim_due() -> Iterator[int]:
    """Yield the shipments to ask about, each with its next turn already booked in case this one is lost."""
    now = timezone.now()
    due = Shipment.objects.filter(check_at__lte=now).order_by("check_at")
    for pk, check_at, undone_at in due.values_list("pk", "check_at", "undone_at")[:BATCH]:
        pause = min(max(now - (undone_at or now), timedelta(seconds=10)), timedelta(days=1))
        if Shipment.objects.filter(pk=pk, check_at=check_at).update(check_at=now + pause):
            yield pk


def look(shipment: Shipment) -> None:
    """Void the label if it is live, and bring a void that was refused or never decided to an operator."""
    if shipment.undone_at is None:
        return
    if shipment.reference and shipment.state in (*UNBOUGHT, State.BOUGHT, State.VOIDING):
        void(shipment)
        age = timezone.now() - shipment.undone_at
        if shipment.state == State.VOIDING and age > VERDICT_WAIT:
            shipment.move(State.VOID_REFUSED, problem=f"No verdict in {VERDICT_WAIT.days} days.")
        if shipment.state in (State.BOUGHT, State.VOIDING) or (
            shipment.state in UNBOUGHT and age < LATE_PURCHASE_WATCH
        ):
            return
    # Raise the alarm first and stop following afterwards: a crash in between repeats it instead of losing it.
    if shipment.state == State.VOID_REFUSED:
        void_refused.start(Unvoided(shipment.order_id), key=shipment.order_id)
    shipment.change(Q(state=shipment.state), check_at=None)
