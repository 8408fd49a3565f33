"""Both styles of checkout, through the API, on the real engine with a clock of its own."""

import gc
from contextlib import ExitStack
from decimal import Decimal
from importlib import import_module
from smtplib import SMTPRecipientsRefused
from unittest import mock

import pytest
from django.db import connections
from django.test.utils import CaptureQueriesContext

from orders import choreography
from orders.audit import audit
from orders.models import Order
from payments import public as payments
from payments.following import look
from payments.models import Payment, SandboxCharge
from payments.sandbox import Sandbox
from sagaproject.environment import SERVICES
from sagas.models import SagaInstance
from sagas.testing import Harness
from shipping.carrier import CarrierError
from shipping.models import SandboxLabel, Shipment
from shipping.sandbox import Sandbox as Carrier
from testbed.shop import order_body

pytestmark = [pytest.mark.django_db(databases="__all__"), pytest.mark.usefixtures("style")]
FULL = {"A": 10, "B": 10}


@pytest.fixture
def buy(api, harness):
    def buy(*arguments, **address):
        order = api.place(order_body(*arguments, **address))
        harness.run()
        harness.advance(5)  # past a first retry
        return api.get(order)

    yield buy
    assert audit().problems == []


def kept(order):
    charges = SandboxCharge.objects.filter(order_id=order["id"], status="paid")
    return sum(charge.amount - charge.refunded for charge in charges)


def wait(harness, seconds):
    for _ in range(int(seconds / 10)):
        harness.advance(10)


def ending(order):
    return order["status"], order["reason"], order["saga"]["state"]


def cancelled(reason):
    return "cancelled", reason, "COMPENSATED"


CONFIRMED = "confirmed", None, "COMPLETED"


def test_a_good_order_takes_stock_money_and_a_label_and_mails_a_receipt(api, buy, mailoutbox):
    order = buy({"A": 3, "B": 1})
    assert ending(order) == CONFIRMED
    assert (api.available(), kept(order)) == ({"A": 7, "B": 9}, 10)
    assert order["tracking_number"] == Shipment.objects.get(state="bought").tracking_number
    [mail] = mailoutbox
    assert mail.to == ["staff@example.com"] and "confirmed" in mail.subject
    assert all(part in mail.body for part in ("10.00 GBP", order["tracking_number"], order["tracking_url"]))
    assert not SagaInstance.objects.exclude(state__in=["COMPLETED", "COMPENSATED"]).exists()


@pytest.mark.parametrize(
    ("items", "card", "postal_code", "reason"),
    [
        ({"A": 1, "B": 11}, "pm_card_visa", "N1 9GU", "out_of_stock"),
        ({"A": 1}, "pm_card_chargeDeclined", "N1 9GU", "payment_failed"),
        ({"A": 1}, "pm_card_visa", " 00000 ", "shipping_failed"),
        ({"A": 1}, "pm_card_lostReply", "00000", "shipping_failed"),
    ],
)
def test_a_failed_order_is_undone_everywhere(api, buy, mailoutbox, items, card, postal_code, reason):
    order = buy(items, card, postal_code=postal_code)
    assert ending(order) == cancelled(reason)
    assert (api.available(), kept(order), order["tracking_number"]) == (FULL, 0, None)
    [mail] = mailoutbox
    assert ("refunded" if reason == "shipping_failed" else "not charged") in mail.body
    assert not SagaInstance.objects.exclude(state__in=["COMPLETED", "COMPENSATED"]).exists()


def test_a_provider_that_charges_and_then_fails_is_paid_once(buy):
    order = buy({"A": 2}, "pm_card_lostReply")
    assert (ending(order), kept(order), SandboxCharge.objects.count()) == (CONFIRMED, 5, 1)


def test_only_the_failed_one_of_a_customers_two_orders_is_refunded(api, buy):
    bad = api.place(order_body({"A": 2}, postal_code="00000"))
    good = buy({"A": 2})
    assert (kept(good), kept(bad), SandboxCharge.objects.filter(status="paid").count()) == (5, 0, 2)


def test_an_order_keeps_its_price_when_the_catalogue_changes(api, harness):
    order = api.place(order_body({"A": 2}))
    api.stock({"A": 10}, price="99.00")
    harness.run()
    assert (api.get(order)["total"], kept(order)) == ("5.00", 5)


def test_two_lines_of_one_product_add_up(api, buy):
    assert buy([("A", 6), ("A", 5)])["reason"] == "out_of_stock"
    assert buy([("A", 6), ("B", 1), ("A", 4)])["total"] == "27.50"
    assert api.available() == {"A": 0, "B": 9}


def test_a_quantity_of_80995_is_accepted(api, buy):
    api.stock({"A": 80_995}, price="2.08")
    order = buy({"A": 80_995})
    assert (ending(order), kept(order)) == (CONFIRMED, Decimal("168469.60"))


@pytest.mark.parametrize("postal_code", ["N1 9GU", "00000"])
def test_a_basket_of_1114_lines_costs_as_many_queries_as_one_line(api, postal_code):
    skus = [f"P{number}" for number in range(1114)]
    api.stock(dict.fromkeys(skus, 5))

    def queries(basket):
        with Harness() as harness, ExitStack() as stack:
            captured = [stack.enter_context(CaptureQueriesContext(connection)) for connection in connections.all()]
            order = api.place(order_body(dict.fromkeys(basket, 1), postal_code=postal_code))
            gc.collect()  # or the harness spends a query on refreshing the request's instance, if that is still about
            harness.run()
            assert ending(api.get(order)) == (cancelled("shipping_failed") if postal_code == "00000" else CONFIRMED)
        return [len(each) for each in captured]

    queries(skus[:1])  # the first order pays for what is made once
    assert queries(skus) == queries(skus[:1])


def test_skus_that_differ_in_case_or_spaces_are_different_products(api, buy):
    skus = ["85123A", "85123a", "85123A ", "BANK CHARGES", 'é"\\%']
    api.stock(dict.fromkeys(skus, 10))
    buy({sku: number + 1 for number, sku in enumerate(skus)})
    assert [api.available()[sku] for sku in skus] == [9, 8, 7, 6, 5]


def test_an_order_whose_total_is_zero_is_confirmed_with_no_charge(api, buy):
    api.stock({"A": 10}, price="0.00")
    order = buy({"A": 1}, "pm_card_chargeDeclined")
    assert (ending(order), order["total"], SandboxCharge.objects.count()) == (CONFIRMED, "0.00", 0)


def test_a_pending_payment_waits_and_is_woken_by_the_news(api, buy, harness):
    order = buy({"A": 1}, "pm_card_threeDSecure2Required")
    assert ending(order) == ("processing", None, "INVENTORY_RESERVED")
    assert order["next_action"]["type"] == "authenticate"
    SandboxCharge.objects.update(status="paid")
    look(Payment.objects.get())
    harness.run()
    assert (ending(api.get(order)), api.get(order)["next_action"]) == (CONFIRMED, None)


@pytest.mark.parametrize(
    ("status", "expected"),
    [("paid", CONFIRMED), ("declined", cancelled("payment_failed")), ("needs_customer", cancelled("timed_out"))],
)
def test_with_no_news_the_provider_is_asked_before_giving_up(api, buy, harness, status, expected):
    order = buy({"A": 1}, "pm_card_threeDSecure2Required")
    SandboxCharge.objects.update(status=status)
    harness.advance(payments.WAIT)
    assert ending(api.get(order)) == expected


def test_stock_set_while_an_order_is_in_flight_gains_what_the_order_gives_back(api, buy, harness):
    order = buy({"A": 4}, "pm_card_threeDSecure2Required")
    api.stock({"A": 1})
    assert api.cancel(order) == api.cancel(order) == 202
    harness.run()
    assert (ending(api.get(order)), api.available()["A"]) == (cancelled("cancelled"), 5)
    assert SandboxCharge.objects.get().status == "cancelled"


def test_an_order_cancelled_before_it_starts_holds_nothing(api, harness):
    order = api.place(order_body({"A": 1}))
    assert api.cancel(order) == 202
    harness.run()
    assert (ending(api.get(order)), api.available(), kept(order)) == (cancelled("cancelled"), FULL, 0)
    assert api.cancel(order) == 202


def test_a_confirmed_order_cannot_be_cancelled(api, buy):
    order = buy({"A": 1})
    assert (api.cancel(order), api.get(order)["status"]) == (409, "confirmed")


def test_an_order_is_not_cancelled_until_its_refund_has_gone_through(api, buy, harness):
    with mock.patch.object(Sandbox, "refund", side_effect=payments.ProviderError("down")):
        order = buy({"A": 1}, postal_code="00000")
    assert (ending(order), kept(order)) == (("processing", None, "COMPENSATING"), Decimal("2.50"))
    harness.advance(60)
    assert (ending(api.get(order)), kept(order)) == (cancelled("shipping_failed"), 0)


@pytest.mark.parametrize(
    ("card", "service", "calls", "reason"),
    [
        ("pm_card_visa", Sandbox, ["create"], "payment_failed"),
        ("pm_card_lostReply", Sandbox, ["retrieve"], "payment_failed"),
        ("pm_card_visa", Carrier, ["create"], "shipping_failed"),
        ("pm_card_visa", Carrier, ["buy", "retrieve"], "shipping_failed"),
    ],
    ids=["before the charge", "after the charge", "before the label", "after the label"],
)
def test_an_outage_that_outlasts_the_retries_undoes_the_order(api, buy, harness, card, service, calls, reason):
    def reply_lost(call):
        def act(*arguments):
            call(*arguments)
            raise (payments.ProviderError if service is Sandbox else CarrierError)("down")

        return act

    with ExitStack() as outage:
        for name in calls:
            outage.enter_context(mock.patch.object(service, name, reply_lost(getattr(service, name))))
        order = buy({"A": 1}, card)
        wait(harness, 240)
    wait(harness, 240)  # well short of the deadline
    assert (ending(api.get(order)), api.available(), kept(order)) == (cancelled(reason), FULL, 0)
    assert not SandboxLabel.objects.filter(status="bought").exists()
    assert not SagaInstance.objects.filter(state="FAILED").exists()


def test_an_outage_while_a_pending_payment_is_settled_undoes_the_order(api, buy, harness):
    order = buy({"A": 1}, "pm_card_threeDSecure2Required")
    with mock.patch.object(payments, "settle", side_effect=payments.ProviderError("down")):
        wait(harness, payments.WAIT + 240)
    assert (ending(api.get(order)), api.available()) == (cancelled("payment_failed"), FULL)


def test_what_an_order_cannot_end_without_is_retried_for_about_a_day():
    undos = [import_module(f"{service}.sagas").UNDO_RETRY for service in SERVICES]
    for retry in (choreography.PERSIST, *undos):
        assert round(sum(retry.wait(failures, 0.5) for failures in range(1, retry.attempts)) / 3600) == 24


@pytest.mark.parametrize(
    ("code", "reply", "attempts"),
    [(550, b"5.1.1 No such user", 2), (450, b"4.2.0 Later", 3), (554, b"5.7.1 No relaying", 3), (530, b"Log in", 3)],
)
def test_a_mail_is_dropped_only_if_its_address_is_refused_for_good(buy, harness, code, reply, attempts):
    answers = [ConnectionRefusedError, SMTPRecipientsRefused({"staff@example.com": (code, reply)}), 1]
    with mock.patch("django.core.mail.EmailMessage.send", side_effect=answers) as send:
        buy({"A": 1})
        wait(harness, 30)
    assert (send.call_count, SagaInstance.objects.get(type="orders.mail_customer").state) == (attempts, "COMPLETED")


def test_links_are_to_the_public_address_or_else_to_the_host_that_was_asked(api, buy, mailoutbox, settings):
    settings.SITE_URL = "https://shop.example"
    order, path = buy({"A": 1}), Order.objects.get().get_absolute_url()
    assert order["tracking_url"] == f"https://shop.example{path}" and order["tracking_url"] in mailoutbox[0].body
    settings.SITE_URL = ""
    assert api.get(order)["tracking_url"] == f"http://testserver{path}"


def test_a_mail_outage_holds_up_no_order(buy, harness, mailoutbox):
    with mock.patch("django.core.mail.EmailMessage.send", side_effect=ConnectionRefusedError):
        assert ending(buy({"A": 1})) == CONFIRMED
    harness.advance(60)
    assert len(mailoutbox) == 1


def test_an_order_finishes_in_the_style_that_it_began_in(api, buy, harness, settings, style):
    first = buy({"A": 1}, "pm_card_threeDSecure2Required")
    settings.CHECKOUT = "choreographed" if style == "orchestrated" else "orchestrated"
    second = buy({"A": 1})
    assert api.cancel(first) == 202
    harness.run()
    assert (ending(api.get(first)), ending(second)) == (cancelled("cancelled"), CONFIRMED)
    flow = first if style == "choreographed" else second
    assert flow["saga"]["id"] == f"order-{flow['id']}"
    assert {"name": "inventory.reserve", "state": "succeeded"} in flow["saga"]["steps"]


def test_an_order_outlives_its_pruned_saga(api, buy):
    order = buy({"A": 1})
    Order.objects.update(saga=None)
    assert (ending(api.get(order)), api.cancel(order)) == (CONFIRMED, 409)
