"""The whole shop on Stripe and EasyPost."""

import json
from decimal import Decimal

import pytest
from django.urls import reverse

from payments import public as payments
from sagas.models import SagaInstance
from testbed.shop import LiveShop, eventually, order_body
from tests.shop.providers.helpers import WAREHOUSE, databases, reference
from tests.shop.providers.standins.easypost import EasyPost
from tests.shop.providers.standins.server import QUICK_FAULTS
from tests.shop.providers.standins.stripe import Stripe


@databases
@pytest.mark.parametrize("ending", ["webhook", "no webhook", "fails", "abandons"])
def test_an_order_waits_for_3d_secure(api, style, harness, stripe, easypost, client, ending):
    order = api.place(order_body({"A": 2}, "pm_card_threeDSecure2Required"))
    harness.run()
    intent = stripe.intents[reference(order["id"])]
    waiting = api.get(order)
    assert (waiting["status"], waiting["next_action"]["client_secret"]) == ("processing", intent["client_secret"])

    if ending != "abandons":
        stripe.finish(intent["id"], paid=ending != "fails")
    if ending in ("webhook", "fails"):
        headers = {"Stripe-Signature": stripe.signature(stripe.events[-1])}
        client.post(reverse("stripe-webhook"), stripe.events[-1], "application/json", headers=headers)
        harness.run()
    else:
        harness.advance(payments.WAIT + 1)

    ended = api.get(order)
    if reason := {"fails": "payment_failed", "abandons": "timed_out"}.get(ending):
        assert (ended["status"], ended["reason"], intent["status"]) == ("cancelled", reason, "canceled")
        assert easypost.live() == []
    else:
        assert (ended["status"], stripe.kept()) == ("confirmed", {order["id"]: 500})
        assert easypost.live() == [(order["id"], ended["tracking_number"])]
    assert ended["next_action"] is None
    stored = str(
        [(saga, [*SagaInstance.objects.get(pk=saga["id"]).history.values()]) for saga in SagaInstance.objects.values()]
    )
    assert order["id"] in stored and intent["client_secret"] not in stored


@databases
def test_a_decline_after_an_attempt_in_doubt_cancels_the_order(api, style, harness, stripe):
    stripe.fail("confirm", "error_after")
    order = api.place(order_body({"A": 2}, "pm_card_chargeDeclined"))
    harness.run()
    harness.advance(60)
    assert (api.get(order)["status"], api.get(order)["reason"]) == ("cancelled", "payment_failed")


@databases
def test_a_total_below_the_minimum_is_refused_at_once(api, stripe):
    api.stock({"A": 10}, price="0.10")
    answer = api.send("POST", "/api/orders", order_body({"A": 2}), "key")
    assert (answer.status_code, "below the minimum" in answer.text) == (422, True)


@pytest.mark.servers
@pytest.mark.parametrize(("style", "webhooks"), [("orchestrated", False), ("choreographed", True)])
def test_money_and_labels_are_exact_when_one_call_in_six_fails(tmp_path, style, webhooks):
    faults = {"failure_rate": 1 / 6, "lateness": 0.2, "kinds": QUICK_FAULTS}
    with Stripe(processing_every=3, **faults) as stripe, EasyPost(**faults) as easypost:
        shop = LiveShop(
            tmp_path,
            "--servers",
            CHECKOUT=style,
            PAYMENT_PROVIDER="stripe",
            STRIPE_API_BASE=stripe.url,
            STRIPE_API_KEY=stripe.key,
            STRIPE_WEBHOOK_SECRET=stripe.webhook_secret,
            CARRIER="easypost",
            EASYPOST_API_BASE=f"{easypost.url}/v2",
            EASYPOST_API_KEY=easypost.key,
            SHIP_FROM=json.dumps(WAREHOUSE),
        )
        stripe.webhook_url = f"{shop.url}/webhooks/stripe" if webhooks else None
        cases = [
            ("pm_card_visa", "N1 9GU", None),
            ("pm_card_lostReply", "N1 9GU", None),
            ("pm_card_chargeDeclined", "N1 9GU", "payment_failed"),
            ("pm_card_visa", "00000", "shipping_failed"),
        ] * 5
        with shop:
            shop.stock({"A": 1000}, price="1.37")
            placed = [
                shop.place(order_body({"A": n}, card, postal_code=code)) for n, (card, code, _) in enumerate(cases, 1)
            ]
            orders = [shop.ended(order) for order in placed]
            assert [order["reason"] for order in orders] == [reason for *_, reason in cases]
            confirmed = [order for order in orders if order["status"] == "confirmed"]
            assert stripe.kept() == {order["id"]: Decimal(order["total"]) * 100 for order in confirmed}
            assert easypost.live() == sorted((order["id"], order["tracking_number"]) for order in confirmed)
            shop.assert_books_agree()
            assert stripe.counts["processing"] and stripe.faults and easypost.faults
            if webhooks:
                eventually(lambda: stripe.counts["webhooks accepted"])
