"""What the busiest paths ask of the databases."""

import uuid
from contextlib import ExitStack

import pytest
from django.db import connections, transaction
from django.test.utils import CaptureQueriesContext

from inventory import public as inventory
from orders import progress
from orders.models import Order
from sagas import Reject
from shipping import public as shipping
from testbed.shop import ADDRESS, order_body
from tests.shop.providers.helpers import charge

pytestmark = pytest.mark.django_db(databases="__all__")


def queries(call, *arguments):
    with ExitStack() as stack:
        captured = [stack.enter_context(CaptureQueriesContext(connection)) for connection in connections.all()]
        call(*arguments)
    return [query["sql"] for each in captured for query in each]


def test_each_service_does_its_part_in_few_statements(api):
    order = uuid.uuid4()
    assert len(queries(inventory.reserve, order, {"A": 1, "B": 1})) == 3
    assert len(queries(charge, str(order))) == 12
    assert len(queries(shipping.schedule, str(order), ADDRESS)) == 9


def test_a_refused_reservation_cannot_be_committed_by_a_caller_that_goes_on(api):
    order = uuid.uuid4()
    with transaction.atomic(inventory.DATABASE), pytest.raises(Reject):
        inventory.reserve(order, {"A": 11})
    assert inventory.state(order) == ""


def test_placing_an_order_asks_nothing_about_its_payment_or_events(api, style):
    reads = [sql for sql in queries(api.place, order_body({"A": 1})) if sql.startswith("SELECT")]
    assert [sql for sql in reads if "payments_payment" in sql or '"saga_outbox"' in sql] == []


def test_a_confirmed_orders_story_needs_only_its_tracking_number(api, harness, style):
    api.place(order_body({"A": 1}))
    harness.run()
    order = Order.objects.get()
    assert len(queries(progress.story, order)) == 1
    assert [moment.kind for moment in progress.story(order).moments] == ["done"] * 4


def test_a_finished_flow_is_shown_without_its_subscribers_histories(api, harness, settings):
    settings.CHECKOUT = "choreographed"
    order = api.place(order_body({"A": 1}))
    harness.run()
    assert [sql for sql in queries(api.get, order) if "saga_history" in sql] == []


def test_reading_an_order_leaves_its_sagas_input_in_the_database(api, admin_client):
    order = api.place(order_body({"A": 1}), "key")
    pages = [order["tracking_url"], "/admin/orders/order/", f"/admin/orders/order/{order['id']}/change/"]
    read = [sql for page in pages for sql in queries(admin_client.get, page)]
    read += queries(api.get, order) + queries(api.send, "GET", "/api/orders")
    read += queries(api.place, order_body({"A": 1}), "key")
    assert [sql for sql in read if '"saga_instance"."context"' in sql or '"saga_instance"."input_json"' in sql] == []
