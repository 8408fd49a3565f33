import pytest

from payments import public as payments
from payments.models import Payment
from payments.provider import get_provider
from shipping import public as shipping
from shipping.carrier import get_carrier
from shipping.models import Shipment
from tests.shop.providers.helpers import ADDRESS, TOTAL, charge, databases, reference

pytestmark = databases


def charge_behind_our_back(order):
    intent = get_provider().create(order, TOTAL, "GBP", f"create {order}")
    get_provider().confirm(intent.reference, "pm_card_visa", f"confirm {order}")


def buy_behind_our_back(order):
    get_carrier().buy(get_carrier().create(order, ADDRESS))


MONEY_TAMPERING = {
    "charged again": charge_behind_our_back,
    "refunded": lambda order: get_provider().refund(reference(order), "by hand"),
    "amount edited": lambda order: Payment.objects.filter(order_id=order).update(amount=1),
    "reference edited": lambda order: Payment.objects.filter(order_id=order).update(reference="other"),
    "state edited": lambda order: Payment.objects.filter(order_id=order).update(state="declined"),
    "row deleted": lambda order: Payment.objects.filter(order_id=order).delete(),
}
LABEL_TAMPERING = {
    "bought again": buy_behind_our_back,
    "voided": lambda order: get_carrier().void(Shipment.objects.get(order_id=order).reference),
    "number edited": lambda order: Shipment.objects.filter(order_id=order).update(tracking_number="1"),
    "state edited": lambda order: Shipment.objects.filter(order_id=order).update(state="voided"),
    "row deleted": lambda order: Shipment.objects.filter(order_id=order).delete(),
}


def named(problems):
    return {order for order, _ in problems}


@pytest.mark.parametrize("tampering", MONEY_TAMPERING)
@pytest.mark.parametrize("provider", ["sandbox", "stripe"])
def test_tampering_with_money_is_found(stripe, settings, provider, tampering):
    settings.PAYMENT_PROVIDER = provider
    for order in ("tampered", "sound", "undone"):
        charge(order)
    payments.refund("undone")
    confirmed = dict.fromkeys(["tampered", "sound"], (TOTAL, "GBP"))
    assert payments.audit(confirmed) == []
    MONEY_TAMPERING[tampering]("tampered")
    charge_behind_our_back("undone")
    assert named(payments.audit(confirmed)) == {"tampered", "undone"}


@pytest.mark.parametrize("tampering", LABEL_TAMPERING)
@pytest.mark.parametrize("carrier", ["sandbox", "easypost"])
def test_tampering_with_labels_is_found(easypost, settings, carrier, tampering):
    settings.CARRIER = carrier
    for order in ("tampered", "sound", "undone"):
        shipping.schedule(order, ADDRESS)
    shipping.cancel("undone")
    assert shipping.audit(["tampered", "sound"]) == []
    LABEL_TAMPERING[tampering]("tampered")
    buy_behind_our_back("undone")
    assert named(shipping.audit(["tampered", "sound"])) == {"tampered", "undone"}


def test_every_page_of_stripes_books_is_read_though_some_fail(stripe, monkeypatch):
    monkeypatch.setattr("payments.stripe.PAGE_SIZE", 2)
    for order in "abcdefg":
        charge(order)
    for order in "bdf":
        payments.refund(order)
    charge_behind_our_back("not ours")
    [*stripe.intents.values()][-1]["metadata"].clear()
    stripe.fail("list_intents", None, "throttle", None, "drop_after")
    stripe.fail("list_refunds", None, "error_before")
    assert payments.audit(dict.fromkeys("aceg", (TOTAL, "GBP"))) == []
    assert stripe.faults.total() == 3


def test_every_page_of_easyposts_books_is_read_however_old(easypost, monkeypatch):
    monkeypatch.setattr("shipping.easypost.PAGE_SIZE", 2)
    for order in "abcde":
        shipping.schedule(order, ADDRESS)
    next(iter(easypost.shipments.values()))["created_at"] = "2020-01-01T00:00:00Z"
    buy_behind_our_back("not ours")
    [*easypost.shipments.values()][-1]["reference"] = None
    easypost.fail("list", None, "throttle", None, "error_before")
    assert shipping.audit("abcde") == []
    assert easypost.faults.total() == 2
