import json
import uuid

import pytest
from django.contrib.auth.models import User
from django.test import Client

from orders.models import Token
from sagas.testing import Harness
from testbed.shop import products


class Api:
    """The API through Django's test client. Nothing runs an order until a `Harness` does."""

    def __init__(self, name, **user):
        self.user = User.objects.create(username=name, **user)
        self.client = Client(headers={"Authorization": f"Bearer {Token.objects.issue(self.user)}"})

    def send(self, method, path, body=b"", key=None):
        data = body if isinstance(body, bytes) else json.dumps(body)
        headers = {} if key is None else {"Idempotency-Key": key}
        return self.client.generic(method, path, data, "application/json", headers=headers)

    def stock(self, stock, price="2.50"):
        answer = self.send("PUT", "/api/products", products(stock, price))
        assert answer.status_code == 200, answer.content

    def available(self):
        return {item["sku"]: item["available"] for item in self.send("GET", "/api/products?limit=1000").json()["items"]}

    def place(self, body, key=None):
        answer = self.send("POST", "/api/orders", body, key or uuid.uuid4().hex)
        assert answer.status_code == 202, answer.content
        return answer.json()

    def get(self, order):
        return self.send("GET", f"/api/orders/{order['id']}").json()

    def cancel(self, order):
        return self.send("POST", f"/api/orders/{order['id']}/cancel").status_code


@pytest.fixture
def api(db):
    api = Api("staff", is_staff=True, email="staff@example.com")
    api.stock({"A": 10, "B": 10})
    return api


@pytest.fixture
def stranger(db):
    return Api("stranger")


@pytest.fixture(params=["orchestrated", "choreographed"])
def style(request, settings):
    settings.CHECKOUT = request.param
    return request.param


@pytest.fixture
def harness(db):
    with Harness() as harness:
        yield harness
