import json
import logging
import random
import traceback
from decimal import Decimal

import pytest
from django.urls import reverse

from payments import public as payments
from payments.models import Payment
from payments.provider import get_provider
from tests.shop.providers.helpers import TOTAL, charge, databases, follow_up, reference, rejection, retried
from tests.shop.providers.standins.server import QUICK_FAULTS

pytestmark = databases


@pytest.fixture
def settled():
    """The orders that `payment_settled` was sent for."""
    orders = []

    def receiver(order_id, **kwargs):
        orders.append(order_id)

    payments.payment_settled.connect(receiver)
    yield orders
    payments.payment_settled.disconnect(receiver)


@pytest.fixture
def post(client, stripe):
    def post(body, signature=None):
        headers = {"Stripe-Signature": stripe.signature(body) if signature is None else signature}
        return client.post(reverse("stripe-webhook"), body, "application/json", headers=headers)

    return post


@pytest.mark.parametrize("forgets_keys", [False, True])
@pytest.mark.parametrize("fault", QUICK_FAULTS)
@pytest.mark.parametrize("route", ["create", "confirm", "refund"])
def test_the_charge_and_the_refund_each_happen_once(stripe, order, route, fault, forgets_keys):
    def attempt(call):
        if forgets_keys:
            stripe.keys.clear()
        return call(order)

    stripe.fail(route, fault)
    assert retried(attempt, charge) == "paid"
    assert stripe.kept() == {order: 1250}
    retried(attempt, payments.refund)
    if fault == "late_request":
        stripe.release()
    assert stripe.faults == {fault: 1}
    assert stripe.kept() == {}
    assert [refund["amount"] for refund in stripe.refunds.values()] == [1250]


@pytest.mark.parametrize("fault", QUICK_FAULTS)
@pytest.mark.parametrize("route", ["create", "confirm"])
def test_an_undo_after_a_charge_in_doubt_leaves_nothing_paid(stripe, order, route, fault):
    stripe.fail(route, fault)
    with pytest.raises(payments.ProviderError):
        charge(order)
    payments.refund(order)
    if fault == "late_request":
        stripe.release()
    assert stripe.kept() == {}
    assert payments.audit({}) == []


def test_a_confirmation_that_lands_between_the_look_and_the_cancel_is_refunded(stripe, order, monkeypatch):
    stripe.fail("confirm", "late_request")
    with pytest.raises(payments.ProviderError):
        charge(order)
    cancel = stripe.cancel
    monkeypatch.setattr(stripe, "cancel", lambda *args: stripe.release() or cancel(*args))
    retried(payments.refund, order)
    assert (len(stripe.refunds), stripe.kept()) == (1, {})


@pytest.mark.parametrize("seed", range(10))
def test_money_is_right_when_one_call_in_three_fails(stripe, seed):
    stripe.failure_rate, stripe.kinds, stripe.random = 1 / 3, QUICK_FAULTS, random.Random(seed)
    dice, wanted = random.Random(seed), {}
    for order in map(str, range(8)):
        card = dice.choice(["pm_card_visa", "pm_card_lostReply", "pm_card_chargeDeclined"])
        assert retried(charge, order, card) == ("payment_failed" if "Declined" in card else "paid")
        if dice.random() < 0.5:
            retried(payments.refund, order)
        elif "Declined" not in card:
            wanted[order] = 1250
        if dice.random() < 0.3:
            stripe.keys.clear()
    if stripe.held:
        stripe.release()
    assert stripe.kept() == wanted


def test_the_client_gives_up_on_a_silent_stripe_without_repeating_the_request(stripe, order, settings):
    charge(order)
    settings.PAYMENT_STEP_TIMEOUT = 2
    stripe.fail("retrieve", "late_reply")
    with pytest.raises(payments.ProviderError, match=r"read timeout=0\.5"):
        payments.refund(order)
    assert stripe.calls["retrieve"] <= 1


def test_no_attempt_makes_more_than_the_three_requests_that_its_timeout_allows(stripe, order):
    for call, *args in [(charge, order), (payments.refund, order), (charge, "declined", "pm_card_chargeDeclined")]:
        stripe.calls.clear()
        retried(call, *args)
        assert 0 < stripe.calls.total() <= 3


def test_a_refund_made_in_the_dashboard_is_not_repeated(stripe, order):
    charge(order)
    get_provider().refund(reference(order), "by hand")
    payments.refund(order)
    assert stripe.calls["refund"] == 1


def test_a_processing_payment_is_refunded_once_it_succeeds(stripe, order):
    assert charge(order, "pm_card_processing") == "pending"
    with pytest.raises(payments.ProviderError, match="still processing"):
        payments.refund(order)
    stripe.finish(reference(order))
    follow_up()
    payments.refund(order)
    assert (len(stripe.refunds), stripe.kept()) == (1, {})


def test_a_payment_is_undone_where_it_was_made_after_the_provider_changes(stripe, order, settings):
    charge(order)
    settings.PAYMENT_PROVIDER = "sandbox"
    payments.refund(order)
    assert stripe.kept() == {}


@pytest.mark.parametrize(
    ("amount", "currency", "units"),
    [
        ("19.99", "GBP", 1999),
        ("0.30", "gbp", 30),
        ("500.00", "JPY", 500),
        ("1200", "KRW", 1200),
        ("500", "ISK", 50000),
        ("200.50", "HUF", 20050),
        ("30", "TWD", 3000),
        ("5.12", "KWD", 5120),
    ],
)
def test_amounts_are_sent_in_the_currencys_own_unit(stripe, order, amount, currency, units):
    payments.check_amount(Decimal(amount), currency)
    payments.charge(order, Decimal(amount), currency, "pm_card_visa")
    assert stripe.kept() == {order: units}
    assert payments.audit({order: (Decimal(amount), currency)}) == []
    payments.refund(order)
    assert get_provider().refunds(reference(order)).returned == Decimal(amount)


@pytest.mark.parametrize(
    ("amount", "currency", "message"),
    [
        ("0.29", "GBP", "below the minimum of 0.30"),
        ("49", "JPY", "below the minimum of 50"),
        ("500.50", "JPY", "no unit that small"),
        ("500.50", "ISK", "no unit that small"),
        ("5000", "UGX", "two scales"),
    ],
)
def test_an_amount_that_stripe_cannot_take_is_refused_before_it_is_sent(stripe, order, amount, currency, message):
    with pytest.raises(payments.AmountRefused, match=message):
        payments.check_amount(Decimal(amount), currency)
    assert rejection(payments.charge, order, Decimal(amount), currency, "pm_card_visa") == "payment_failed"
    assert not stripe.calls


@pytest.mark.parametrize(("amount", "currency"), [("1", "KRW"), ("1000000.00", "GBP")])
def test_an_amount_that_stripe_itself_refuses_is_a_rejection(stripe, order, amount, currency):
    assert rejection(payments.charge, order, Decimal(amount), currency, "pm_card_visa") == "payment_failed"
    assert "Amount must" in Payment.objects.get().problem


@pytest.mark.parametrize("card", ["pm_card_processing", "pm_card_threeDSecure2Required"])
@pytest.mark.parametrize("paid", [True, False])
@pytest.mark.parametrize("news", ["webhooks", "polling", "none"])
def test_a_pending_payment_ends_the_same_however_the_news_comes(stripe, order, settled, post, card, paid, news):
    assert charge(order, card) == "pending"
    follow_up()
    assert [post(event).status_code for event in stripe.events] == [200, 200]
    assert settled == []
    stripe.finish(reference(order), paid)
    if news == "webhooks":
        assert {post(event).status_code for event in stripe.events[::-1] * 2} == {200}
    elif news == "polling":
        follow_up()
        follow_up()
    assert settled == ([] if news == "none" else [order])
    assert retried(payments.settle, order) == ("paid" if paid else "payment_failed")
    assert stripe.intents[reference(order)]["status"] == ("succeeded" if paid else "canceled")


def test_a_webhook_that_overtakes_the_workers_own_answer_is_not_overwritten(stripe, order, post, settled, monkeypatch):
    confirm = type(get_provider()).confirm

    def slow_confirm(*args):
        answer = confirm(*args)
        assert charge(order) == "pending"  # The attempt that replaced this one.
        stripe.finish(answer.reference)
        post(stripe.events[-1])
        return answer

    monkeypatch.setattr("payments.stripe.Stripe.confirm", slow_confirm)
    assert charge(order, "pm_card_processing") == "paid"
    assert settled == [order]


def test_the_news_is_repeated_when_its_receiver_fails(stripe, order, settled):
    def broken(**kwargs):
        raise RuntimeError("The orders database is down.")

    charge(order, "pm_card_processing")
    stripe.finish(reference(order))
    payments.payment_settled.connect(broken)
    with pytest.raises(RuntimeError):
        follow_up()
    payments.payment_settled.disconnect(broken)
    settled.clear()
    follow_up()
    assert settled == [order]


def test_a_webhook_without_a_fresh_signature_from_stripe_is_refused(stripe, order, post):
    charge(order, "pm_card_processing")
    stripe.calls.clear()
    body = stripe.events[-1]
    wrong = [stripe.signature(body, secret="whsec_other"), stripe.signature(body, age=600), stripe.signature("{}")]
    for signature in ["", "nonsense", "t=1,v1=é", *wrong]:
        assert post(body, signature).status_code == 400
    assert not stripe.calls


def test_a_webhook_is_not_believed(stripe, order, post, settled):
    charge(order, "pm_card_processing")
    assert post(stripe.events[-1].replace("processing", "succeeded")).status_code == 200
    assert (Payment.objects.get().state, settled) == ("processing", [])


@pytest.mark.parametrize("body", ["", "[]", "{}", "null", '{"data": {"object": 1}}'])
def test_a_signed_body_that_is_no_event_is_refused(post, body):
    assert post(body).status_code == 400


@pytest.mark.parametrize("subject", [{"object": "customer", "id": "cus_1"}, {"object": "payment_intent", "id": "pi_1"}])
def test_an_event_about_something_else_is_acknowledged(post, subject):
    assert post(json.dumps({"object": "event", "data": {"object": subject}})).status_code == 200


def test_a_webhook_is_asked_for_again_when_stripe_cannot_be_reached(stripe, order, post):
    charge(order, "pm_card_processing")
    stripe.fail("retrieve", "error_before")
    assert post(stripe.events[-1]).status_code == 503


def test_there_is_no_webhook_without_a_secret(post, settings):
    settings.STRIPE_WEBHOOK_SECRET = ""
    assert post("{}").status_code == 404


def test_no_secret_reaches_a_log_an_error_or_the_admin(stripe, order, settings, caplog, admin_client):
    caplog.set_level(logging.DEBUG)
    charge(order, "pm_card_threeDSecure2Required")
    secret = payments.next_action(order)["client_secret"].rpartition("_")[2]
    seen = [admin_client.get(reverse("admin:payments_payment_change", args=[Payment.objects.get().pk])).text]
    stripe.finish(reference(order))
    for key in (stripe.key, "sk_test_51Revoked"):
        settings.STRIPE_API_KEY = key
        with pytest.raises(payments.ProviderError) as caught:
            get_provider().cancel(reference(order))
        seen += [*traceback.format_exception(caught.value), repr(caught.value)]
    text = "".join([*seen, caplog.text, str(Payment.objects.values())])
    assert "API response body" in text and "Invalid API Key" in text and str(TOTAL) in text
    assert [word for word in (secret, stripe.key, settings.STRIPE_API_KEY) if word in text] == []
