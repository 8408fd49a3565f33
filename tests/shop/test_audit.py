import uuid
from unittest import mock

import pytest
from django.core.management import CommandError, call_command
from django.db import transaction
from django.db.models import F

from inventory import public as inventory
from inventory.models import Product, Reservation
from orders.audit import audit
from orders.models import Order
from payments.models import SandboxCharge
from sagas import Reject
from shipping.models import SandboxLabel, Shipment
from testbed.shop import order_body

pytestmark = pytest.mark.django_db(databases="__all__")

TAMPERING = {
    "the provider kept 2.49": lambda: SandboxCharge.objects.filter(refunded=0).update(refunded="0.01"),
    "not confirmed, but the provider kept": lambda: SandboxCharge.objects.update(refunded=0),
    "the provider kept nothing": lambda: SandboxCharge.objects.all().delete(),
    "holds no stock": lambda: Reservation.objects.all().delete(),
    "not confirmed, but holds stock": lambda: Reservation.objects.update(state="held"),
    "reservation differs": lambda: Reservation.objects.update(items={"A": 2}),
    "but holds stock": lambda: inventory.reserve(uuid.uuid4(), {"B": 1}),
    "left the shelf": lambda: Product.objects.update(available=F("available") + 1),
    "no live label": lambda: SandboxLabel.objects.update(status="voided"),
    "has no shipment": lambda: Shipment.objects.all().delete(),
    "lines add up": lambda: Order.objects.update(total=1),
    "but its saga is": lambda: Order.objects.update(status="processing"),
}


@pytest.fixture
def day(api, harness):
    api.place(order_body({"A": 1}))
    api.place(order_body({"B": 2}, postal_code="00000"))
    api.place(order_body({"B": 3}, "pm_card_threeDSecure2Required"))
    harness.run()


def test_honest_books_agree_with_an_order_still_in_flight(day, capsys):
    call_command("audit")
    assert capsys.readouterr().out == "Orders: 1 processing, 1 confirmed, 1 cancelled. Mismatches: 0.\n"


@pytest.mark.parametrize("finding", TAMPERING)
def test_audit_exits_1_and_says_what_was_tampered_with(day, capsys, finding):
    TAMPERING[finding]()
    with pytest.raises(CommandError) as failure:
        call_command("audit")
    assert failure.value.returncode == 1
    assert finding in capsys.readouterr().out


def test_orders_that_move_while_audit_reads_are_not_mismatches(api, harness):
    api.place(order_body({"A": 1}))
    read_inventory = inventory.audit

    def busy_shop(confirmed):
        api.place(order_body({"B": 1}))
        harness.run()
        return read_inventory(confirmed)

    with mock.patch.object(inventory, "audit", busy_shop):
        assert audit().problems == []
    assert audit().orders == {"confirmed": 2}


def test_reserving_and_releasing_happen_once_and_a_release_bars_a_late_reservation(api):
    order, late = uuid.uuid4(), uuid.uuid4()
    for act, left in [(lambda: inventory.reserve(order, {"A": 3}), 7), (lambda: inventory.release(order), 10)]:
        act()
        act()
        assert api.available()["A"] == left
    inventory.release(late)
    with pytest.raises(Reject), transaction.atomic(inventory.DATABASE):
        inventory.reserve(late, {"A": 1})
    assert api.available()["A"] == 10
