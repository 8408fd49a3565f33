"""The checkout under every placement of faults, judged by `audit`."""

import pytest

from orders import ordering
from orders.audit import audit
from orders.models import Order
from orders.schemas import OrderIn
from payments.models import SandboxCharge
from sagas.testing import explore
from testbed.shop import order_body

pytestmark = [pytest.mark.django_db(databases="__all__"), pytest.mark.sqlite]

ORDERS = {
    "paid": order_body({"A": 2}),
    "sold out": order_body({"A": 11}),
    "declined": order_body({"A": 2}, "pm_card_chargeDeclined"),
    "undeliverable": order_body({"A": 2}, postal_code="00000"),
    "pending": order_body({"A": 2}, "pm_card_processing"),
}


def explore_order(customer, name, *, cancel=False, **options):
    def scenario(harness):
        order = ordering.place(customer, "key", OrderIn(**ORDERS[name]))
        answers = []
        if cancel:
            harness.meanwhile(lambda: answers.append(ordering.cancel(Order.objects.get(pk=order.pk))))
        return answers

    def check(answers):
        report = audit()
        assert report.problems == []
        assert report.orders["processing"] == 0
        assert SandboxCharge.objects.filter(status="paid").count() <= 1
        assert answers == [report.orders["cancelled"] == 1] * cancel

    report = explore(scenario, check, unreported=True, **options)
    print(report)
    assert report.complete


@pytest.mark.parametrize(
    "name", [name if name == "paid" else pytest.param(name, marks=pytest.mark.slow) for name in ORDERS]
)
def test_the_books_agree_after_any_one_fault(api, style, name):
    explore_order(api.user, name, depth=1)


def test_a_cancel_at_any_moment_gets_what_it_was_told(api, style):
    explore_order(api.user, "paid", cancel=True, depth=1)


@pytest.mark.slow
def test_the_orchestrated_books_agree_after_any_two_faults(api, stranger):
    # Faults in messages are tried one at a time above. In pairs they would double the time.
    explore_order(stranger.user, "paid", depth=2, without={"lost", "repeated", "crash-commit"})
