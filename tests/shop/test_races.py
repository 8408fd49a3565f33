"""Races, on PostgreSQL and Redis with real workers, in both styles of checkout."""

import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from testbed.shop import LiveShop, eventually, order_body

pytestmark = pytest.mark.servers


@pytest.fixture(scope="module", params=["orchestrated", "choreographed"])
def shop(request, tmp_path_factory):
    # The slow card answers a second after the step's timeout: 10 s.
    with LiveShop(
        tmp_path_factory.mktemp("shop"), "--servers", CHECKOUT=request.param, PAYMENT_STEP_TIMEOUT="9"
    ) as shop:
        yield shop
        shop.assert_books_agree()


def query(shop, service, sql, *parameters):
    with psycopg.connect(shop.setting(f"{service.upper()}_DATABASE_URL")) as connection:
        return connection.execute(sql, parameters).fetchall()


def charged(shop, orders):
    sql = "SELECT order_id FROM payments_sandboxcharge WHERE status = 'paid' AND order_id = ANY(%s)"
    return sorted(order for (order,) in query(shop, "payments", sql, [order["id"] for order in orders]))


def at_once(function, arguments):
    with ThreadPoolExecutor(16) as pool:
        return list(pool.map(function, arguments))


def test_200_customers_race_for_50_items_and_only_the_winners_are_charged(shop):
    shop.stock({"LAST": 50})
    orders = [shop.ended(order) for order in at_once(shop.place, [order_body({"LAST": 1})] * 200)]
    assert Counter(order["reason"] for order in orders) == {None: 50, "out_of_stock": 150}
    assert charged(shop, orders) == sorted(order["id"] for order in orders if order["status"] == "confirmed")
    assert shop.available()["LAST"] == 0


def test_baskets_in_opposite_orders_all_finish_without_a_deadlock(shop):
    skus = [f"X{number}" for number in range(100)]
    shop.stock(dict.fromkeys(skus, 100))
    # Every third order fails at shipping, so releases race with the reservations.
    bodies = [
        order_body(dict.fromkeys(skus[:: 1 if n % 2 else -1], 1), postal_code="N1" if n % 3 else "00000")
        for n in range(30)
    ]
    assert Counter(shop.ended(order)["reason"] for order in at_once(shop.place, bodies)) == {
        None: 20,
        "shipping_failed": 10,
    }
    assert {shop.available()[sku] for sku in skus[::33]} == {80}
    assert "deadlock" not in (shop.folder / "postgres" / "server.log").read_text()  # a retry would hide one


def test_no_stock_row_is_locked_while_the_provider_takes_10_seconds(shop):
    shop.stock({"SLOW": 5})
    order = shop.place(order_body({"SLOW": 1}, "pm_card_slow"))
    eventually(lambda: charged(shop, [order]))
    lock = "SELECT available FROM inventory_product WHERE sku = 'SLOW' FOR UPDATE NOWAIT"
    assert query(shop, "inventory", lock) == [(4,)]
    assert query(shop, "payments", "SELECT state FROM payments_payment WHERE order_id = %s", order["id"]) == [("new",)]
    assert (shop.ended(order)["status"], charged(shop, [order])) == ("confirmed", [order["id"]])


def test_a_provider_that_charges_and_then_fails_is_paid_once(shop):
    shop.stock({"LOST": 5})
    order = shop.ended(shop.place(order_body({"LOST": 1}, "pm_card_lostReply")))
    assert (order["status"], charged(shop, [order])) == ("confirmed", [order["id"]])


def test_twins_sent_at_once_under_one_key_are_one_order(shop):
    shop.stock({"TWIN": 20})
    key = uuid.uuid4().hex
    twins = at_once(lambda body: shop.place(body, key), [order_body({"TWIN": 1})] * 16)
    assert len({order["id"] for order in twins}) == 1
    shop.ended(twins[0])
    assert shop.available()["TWIN"] == 19


def test_a_cancel_that_races_the_checkout_gets_what_it_was_told(shop):
    shop.stock({"RACE": 30})

    def place_and_cancel(looks):
        order = shop.place(order_body({"RACE": 1}))
        for _ in range(looks):
            shop.get(order)
        answer = shop.send("POST", f"/api/orders/{order['id']}/cancel")
        return answer.status_code, shop.ended(order)["status"]

    outcomes = Counter(map(place_and_cancel, range(20)))
    assert set(outcomes) <= {(202, "cancelled"), (409, "confirmed")}
    assert shop.available()["RACE"] == 30 - outcomes[409, "confirmed"]
