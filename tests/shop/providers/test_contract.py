"""What every provider and carrier must do. Each test runs on the sandbox and on the real adapter."""

import uuid
from decimal import Decimal

import pytest

from payments import public as payments
from payments.provider import Status, get_provider
from shipping import carrier
from shipping import public as shipping
from tests.shop.providers.helpers import ADDRESS, NOWHERE, TOTAL, charge, databases, reference, rejection

pytestmark = databases


def kept(order):
    return sum(record.kept for record in get_provider().records() if record.order_id == order)


def live(order):
    labels = carrier.get_carrier().records()
    return [label.tracking_number for label in labels if label.order_id == order and label.status == "bought"]


def key():
    return str(uuid.uuid4())


@pytest.mark.usefixtures("any_provider")
class TestProvider:
    def test_a_repeated_charge_takes_the_money_once(self, order):
        assert [charge(order), charge(order), payments.settle(order)] == ["paid"] * 3
        assert kept(order) == TOTAL

    def test_a_repeated_refund_returns_only_that_orders_money(self, order):
        other = key()
        charge(order)
        charge(other)
        payments.refund(order)
        payments.refund(order)
        assert (kept(order), kept(other)) == (0, TOTAL)
        assert get_provider().refunds(reference(order)).returned == TOTAL
        assert [payments.state(each) for each in (order, other, "unknown")] == ["refunded", "paid", ""]
        assert rejection(charge, order) == "cancelled"

    def test_a_refund_that_comes_first_bars_the_charge(self, order):
        payments.refund(order)
        assert rejection(charge, order) == "cancelled"
        assert kept(order) == 0
        assert payments.state(order) == "cancelled"

    @pytest.mark.parametrize("card", ["pm_card_chargeDeclined", "pm_noSuchCard"])
    def test_a_decline_is_a_rejection_that_no_late_confirmation_overturns(self, order, card):
        assert rejection(charge, order, card) == "payment_failed"
        assert rejection(charge, order) == "payment_failed"
        with pytest.raises(payments.ProviderError):
            get_provider().confirm(reference(order), "pm_card_visa", key())
        payments.refund(order)
        assert kept(order) == 0

    def test_a_zero_total_is_never_sent(self, order):
        payments.check_amount(Decimal(0), "GBP")
        assert payments.charge(order, Decimal(0), "GBP", "pm_card_chargeDeclined") == "free"
        assert payments.settle(order) == "free"
        payments.refund(order)
        assert order not in {record.order_id for record in get_provider().records()}

    def test_a_payment_that_the_customer_abandons_times_out_and_is_cancelled(self, order):
        assert charge(order, "pm_card_threeDSecure2Required") == "pending"
        assert payments.next_action(order)["client_secret"].startswith(f"{reference(order)}_secret")
        assert rejection(payments.settle, order) == "timed_out"
        payments.refund(order)
        assert get_provider().retrieve(reference(order)).status == Status.CANCELLED
        assert payments.next_action(order) is None

    def test_an_intent_is_paid_once_and_refunded_once_whatever_the_key(self, order):
        provider = get_provider()
        intent = provider.create(order, TOTAL, "GBP", key())
        assert (intent.status, kept(order)) == (Status.UNCONFIRMED, 0)
        assert provider.confirm(intent.reference, "pm_card_visa", key()).status == Status.PAID
        with pytest.raises(payments.ProviderError):
            provider.confirm(intent.reference, "pm_card_visa", key())
        with pytest.raises(payments.ProviderError):
            provider.cancel(intent.reference)
        provider.refund(intent.reference, key())
        with pytest.raises(payments.ProviderError):
            provider.refund(intent.reference, key())
        assert provider.refunds(intent.reference).returned == TOTAL

    def test_an_order_keeps_its_first_amount(self, order):
        charge(order)
        with pytest.raises(ValueError, match=r"first charged 12\.50 GBP"):
            payments.charge(order, TOTAL + 1, "GBP", "pm_card_visa")


@pytest.mark.usefixtures("any_carrier")
class TestCarrier:
    def test_a_repeated_schedule_buys_one_label(self, order):
        number = shipping.schedule(order, ADDRESS)
        assert shipping.schedule(order, ADDRESS) == number
        assert live(order) == [number]
        assert shipping.tracking_numbers([order, "another"]) == {order: number}
        assert (shipping.state(order), shipping.state("another")) == ("bought", "")

    def test_a_repeated_cancel_voids_only_that_orders_label(self, order):
        other = key()
        shipping.schedule(order, ADDRESS)
        number = shipping.schedule(other, ADDRESS)
        shipping.cancel(order)
        shipping.cancel(order)
        assert (live(order), live(other)) == ([], [number])
        assert shipping.tracking_numbers([order]) == {}
        assert rejection(shipping.schedule, order, ADDRESS) == "cancelled"

    def test_a_cancel_that_comes_first_bars_the_purchase(self, order):
        shipping.cancel(order)
        assert rejection(shipping.schedule, order, ADDRESS) == "cancelled"
        assert live(order) == []

    def test_an_undeliverable_address_is_a_rejection(self, order):
        assert [rejection(shipping.schedule, order, NOWHERE) for _ in range(2)] == ["shipping_failed"] * 2
        shipping.cancel(order)
        assert live(order) == []

    def test_a_draft_is_bought_once(self, order):
        api = carrier.get_carrier()
        draft = api.create(order, ADDRESS)
        assert live(order) == []
        label = api.buy(draft)
        with pytest.raises(carrier.Refused):
            api.buy(draft)
        assert api.retrieve(draft.reference) == label
