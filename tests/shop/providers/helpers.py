from decimal import Decimal

import pytest
from django.utils import timezone

from payments import following as payment_following
from payments import public as payments
from payments import tasks as payment_tasks
from payments.models import Payment
from sagas import Reject
from shipping import following as shipment_following
from shipping import public as shipping
from shipping import tasks as shipment_tasks
from shipping.models import Shipment

databases = pytest.mark.django_db(databases="__all__")

TOTAL = Decimal("12.50")
# Real places, because EasyPost's test mode verifies addresses too.
WAREHOUSE = {
    "name": "Dispatch",
    "line1": "417 Montgomery Street",
    "city": "San Francisco",
    "state": "CA",
    "postal_code": "94104",
    "country": "US",
    "phone": "4155550100",
}
ADDRESS = {"name": "Customer", "line1": "350 Fifth Avenue", "city": "New York", "postal_code": "10118", "country": "US"}
NOWHERE = {**ADDRESS, "line1": "Undeliverable Street", "city": "Nowhere", "postal_code": "00000"}


def charge(order, card="pm_card_visa"):
    return payments.charge(order, TOTAL, "GBP", card)


def reference(order):
    return Payment.objects.get(order_id=order).reference


def rejection(call, *args):
    with pytest.raises(Reject) as caught:
        call(*args)
    return caught.value.reason


def retried(call, *args):
    """Repeat a call while its outcome is in doubt, as a step's retries do. A rejection's reason is returned."""
    for _ in range(50):
        try:
            return call(*args)
        except Reject as reject:
            return reject.reason
        except (payments.ProviderError, shipping.CarrierError) as error:
            last = error
    raise last


def follow_up():
    """Do what beat and a worker do when the next turn of everything being followed has come."""
    for model, following, tasks in (
        (Payment, payment_following, payment_tasks),
        (Shipment, shipment_following, shipment_tasks),
    ):
        model.objects.exclude(check_at=None).update(check_at=timezone.now())
        for pk in following.claim_due():
            tasks.look(pk)
