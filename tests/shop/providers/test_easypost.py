import logging
import random
import traceback
from datetime import timedelta

import pytest
from django.utils import timezone

from shipping import public as shipping
from shipping.easypost import EasyPost
from shipping.models import Shipment
from tests.shop.providers.helpers import ADDRESS, databases, follow_up, rejection, retried
from tests.shop.providers.standins.server import QUICK_FAULTS

pytestmark = databases


def bought(easypost):
    return [shipment for shipment in easypost.shipments.values() if shipment["postage_label"]]


def test_the_cheapest_label_is_bought_for_the_orders_address(easypost, order):
    shipping.schedule(order, ADDRESS)
    (shipment,) = bought(easypost)
    assert shipment["selected_rate"]["rate"] == "7.33"
    assert (shipment["to_address"]["street1"], shipment["from_address"]["zip"]) == (ADDRESS["line1"], "94104")
    assert Shipment.objects.get().label_url == shipment["postage_label"]["label_url"]


@pytest.mark.parametrize("fault", QUICK_FAULTS)
@pytest.mark.parametrize("route", ["create", "buy", "refund"])
def test_one_label_is_bought_and_voided(easypost, order, route, fault):
    easypost.fail(route, fault)
    number = retried(shipping.schedule, order, ADDRESS)
    assert easypost.live() == [(order, number)]
    retried(shipping.cancel, order)
    if fault == "late_request":
        easypost.release()
    assert easypost.faults == {fault: 1}
    assert [shipment["refund_status"] for shipment in bought(easypost)] == ["submitted"]


@pytest.mark.parametrize("fault", QUICK_FAULTS)
@pytest.mark.parametrize("route", ["create", "buy"])
def test_an_undo_after_a_purchase_in_doubt_leaves_no_live_label(easypost, order, route, fault):
    easypost.fail(route, fault)
    with pytest.raises(shipping.CarrierError):
        shipping.schedule(order, ADDRESS)
    shipping.cancel(order)
    if fault == "late_request":
        follow_up()
        easypost.release()
        assert len(easypost.live()) == (route == "buy")
        follow_up()
    assert easypost.live() == []
    assert shipping.audit([]) == []


def test_a_purchase_that_a_cancel_overtakes_is_voided_and_not_reported_as_done(easypost, order, monkeypatch):
    buy = EasyPost.buy
    monkeypatch.setattr(EasyPost, "buy", lambda *args: shipping.cancel(order) or buy(*args))
    with pytest.raises(shipping.CarrierError, match="cancelled while"):
        shipping.schedule(order, ADDRESS)
    follow_up()
    assert (len(bought(easypost)), easypost.live()) == (1, [])


def test_a_purchase_refused_because_an_earlier_one_landed_is_a_success(easypost, order, monkeypatch):
    easypost.fail("buy", "late_request")
    buy = easypost.buy
    monkeypatch.setattr(easypost, "buy", lambda *args: (easypost.held and easypost.release()) or buy(*args))
    number = retried(shipping.schedule, order, ADDRESS)
    assert (easypost.live(), easypost.calls["buy"]) == ([(order, number)], 2)


@pytest.mark.parametrize("seed", range(10))
def test_labels_are_right_when_one_call_in_three_fails(easypost, seed):
    easypost.failure_rate, easypost.kinds, easypost.random = 1 / 3, QUICK_FAULTS, random.Random(seed)
    wanted = [(order, retried(shipping.schedule, order, ADDRESS)) for order in map(str, range(8))]
    for order, _ in wanted[4:]:
        retried(shipping.cancel, order)
    if easypost.held:
        easypost.release()
    assert (easypost.live(), len(bought(easypost))) == (wanted[:4], 8)


def test_a_destination_with_no_rate_is_a_rejection(easypost, order):
    assert rejection(shipping.schedule, order, {**ADDRESS, "country": "AQ"}) == "shipping_failed"
    assert Shipment.objects.get().problem == "No carrier offers a rate. The destination is not served."


def test_a_carrier_that_times_out_is_retried_and_one_that_refuses_is_a_rejection(easypost, order):
    easypost.refusals["buy"] = "SHIPMENT.POSTAGE.TIMED_OUT"
    with pytest.raises(shipping.CarrierError):
        shipping.schedule(order, ADDRESS)
    easypost.refusals["buy"] = "SHIPMENT.POSTAGE.FAILURE"
    assert rejection(shipping.schedule, order, ADDRESS) == "shipping_failed"


@pytest.mark.parametrize("verdict", ["refunded", "not_applicable"])
def test_a_void_is_followed_until_its_verdict(easypost, order, verdict):
    shipping.schedule(order, ADDRESS)
    shipping.cancel(order)
    follow_up()
    shipment = Shipment.objects.get(state="voiding", check_at__gt=timezone.now())
    easypost.decide(shipment.reference, verdict)
    follow_up()
    assert Shipment.objects.values_list("state", "check_at").get() == ("voided", None)


def test_a_draft_that_was_never_bought_is_forgotten_after_a_day(easypost, order):
    easypost.fail("buy", "drop_before")
    with pytest.raises(shipping.CarrierError):
        shipping.schedule(order, ADDRESS)
    shipping.cancel(order)
    Shipment.objects.update(undone_at=timezone.now() - timedelta(hours=25))
    follow_up()
    assert Shipment.objects.values_list("state", "check_at").get() == ("cancelled", None)


def test_the_client_gives_up_on_a_silent_easypost_without_repeating_the_request(easypost, order, settings):
    shipping.schedule(order, ADDRESS)
    settings.SHIPPING_STEP_TIMEOUT = 2
    easypost.fail("retrieve", "late_reply")
    with pytest.raises(shipping.CarrierError, match="no answer"):
        shipping.cancel(order)
    assert easypost.calls["retrieve"] <= 1


def test_a_wrong_key_is_retried_and_reaches_no_log_or_error(easypost, order, settings, caplog):
    caplog.set_level(logging.DEBUG)
    settings.EASYPOST_API_KEY = "EZTKrevoked"
    with pytest.raises(shipping.CarrierError, match="401") as caught:
        shipping.schedule(order, ADDRESS)
    assert settings.EASYPOST_API_KEY not in "".join([*traceback.format_exception(caught.value), caplog.text])
