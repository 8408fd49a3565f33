import copy
import json
import re
from pathlib import Path
from unittest import mock

import pytest
from django.core.management import CommandError, call_command
from django.test import Client
from hypothesis import HealthCheck, given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from inventory.models import Product
from orders import demo, schemas
from orders.models import Order, Token
from payments import public as payments
from sagas.models import SagaInstance
from testbed.shop import order_body, products

pytestmark = pytest.mark.django_db(databases="__all__")
GOOD = order_body({"A": 1})


def changed(path, value, body=GOOD):
    body = place = copy.deepcopy(body)
    for part in path[:-1]:
        place = place[part]
    place[path[-1]] = value
    return body


def assert_problem(answer, status, field=None):
    assert (answer.status_code, answer["Content-Type"]) == (status, "application/problem+json"), answer.content
    document = answer.json()
    assert document["status"] == status and document["title"] and document["detail"]
    if field:
        assert document["errors"][0]["field"] == field


def test_an_order_is_accepted_with_its_location_and_the_catalogues_prices(api):
    answer = api.send("POST", "/api/orders", order_body({"A": 3}), "key")
    order = answer.json()
    assert answer.status_code == 202
    assert api.send("GET", answer["Location"]).json()["id"] == order["id"]
    assert (order["status"], order["reason"], order["total"], order["currency"]) == ("processing", None, "7.50", "GBP")
    assert order["saga"]["state"] == "STARTED"
    assert order["saga"]["steps"][0]["name"] == "reserve_stock"


def test_the_manuals_order_is_accepted(api):
    manual = (Path(__file__).parents[2] / "docs" / "shop.md").read_text()
    demo.stock_catalogue()
    assert api.place(json.loads(re.search(r"```json(.*?)```", manual, re.S)[1]))["total"] == "41.00"


def test_the_same_key_and_body_return_the_same_order_even_after_a_price_change(api):
    first = api.place(GOOD, "key")
    api.stock({"A": 10}, price="9.00")
    assert api.place(GOOD, "key") == api.get(first)
    assert Order.objects.count() == SagaInstance.objects.count() == 1


def test_a_key_cannot_be_used_for_another_body(api):
    api.place(GOOD, "key")
    assert_problem(api.send("POST", "/api/orders", order_body({"A": 2}), "key"), 422, "Idempotency-Key")


@pytest.mark.parametrize("key", [None, "", " ", "k" * 256, "a\0b"])
def test_an_order_needs_a_usable_key(api, key):
    assert_problem(api.send("POST", "/api/orders", GOOD, key), 400, "Idempotency-Key")


def test_one_customer_never_reaches_anothers_order(api, stranger):
    mine, theirs = api.place(GOOD, "key"), stranger.place(GOOD, "key")
    assert mine["id"] != theirs["id"]
    assert_problem(api.send("GET", f"/api/orders/{theirs['id']}"), 404)
    assert stranger.cancel(mine) == 404
    listed = stranger.send("GET", "/api/orders").json()
    assert (listed["count"], [order["id"] for order in listed["items"]]) == (1, [theirs["id"]])


def test_orders_are_paged_newest_first(api):
    ids = [api.place(GOOD)["id"] for _ in range(4)]
    page = api.send("GET", "/api/orders?limit=2&offset=1").json()
    assert (page["count"], [order["id"] for order in page["items"]]) == (4, [ids[2], ids[1]])


def test_an_address_as_people_type_it_is_the_same_order(api):
    messy = order_body({"A": 1}, country=" gb ", postal_code=" N1 9GU\t", name="\xa0A Customer\n")
    assert api.place(messy, "key")["address"] == GOOD["address"]
    assert api.place(GOOD, "key")["id"] == api.place(order_body({"A": 1}, country="uk"), "key")["id"]


@pytest.mark.parametrize("blank", ["", " \t", None])
@pytest.mark.parametrize("path", [["email"], ["address", "line2"], ["address", "state"], ["address", "phone"]], ids=str)
def test_a_blank_optional_field_is_the_same_order_as_an_omitted_one(api, path, blank):
    assert api.place(changed(path, blank), "key")["id"] == api.place(GOOD, "key")["id"]
    assert Order.objects.values_list("email", "address").get() == ("staff@example.com", GOOD["address"])


@pytest.mark.parametrize(
    ("path", "value", "field"),
    [
        (["items"], [], "items"),
        (["items"], {"sku": "A"}, "items"),
        (["items"], [{"sku": "A", "quantity": 1}] * (schemas.MAX_LINES + 1), "items"),
        *((["items", 0, "quantity"], bad, "items[0].quantity") for bad in [0, -1, 1.5, "1", True, None, 10**400]),
        (["items", 0, "quantity"], float("nan"), "items[0].quantity"),
        *((["items", 0, "sku"], bad, "items[0].sku") for bad in ["a", "", 7, "A\0", "\ud800", "A" * 65]),
        (["items", 0, "price"], "0.01", "items[0].price"),
        *((["payment_method"], bad, "payment_method") for bad in ["", [], "\0"]),
        (["address"], "London", "address"),
        *((["address", "name"], bad, "address.name") for bad in [" ", "a\0", "a\udfffb", "a\r\nBcc: b", "a" * 201]),
        *((["address", "country"], bad, "address.country") for bad in ["GBR", "G", "ß1", 44]),
        *((["email"], bad, "email") for bad in ["nobody", 0]),
        *((["address", "line2"], bad, "address.line2") for bad in [0, "a\0", "a" * 201]),
    ],
    ids=lambda value: ascii(value)[:24],
)
def test_a_malformed_order_names_its_field_and_changes_nothing(api, path, value, field):
    assert_problem(api.send("POST", "/api/orders", changed(path, value), "key"), 422, field)
    assert not Order.objects.exists() and not SagaInstance.objects.exists()


@pytest.mark.parametrize(
    ("body", "status"),
    [(b"", 422), (b"[]", 422), (b"{", 400), (b"\xff{}", 400), (b"[" * 100_000, 400), (b"1" * 5000, 400)],
    ids=["empty", "list", "cut short", "not text", "deep", "huge number"],
)
def test_an_unreadable_body_is_refused(api, body, status):
    assert_problem(api.send("POST", "/api/orders", body, "key"), status, "body")


def test_an_oversized_body_is_refused(api, settings):
    body = b" " * settings.DATA_UPLOAD_MAX_MEMORY_SIZE + json.dumps(GOOD).encode()
    assert_problem(api.send("POST", "/api/orders", body, "key"), 413, "body")


any_text = st.text(st.characters(exclude_categories=()), max_size=8) | st.sampled_from(["\ud800", "\0"])
any_json = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | any_text,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(any_text, inner, max_size=3),
    max_leaves=5,
)


@hypothesis_settings(derandomize=True, deadline=None, max_examples=200, suppress_health_check=list(HealthCheck))
@given(data=st.data(), value=any_json)
def test_no_value_in_any_field_crashes_the_api(api, data, value):
    product = products({"C": 1})
    places = [("POST", "/api/orders", GOOD, path, part) for path, part in [([], GOOD), (["address"], GOOD["address"])]]
    places += [("POST", "/api/orders", GOOD, ["items", 0], GOOD["items"][0])]
    places += [("PUT", "/api/products", product, [0], product[0])]
    method, url, body, path, part = data.draw(st.sampled_from(places))
    name = data.draw(st.sampled_from(list(part)) | any_text)
    before = Order.objects.count()
    answer = api.send(method, url, changed([*path, name], value, body), f"key-{before}")
    assert answer.status_code in (200, 202, 422)
    assert Order.objects.count() == before + (answer.status_code == 202)


def test_a_total_that_cannot_be_stored_or_charged_is_refused(api):
    with mock.patch.object(payments, "check_amount", side_effect=payments.AmountRefused("Too little.")):
        assert api.send("POST", "/api/orders", GOOD, "key").json()["detail"] == "items: Too little."
    api.stock({"A": 10}, price=str(schemas.MAX_TOTAL))
    assert_problem(api.send("POST", "/api/orders", order_body({"A": 2}), "key"), 422, "items")
    assert api.get(api.place(GOOD))["total"] == str(schemas.MAX_TOTAL)


def test_the_largest_order_that_the_limits_allow_is_accepted(api, style):
    stock = {"é" * 30 + chr(0x10000 + number): schemas.MAX_QUANTITY for number in range(schemas.MAX_LINES)}
    api.stock(stock, price="0.01")
    assert api.place(order_body(stock))["total"] == "40000000.00"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("price", bad) for bad in [2.5, "-1", "1.005", "NaN", "1e9", "1,50", "", "1" * 11]),
        *(("available", bad) for bad in [-1, "3", 2**63]),
        *(("sku", bad) for bad in ["A", " ", "é" * 33]),
        ("name", "\0"),
    ],
    ids=ascii,
)
def test_products_are_saved_all_or_none(api, name, value):
    body = changed([1, name], value, products({"A": 99, "C": 1}))
    assert_problem(api.send("PUT", "/api/products", body), 422, f"[1].{name}")
    assert api.available() == {"A": 10, "B": 10}


def test_prices_come_back_with_two_places(api):
    api.stock({"A": 1}, price="3")
    api.stock({"B": 1}, price=" 2.500 ")
    assert [item["price"] for item in api.send("GET", "/api/products").json()["items"]] == ["3.00", "2.50"]


def test_only_staff_change_products(api, stranger):
    assert_problem(stranger.send("PUT", "/api/products", products({"A": 0})), 403)
    assert Product.objects.get(sku="A").available == 10


@pytest.mark.parametrize("header", ["", "Bearer", "Bearer wrong", "Basic abc", "Bearer \0é"])
def test_the_api_needs_a_token(header):
    answer = Client(headers={"Authorization": header}).get("/api/products")
    assert_problem(answer, 401)
    assert answer["WWW-Authenticate"] == "Bearer"


def test_a_deactivated_users_token_stops_working(api):
    api.user.is_active = False
    api.user.save()
    assert_problem(api.send("GET", "/api/orders"), 401)


@pytest.mark.parametrize(
    ("method", "path", "status", "field"),
    [
        ("GET", "/api/orders/not-an-id", 404, "id"),
        ("GET", "/api/nothing", 404, None),
        ("DELETE", "/api/orders", 405, None),
        ("GET", "/api/orders?limit=0", 422, "limit"),
        ("GET", "/api/products?limit=1001", 422, "limit"),
        ("GET", f"/api/products?offset={10**30}", 422, "offset"),
        ("GET", "/api/products?offset=%00", 422, "offset"),
    ],
)
def test_every_error_is_a_problem_document(api, method, path, status, field):
    assert_problem(api.send(method, path), status, field)


def test_a_crash_is_a_problem_document_that_gives_nothing_away(api):
    api.client.raise_request_exception = False
    with mock.patch("inventory.public.catalogue", side_effect=RuntimeError("secret")):
        answer = api.send("GET", "/api/products")
    assert_problem(answer, 500)
    assert b"secret" not in answer.content


def test_the_apis_docs_load_nothing_from_other_hosts(client):
    assert b"//" not in client.get("/api/docs").content
    assert "/api/orders/{id}/cancel" in client.get("/api/openapi.json").json()["paths"]


def test_token_prints_a_working_token_and_keeps_only_its_hash(capsys):
    call_command("token", "ops", "--staff")
    secret = capsys.readouterr().out.split()[-1]
    call_command("token", " ops ")
    owner = Token.objects.owner(secret)
    assert owner.is_staff and owner.tokens.count() == 2 and not owner.has_usable_password()
    assert secret not in str(list(Token.objects.values()))
    with pytest.raises(CommandError, match="valid username"):
        call_command("token", "two words")


def test_healthz_fails_only_for_a_database(client):
    with mock.patch("sagaproject.health.broker_answers", return_value=False):
        answer = client.get("/healthz")
        assert (answer.status_code, answer.json()["broker"]) == (200, False)
        with mock.patch("sagaproject.health.answers", side_effect=lambda alias: alias != "payments"):
            assert client.get("/healthz").status_code == 503
