"""What reaches a person: refunds and voids that fail later, the admin, and settings that are wrong."""

from datetime import timedelta

import pytest
from django.urls import reverse
from django.utils import timezone

from payments import public as payments
from payments.alarms import refund_failed
from payments.apps import check_provider
from payments.models import Payment, SandboxCharge
from payments.provider import get_provider
from shipping import public as shipping
from shipping.alarms import void_refused
from shipping.apps import check_carrier
from shipping.models import SandboxLabel, Shipment
from tests.shop.providers.helpers import ADDRESS, charge, databases, follow_up, reference

pytestmark = databases


def refund_and_follow(order, card="pm_card_visa"):
    charge(order, card)
    payments.refund(order)
    follow_up()


@pytest.mark.parametrize("news", ["webhook", "polling"])
def test_a_refund_that_fails_later_waits_for_an_operator(stripe, order, harness, client, news):
    refund_and_follow(order)
    assert payments.audit({}) == []
    stripe.fail_refunds(reference(order))
    for _ in range(2):
        if news == "webhook":
            headers = {"Stripe-Signature": stripe.signature(stripe.events[-1])}
            client.post(reverse("stripe-webhook"), stripe.events[-1], "application/json", headers=headers)
        else:
            follow_up()
    harness.run()
    alarm = refund_failed.get(order)
    assert alarm.state == "FAILED"
    assert "The refund of 12.50 GBP failed" in alarm.last_error
    assert alarm.results["note_debt"]["why"] == "expired_or_canceled_card"
    assert payments.audit({}) != []
    assert payments.state(order) == "refund_failed"

    alarm.resume()
    harness.run()
    assert refund_failed.get(order).state == "FAILED"

    get_provider().refund(reference(order), "from the dashboard")
    refund_failed.get(order).resume()
    harness.run()
    assert refund_failed.get(order).state == "COMPLETED"
    assert (payments.audit({}), stripe.kept()) == ([], {})


def test_a_customer_who_was_repaid_another_way_satisfies_the_audit(order, harness):
    refund_and_follow(order, "pm_card_refundFail")
    harness.run()
    assert payments.audit({}) != []
    refund_failed.get(order).resolve("repay_customer", happened=True, note="Bank transfer")
    harness.run()
    assert (refund_failed.get(order).state, payments.audit({})) == ("COMPLETED", [])


def test_a_refund_is_followed_for_as_long_as_it_can_fail(stripe, order):
    refund_and_follow(order)
    for days, followed in [(30, True), (36, False)]:
        Payment.objects.update(undone_at=timezone.now() - timedelta(days=days))
        follow_up()
        assert bool(Payment.objects.get(state="refunded").check_at) == followed


@pytest.mark.parametrize("how", ["at once", "later", "never decided"])
def test_a_void_that_is_refused_waits_for_an_operator(easypost, order, harness, how):
    easypost.fail("buy", "drop_after")
    with pytest.raises(shipping.CarrierError):
        shipping.schedule(order, ADDRESS)
    [(_, number)] = easypost.live()
    if how == "at once":
        easypost.refusals["refund"] = "SHIPMENT.REFUND.UNAVAILABLE"
    shipping.cancel(order)
    if how == "later":
        follow_up()
        easypost.decide(Shipment.objects.get().reference, "rejected")
    elif how == "never decided":
        Shipment.objects.update(undone_at=timezone.now() - timedelta(days=61))
    follow_up()
    harness.run()
    alarm = void_refused.get(order)
    assert (alarm.state, alarm.results["note_label"]["tracking_number"]) == ("FAILED", number)
    assert shipping.audit([]) != []

    alarm.resolve("recover_postage", happened=True, note="Written off")
    harness.run()
    assert (void_refused.get(order).state, shipping.audit([])) == ("COMPLETED", [])


def test_a_refused_void_is_asked_for_again_and_can_still_succeed(easypost, order, harness):
    shipping.schedule(order, ADDRESS)
    shipping.cancel(order)
    easypost.decide(Shipment.objects.get().reference, "rejected")
    follow_up()
    harness.run()
    easypost.decide(Shipment.objects.get().reference, "refunded")
    void_refused.get(order).resume()
    harness.run()
    assert (void_refused.get(order).state, Shipment.objects.get().state) == ("COMPLETED", "voided")


@pytest.mark.parametrize("model", [Payment, SandboxCharge, Shipment, SandboxLabel])
def test_the_admin_finds_an_orders_books_and_changes_nothing(admin_client, order, model):
    charge(order)
    shipping.schedule(order, ADDRESS)
    name, row = f"admin:{model._meta.app_label}_{model._meta.model_name}", model.objects.get()
    assert row.reference in admin_client.get(reverse(f"{name}_change", args=[row.pk])).text
    for query, found in [(order, [row]), ("other", [])]:
        assert list(admin_client.get(reverse(f"{name}_changelist"), {"q": query}).context["cl"].result_list) == found
    for page, args in [("add", []), ("change", [row.pk]), ("delete", [row.pk])]:
        assert admin_client.post(reverse(f"{name}_{page}", args=args)).status_code == 403


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("PAYMENT_PROVIDER", "", "payments.E001"),
        ("STRIPE_API_KEY", " ", "payments.E002"),
        ("STRIPE_WEBHOOK_SECRET", "", "payments.E002"),
        ("CARRIER", "pigeon", "shipping.E001"),
        ("EASYPOST_API_KEY", "", "shipping.E002"),
        ("SHIP_FROM", {"name": "Dispatch"}, "shipping.E003"),
    ],
)
def test_a_deployment_that_is_missing_a_setting_is_told_which(stripe, easypost, settings, name, value, error):
    assert check_provider() + check_carrier() == []
    setattr(settings, name, value)
    (found,) = check_provider() + check_carrier()
    assert (found.id, found.msg.split()[0]) == (error, name)


@pytest.mark.parametrize(("alarm", "first_step"), [(refund_failed, "note_debt"), (void_refused, "note_label")])
def test_an_alarm_reaches_a_person_though_it_is_cancelled_or_its_first_step_fails(harness, order, alarm, first_step):
    instance = alarm.start({"order": order}, key=order)
    assert not instance.cancel()
    harness.fail(first_step, times=float("inf"))
    harness.finish()
    assert instance.state == "FAILED"
