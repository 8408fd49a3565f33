import pytest

from payments import public as payments
from payments.models import Payment, SandboxCharge
from payments.sandbox import Sandbox
from shipping import public as shipping
from shipping.models import Shipment
from tests.shop.providers.helpers import ADDRESS, TOTAL, charge, databases, rejection

pytestmark = databases


def books():
    return list(SandboxCharge.objects.values_list("status", "amount", "refunded"))


def test_a_lost_reply_is_charged_once(order):
    with pytest.raises(payments.ProviderError):
        charge(order, "pm_card_lostReply")
    assert books() == [("paid", TOTAL, 0)]
    assert charge(order, "pm_card_lostReply") == "paid"
    assert books() == [("paid", TOTAL, 0)]


def test_a_slow_card_is_charged_and_answers_after_the_steps_timeout(order, settings, monkeypatch):
    pauses = []
    monkeypatch.setattr("payments.sandbox.time.sleep", lambda seconds: pauses.append((seconds, books())))
    assert charge(order, "pm_card_slow") == "paid"
    assert pauses == [(settings.PAYMENT_STEP_TIMEOUT + 1, [("paid", TOTAL, 0)])]


def test_a_processing_card_is_paid_when_next_asked(order):
    assert charge(order, "pm_card_processing") == "pending"
    assert payments.next_action(order) is None
    assert payments.settle(order) == "paid"


def test_a_refund_that_overtakes_the_opening_of_an_intent_bars_its_confirmation(order, monkeypatch):
    create = Sandbox.create
    monkeypatch.setattr(Sandbox, "create", lambda *args: payments.refund(order) or create(*args))
    assert rejection(charge, order) == "cancelled"
    assert books() == [("unconfirmed", TOTAL, 0)]


@pytest.mark.parametrize(
    ("model", "undo", "act"),
    [(Payment, payments.refund, charge), (Shipment, shipping.cancel, lambda order: shipping.schedule(order, ADDRESS))],
)
def test_an_action_that_finds_the_row_its_undo_has_only_just_made_is_refused(order, monkeypatch, model, undo, act):
    change, reasons = model.change, []

    def act_first(*args, **values):
        monkeypatch.setattr(model, "change", change)
        reasons.append(rejection(act, order))
        change(*args, **values)

    monkeypatch.setattr(model, "change", act_first)
    undo(order)
    assert reasons == ["cancelled"]
    assert payments.audit({}) == shipping.audit([]) == []
