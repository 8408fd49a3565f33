"""How each case must end, and the checks that hold whichever way it gets there."""

from collections import defaultdict
from decimal import Decimal

from inventory import public as inventory
from orders.audit import audit
from orders.models import Order
from payments.models import SandboxCharge
from sagas.models import SagaInstance
from shipping.models import SandboxLabel
from tests.upgrade.aftermath import calls_made

FROM_NOTIFY = ["notify", "close"]
FROM_CHARGE = ["charge", "ship", *FROM_NOTIFY]
WHOLE_BOOKING = ["reserve", "hold", *FROM_CHARGE]
UNDO_BOOKING = ["undo charge", "undo hold", "undo reserve", "close"]

# For each case, its last state and the calls made after the upgrade, if the queued messages are lost.
ENDINGS = {
    "completed": ("COMPLETED", []),
    "compensated": ("COMPENSATED", []),
    "queued": ("COMPLETED", WHOLE_BOOKING),
    "queued on its own queue": ("COMPLETED", ["ship", *FROM_NOTIFY]),
    "message lost twice": ("COMPLETED", WHOLE_BOOKING),
    "running": ("COMPLETED", FROM_CHARGE),
    "running in a transaction": ("COMPLETED", WHOLE_BOOKING),
    "crash note queued": ("COMPLETED", FROM_CHARGE),
    "backing off": ("COMPLETED", FROM_CHARGE),
    "undo queued": ("COMPENSATED", UNDO_BOOKING),
    "undo running": ("COMPENSATED", UNDO_BOOKING),
    "typed input": ("COMPLETED", ["send_money"]),
    # Stuck
    "stuck action": ("COMPLETED", FROM_NOTIFY),
    "stuck undo": ("COMPENSATED", UNDO_BOOKING),
    "stuck pivot that happened": ("COMPLETED", FROM_NOTIFY),
    "stuck pivot that did not happen": ("COMPENSATED", UNDO_BOOKING),
    "stuck on_end": ("COMPLETED", ["close"]),
    "resolved with a new key": ("COMPLETED", FROM_NOTIFY),
    # Barriers
    "barrier open": ("COMPLETED", ["hold", *FROM_CHARGE]),
    "barrier landed with no checkpoint": ("COMPLETED", FROM_CHARGE),
    "barrier being closed": ("COMPENSATED", ["undo reserve", "close"]),
    "barrier to close that had landed": ("COMPLETED", FROM_CHARGE),
    # Waits
    "waiting": ("COMPLETED", ["sign"]),
    "waiting until its deadline": ("COMPENSATED", ["undo draft"]),
    "early signal": ("COMPLETED", ["draft", "sign"]),
    "asleep": ("COMPLETED", ["sign"]),
    "condition queued": ("COMPLETED", ["sign"]),
    # Locks
    "holding a lock": ("COMPLETED", ["sign"]),
    "waiting for a lock": ("COMPLETED", WHOLE_BOOKING),
    "ended with its lock still held": ("COMPLETED", []),
    "lock waiter not woken": ("COMPLETED", WHOLE_BOOKING),
    "ended and gave its lock back": ("COMPLETED", []),
    "woken while it tried the lock": ("COMPLETED", WHOLE_BOOKING),
    # Branches
    "half joined": ("COMPLETED", ["hotel", "car", "pay"]),
    "half joined after a skip": ("COMPLETED", ["flight", "pay"]),
    "one branch failed and one running": ("COMPENSATED", ["undo hotel", "undo flight"]),
    # Children
    "children open": ("COMPLETED", ["confirm"]),
    "children open/1": ("COMPLETED", []),
    "children open/2": ("COMPLETED", ["print"]),
    "blocked by a child": ("COMPENSATED", ["undo deposit"]),
    "blocked by a child/1": ("COMPENSATED", ["undo print", "undo issue"]),
    "blocked by a child/2": ("COMPENSATED", ["undo issue"]),
    "children being recalled": ("COMPENSATED", ["undo deposit"]),
    "children being recalled/1": ("COMPENSATED", ["undo issue"]),
    "children being recalled/2": ("COMPENSATED", ["undo issue"]),
    "parent not woken": ("COMPLETED", ["confirm"]),
    "parent not woken/1": ("COMPLETED", []),
    "parent not woken/2": ("COMPLETED", []),
    # Remote calls
    "remote task queued": ("COMPENSATED", ["undo invoice", "undo quote"]),
    "remote reply queued": ("COMPENSATED", ["undo invoice", "undo quote"]),
    "remote error queued": ("COMPENSATED", ["undo invoice", "undo quote"]),
    "abandoned in an open saga": ("COMPENSATED", ["undo quote"]),
    "abandoned in an ended saga": ("COMPENSATED", []),
    "late follow-up": ("COMPENSATED", ["undo invoice"]),
    # Events, with the state of the "welcome" subscriber
    "subscriber queued": ("COMPLETED", ["welcome"]),
    "subscriber stuck": ("COMPLETED", ["welcome"]),
    "subscriber yet to publish its rejection": ("COMPENSATED", ["apologise"]),
    "rejection unrelayed": ("COMPENSATED", ["apologise"]),
    "event unrelayed": ("COMPLETED", ["welcome"]),
    "event unrelayed in another database": ("COMPLETED", ["welcome"]),
}

# The cases that end otherwise if the queued replies arrive.
WITH_REPLIES = {
    "remote reply queued": ("COMPLETED", ["post"]),
    "abandoned in an open saga": ("COMPENSATED", ["undo quote", "undo invoice"]),
    "abandoned in an ended saga": ("COMPENSATED", ["undo invoice"]),
}


def endings():
    """The same table, from the databases."""
    calls = defaultdict(list)
    for call in calls_made():
        calls[call["case"]].append(call["name"])
    states = {}
    for saga in SagaInstance.objects.filter(type__in=["booking", "approval", "trip", "group", "ticket", "bill"]):
        states[saga.input["case"]] = saga.state
    for saga in SagaInstance.objects.filter(type="welcome"):
        states[saga.input["correlation"]] = saga.state
    states["typed input"] = SagaInstance.objects.get(type="transfer").state
    return {case: (state, calls[case]) for case, state in states.items()}


def open_sagas():
    return [f"{saga.type} {saga.key}: {saga.state}" for saga in SagaInstance.objects.filter(ended_at=None)]


def assert_calls_are_the_releases(release, but_for=()):
    """Each call has the keys, the input and the results that the release would have given it."""
    stored_sagas = {saga["id"] for saga in release["sagas"]}

    def comparable(calls):
        by_case = defaultdict(list)
        for call in calls:
            if call["saga"] not in stored_sagas:  # a subscriber that began after the upgrade has a new id
                call = call | {"saga": "new", "key": "new"}
            if call["case"] not in but_for:
                by_case[call["case"]].append(call)
        return by_case

    assert comparable(calls_made()) == comparable(release["calls_after"])


def assert_orders_ended_rightly():
    """In each style six orders are confirmed and one is refunded. Each is for two items at 2.50."""
    for order in Order.objects.all():
        charge = SandboxCharge.objects.get(order_id=str(order.pk))
        labels = SandboxLabel.objects.filter(order_id=str(order.pk), status="bought").count()
        found = (order.status, order.reason, charge.status, charge.amount - charge.refunded, labels)
        if order.idempotency_key.endswith("refund owed"):
            assert found == ("cancelled", "shipping_failed", "paid", 0, 0), order.idempotency_key
        else:
            assert found == ("confirmed", "", "paid", Decimal("5.00"), 1), order.idempotency_key
    assert Order.objects.count() == 14
    assert inventory.items({"A"})["A"]["available"] == 100 - 12 * 2
    assert audit().problems == []
