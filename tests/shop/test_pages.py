"""The customer's pages and the shop's admin."""

import re
from unittest import mock

import pytest
from django.urls import reverse
from playwright.sync_api import expect

from inventory.models import Product
from orders import demo
from orders.audit import audit
from orders.models import Order
from payments.sandbox import Sandbox
from testbed.shop import LiveShop, order_body, products

uses_databases = pytest.mark.django_db(databases="__all__")
MARKUP = "<img src=x onerror=alert(1)>"


def moments(client, order):
    return re.findall(r'<li class="(\w+)">(.*?)</li>', client.get(order["tracking_url"]).text)


@pytest.mark.servers
def test_a_customer_watches_an_order_unwind_on_a_phone(tmp_path, page):
    expect.set_options(timeout=60_000)
    page.set_viewport_size({"width": 360, "height": 740})
    with LiveShop(tmp_path) as shop:
        page.goto(shop.url)
        page.get_by_role("button", name="Shipping fails").click()
        expect(page.get_by_text("Your payment was refunded")).to_be_visible()

        # This card waits for the customer, so the order stands still until the test moves it.
        order = shop.place(order_body({"MUG": 1}, "pm_card_threeDSecure2Required"))
        page.goto(order["tracking_url"])
        expect(page.get_by_text("Waiting for you to approve the payment")).to_be_visible()
        page.evaluate("window.neverReloaded = true")
        shop.call("POST", f"/api/orders/{order['id']}/cancel", expect=202)
        expect(page.get_by_role("heading", name="Your order was cancelled")).to_be_visible()
        expect(page.locator("li.undone")).to_have_text(["You were not charged", "The items are back on the shelf"])
        assert page.evaluate("window.neverReloaded && document.documentElement.scrollWidth <= innerWidth")


@uses_databases
def test_the_tracking_page_says_only_what_has_happened_and_shows_no_errors(api, client, harness, style):
    order = api.place(order_body({"A": 1}, postal_code="00000"))
    assert moments(client, order)[:2] == [("done", "We received your order"), ("active", "Setting your items aside")]
    with mock.patch.object(Sandbox, "refund", side_effect=RuntimeError("internal detail")):
        harness.run()
    assert ("active", "Refunding your payment") in moments(client, order)
    assert "internal detail" not in client.get(order["tracking_url"]).text + str(api.get(order))
    harness.advance(60)
    assert moments(client, order)[-3:] == [
        ("failed", "We could not arrange delivery to your address"),
        ("undone", "Your payment was refunded"),
        ("undone", "The items are back on the shelf"),
    ]


@uses_databases
def test_an_operators_words_stay_off_the_customers_page(api, client, harness):
    order = api.place(order_body({"A": 1}))
    Order.objects.get().saga.cancel("looks like fraud")
    harness.run()
    assert api.get(order)["reason"] == "cancelled"
    assert "fraud" not in client.get(order["tracking_url"]).text


@uses_databases
def test_the_tracking_page_has_the_tracking_number_and_an_address_of_its_own(api, client, harness):
    order = api.place(order_body({"A": 1}))
    harness.run()
    assert api.get(order)["tracking_number"] in client.get(order["tracking_url"]).text
    assert client.get(f"/track/{order['id']}").status_code == 404


@uses_databases
def test_markup_stays_text(api, admin_client):
    api.send("PUT", "/api/products", products({MARKUP: 1}))
    order = api.place(order_body({MARKUP: 1}, city=MARKUP))
    for url in (order["tracking_url"], f"/admin/orders/order/{order['id']}/change/", "/admin/inventory/product/"):
        text = admin_client.get(url).text
        assert "&lt;img" in text and MARKUP not in text


@uses_databases
@pytest.mark.parametrize(("setting", "real"), [("PAYMENT_PROVIDER", "stripe"), ("CARRIER", "easypost")])
def test_the_front_page_exists_only_with_the_sandboxes(client, settings, setting, real):
    assert (client.get("/").status_code, client.post("/", {"scenario": "?"}).status_code) == (200, 400)
    setattr(settings, setting, real)
    assert client.get("/").status_code == client.post("/", {"scenario": "paid"}).status_code == 404


@uses_databases
@pytest.mark.parametrize("name", demo.SCENARIOS)
def test_each_demo_order_ends_as_its_button_says(client, harness, settings, name):
    settings.PAYMENT_STEP_TIMEOUT = -1  # the slow card need not really sleep
    page = client.post("/", {"scenario": name}).url
    harness.run()
    harness.advance(settings.PAYMENT_WAIT)
    assert f'data-status="{demo.SCENARIOS[name].ends}"' in client.get(page).text


@uses_databases
def test_an_order_and_its_saga_link_to_each_other(api, admin_client):
    order = api.place(order_body({"A": 1}))
    order_page = reverse("admin:orders_order_change", args=[order["id"]])
    saga_page = reverse("admin:sagas_sagainstance_change", args=[order["saga"]["id"]])
    assert saga_page in admin_client.get(order_page).text
    assert order_page in admin_client.get(saga_page).text
    assert order_page in admin_client.get("/admin/orders/order/", {"q": Order.objects.get().number}).text


@uses_databases
def test_a_choreographed_order_links_to_its_flow(api, admin_client, harness, settings):
    settings.CHECKOUT = "choreographed"
    order = api.place(order_body({"A": 1}))
    harness.run()
    link = re.search(r'href="([^"]+)">Flow', admin_client.get(f"/admin/orders/order/{order['id']}/change/").text)[1]
    assert "ShipmentScheduled" in admin_client.get(link).text


@uses_databases
def test_metrics_are_served_to_their_token(client, settings):
    settings.SAGAS = settings.SAGAS | {"METRICS_TOKEN": "secret"}
    assert client.get("/metrics").status_code == 401
    assert client.get("/metrics", headers={"Authorization": "Bearer secret"}).status_code == 200


@uses_databases
@pytest.mark.parametrize("model", ["orders/order", "orders/token", "inventory/product", "inventory/reservation"])
def test_every_list_can_be_searched_for_anything(api, admin_client, harness, model):
    api.place(order_body({"A": 1}))
    harness.run()
    assert {admin_client.get(f"/admin/{model}/", {"q": text}).status_code for text in ("", "nonsense")} == {200}


@uses_databases
def test_stock_added_in_the_admin_keeps_the_sales_made_meanwhile(api, admin_client, harness):
    api.place(order_body({"A": 4}))
    harness.run()
    form = {"name": "Renamed", "price": "2.50"}
    assert "Only 6" in admin_client.post("/admin/inventory/product/A/change/", form | {"add_stock": -7}).text
    assert admin_client.post("/admin/inventory/product/A/change/", form | {"add_stock": 5}).status_code == 302
    assert (Product.objects.get(name="Renamed").available, audit().problems) == (11, [])


@uses_databases
@pytest.mark.parametrize(("sku", "orderable"), [("é" * 32, True), ("é" * 33, False), ("A\tB", False)], ids=ascii)
def test_the_admin_adds_only_products_that_can_be_ordered(api, admin_client, sku, orderable):
    page = admin_client.post("/admin/inventory/product/add/", {"sku": sku, "name": "New", "price": "1", "add_stock": 1})
    assert (page.status_code, sku in api.available()) == ((302, True) if orderable else (200, False))
    assert api.send("POST", "/api/orders", order_body({sku: 1}), "key").status_code == (202 if orderable else 422)
