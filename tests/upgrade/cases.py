"""For the recorder only: how each saga and order comes to be where the release leaves it."""

from django.contrib.auth.models import User
from django.test import Client, override_settings
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

from orders.models import Token
from sagas import Reject
from sagas.events import publish
from testbed.shop import order_body, products
from tests.upgrade.sagas import OTHER, TRANSFER, approval, bill, booking, group, transfer, trip
from tests.upgrade.stage import Stage


def leave_everything(redis):
    """Leave every case in the databases and in Redis, and return the time at which the release stopped."""
    stage = Stage(redis)
    # Remote calls come first, because some skip an hour, and the shop last, because its deadlines are short.
    for leave in (remote_calls, phases, stuck_sagas, barriers, waits, locks, branches, children, events, orders):
        leave(stage)
    stage.next_case()
    trace.set_tracer_provider(TracerProvider())  # so that one saga stores its trace
    transfer.start(TRANSFER, key="typed input")
    return stage.stop()


def start(stage, saga, case, lock=(), **input):
    stage.next_case()
    return saga.start({"case": case, **input}, key=case, lock=lock)


def remote_calls(stage):
    def reply_too_late(case):
        saga = start(stage, bill, case)
        stage.run()
        stage.wait(saga.id)
        stage.serve_remote_task()

    reply_too_late("late follow-up")
    stage.run()
    stage.take_reply()

    reply_too_late("abandoned in an ended saga")
    stage.run()

    reply_too_late("abandoned in an open saga")
    stage.fail("undo quote", times=2)

    start(stage, bill, "remote reply queued")
    stage.run()
    stage.serve_remote_task()

    start(stage, bill, "remote error queued", broken=True)
    stage.run()
    stage.serve_remote_task()

    start(stage, bill, "remote task queued")
    stage.run()


def phases(stage):
    start(stage, booking, "completed")
    stage.run()

    start(stage, booking, "compensated", refuse="ship")
    stage.run()

    start(stage, booking, "queued")

    start(stage, booking, "queued on its own queue")
    stage.run(until="ship")

    saga = start(stage, booking, "message lost twice")
    stage.send_again(saga)
    stage.lose_messages()

    start(stage, booking, "running")
    stage.die_after_effect("charge")

    start(stage, booking, "running in a transaction")
    stage.claim("reserve")

    start(stage, booking, "crash note queued")
    stage.report_crash(stage.die_after_effect("charge"))

    start(stage, booking, "backing off")
    stage.fail("charge")

    saga = start(stage, booking, "undo queued")
    stage.run(until="ship")
    saga.cancel("changed_mind", actor="support", note="The customer rang.")

    start(stage, booking, "undo running", refuse="ship")
    stage.die_after_effect("undo charge")


def stuck_sagas(stage):
    start(stage, booking, "stuck action")
    stage.fail("notify", error=Reject("no_address"))

    start(stage, booking, "stuck undo", refuse="ship")
    stage.fail("undo charge", times=2)

    for case in ("stuck pivot that happened", "stuck pivot that did not happen"):
        start(stage, booking, case)
        stage.fail("ship")

    start(stage, booking, "stuck on_end")
    stage.fail("on_end", times=3)

    saga = start(stage, booking, "resolved with a new key")
    stage.fail("notify", times=2)
    saga.resolve("notify", happened=False, actor="support", note="Nothing was sent.")


def barriers(stage):
    start(stage, booking, "barrier open")
    stage.fail("hold")

    start(stage, booking, "barrier landed with no checkpoint")
    stage.die_after_effect("hold")

    start(stage, booking, "barrier being closed")
    stage.fail("hold", times=2)
    stage.die_after_barring("hold")

    saga = start(stage, booking, "barrier to close that had landed")
    stage.fail("hold")
    stage.wait(saga.id)
    stage.die_after_effect("hold")
    stage.wait(saga.id)


def waits(stage):
    for case in ("waiting", "waiting until its deadline"):
        start(stage, approval, case)
        stage.run()

    start(stage, approval, "early signal").signal("answer", {"by": "post"})

    start(stage, approval, "asleep").signal("answer", "later")
    stage.run()

    start(stage, approval, "condition queued").signal("answer", "later")
    stage.run(until="cooling_off:when")


def locks(stage):
    start(stage, approval, "holding a lock", lock=["room 1", "room 2"])
    stage.run()
    start(stage, booking, "waiting for a lock", lock="room 2")
    stage.run()

    holder = start(stage, approval, "ended with its lock still held", lock="room 3")
    stage.run()
    start(stage, booking, "lock waiter not woken", lock="room 3")
    stage.run()
    holder.signal("answer", "now")
    with stage.waking_nobody():
        stage.run()

    holder = start(stage, approval, "ended and gave its lock back", lock="room 4")
    stage.run()
    start(stage, booking, "woken while it tried the lock", lock="room 4")
    stage.claim(":lock")
    holder.signal("answer", "now")
    stage.run()


def branches(stage):
    start(stage, trip, "half joined", car=True)
    stage.run(until="hotel")

    start(stage, trip, "half joined after a skip", car=False)
    stage.run(until="flight")

    start(stage, trip, "one branch failed and one running", car=True)
    stage.claim("hotel")
    stage.fail("flight")


def children(stage):
    def start_group(case, **second):
        return start(stage, group, case, tickets=[{"case": f"{case}/1"}, {"case": f"{case}/2", **second}])

    start_group("children open")
    stage.run(until="print")
    stage.run_one("print")

    start_group("blocked by a child", refuse="print")
    stage.fail("undo issue", times=2)
    stage.run()

    parent = start_group("children being recalled")
    stage.run(until="print")
    stage.run_one("print")
    parent.cancel()
    stage.run(until="undo issue")

    start_group("parent not woken")
    stage.run(until="print")
    with stage.waking_nobody():
        stage.run()


def events(stage):
    def join(case, using="default", **payload):
        stage.next_case()
        publish("Joined", {"case": case, **payload}, correlation=case, key=case, using=using)

    join("subscriber queued")

    join("subscriber stuck")
    stage.fail("welcome", times=2)

    join("subscriber yet to publish its rejection", refuse=True)
    stage.run(until="on_end")

    join("rejection unrelayed", refuse=True)
    with stage.relaying_nothing():
        stage.run()
        join("event unrelayed")
        join("event unrelayed in another database", using=OTHER)


def orders(stage):
    customer = User.objects.create(username="customer", email="customer@example.com", is_staff=True)
    client = Client(headers={"Authorization": f"Bearer {Token.objects.issue(customer)}"})
    client.put("/api/products", products({"A": 100}), "application/json")

    def place(case, *card, **address):
        stage.next_case()
        key = {"Idempotency-Key": f"{style}: {case}"}
        answer = client.post("/api/orders", order_body({"A": 2}, *card, **address), "application/json", headers=key)
        assert answer.status_code == 202, answer.content

    for style, reserve, charge, ship, refund in [
        ("orchestrated", "reserve_stock", "charge_card", "schedule_shipping", "undo charge_card"),
        ("choreographed", "inventory.reserve", "payments.charge", "shipping.schedule", "payments.refund"),
    ]:
        with override_settings(CHECKOUT=style):
            place("confirmed")
            stage.run()

            place("just placed")

            place("reserved with no checkpoint")
            with stage.relaying_nothing():
                stage.die_after_effect(reserve)

            place("charged with no checkpoint")
            stage.die_after_effect(charge)

            place("waiting for the customer", "pm_card_threeDSecure2Required")
            stage.run()

            place("labelled with no checkpoint")
            stage.die_after_effect(ship)

            place("refund owed", postal_code="00000")
            stage.fail(refund)
