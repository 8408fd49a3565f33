from decimal import Decimal
from unittest import mock

import pytest
from django.db import connections, transaction

from sagas import InvalidValue, KeyConflict, Reject, Remote, Retry, Saga, Sleep, Step
from sagas.definition.registry import registry
from sagas.events import publish, subscribe, trace
from sagas.models import OutboxEvent, SagaInstance
from tests.engine.behaviour.helpers import raising, step
from tests.engine.lab.models import Effect

pytestmark = pytest.mark.django_db(databases="__all__")
ALIASES = pytest.mark.parametrize("alias", ["default", "other"])


def listen(*names):
    heard = []
    subscribe(*names, name="listener")(lambda ctx: heard.append(ctx.event))
    return heard


def run_of(subscriber):
    return SagaInstance.objects.get(type=subscriber)


@ALIASES
def test_an_event_commits_with_the_caller_s_transaction_and_reaches_its_subscribers(h, alias):
    heard = listen("Placed", "Paid")
    with transaction.atomic(alias):
        publish("Placed", {}, correlation="rolled back", using=alias)
        transaction.set_rollback(True, alias)
    id = publish("Paid", {"total": Decimal("1.50")}, correlation=7, using=alias)
    publish("Unheard", None, correlation=7, using=alias)
    h.run()
    assert [(e.id, e.name, e.payload, e.correlation) for e in heard] == [(id, "Paid", {"total": "1.50"}, "7")]
    assert list(OutboxEvent.objects.using(alias).values_list("relayed", flat=True)) == [True, True]


@ALIASES
def test_the_outbox_has_debezium_s_columns(h, alias):
    publish("Placed", {}, correlation="order-1", using=alias)
    with connections[alias].cursor() as cursor:
        cursor.execute("SELECT aggregateid, type, aggregatetype, id, payload FROM saga_outbox")
        assert cursor.fetchone()[:2] == ("order-1", "Placed")


def test_a_key_publishes_once_and_refuses_other_content(h):
    heard = listen("Placed")
    with transaction.atomic():
        assert len({publish("Placed", {"n": 1}, correlation="c", key="k") for _ in range(2)}) == 1
        with pytest.raises(KeyConflict):
            publish("Placed", {"n": 2}, correlation="c", key="k")
    h.run()
    assert len(heard) == 1


@pytest.mark.parametrize(("name", "payload", "correlation"), [("", {}, "c"), ("E", object(), "c"), ("E", {}, None)])
def test_an_event_that_cannot_be_stored_is_refused(h, name, payload, correlation):
    with pytest.raises(InvalidValue):
        publish(name, payload, correlation=correlation)


def test_a_subscriber_that_fails_for_good_is_failed_holds_up_no_other_and_can_be_resumed(h):
    heard = listen("Placed")
    subscribe("Placed", name="broken", atomic=True)(lambda ctx: Effect.record(ctx, "done"))
    h.fail("broken", when="after", times=3)
    publish("Placed", {}, correlation="c")
    h.finish()
    assert (run_of("broken").state, len(heard), Effect.objects.count()) == ("FAILED", 1, 0)
    run_of("broken").resume()
    h.run()
    assert (run_of("broken").state, Effect.objects.count()) == ("COMPLETED", 1)


def test_a_plain_subscriber_runs_at_most_once_and_a_person_may_run_it_again(h):
    heard = listen("Placed")
    h.crash("listener")
    publish("Placed", {}, correlation="c")
    h.finish()
    assert (run_of("listener").state, heard) == ("FAILED", [])
    run_of("listener").resolve("listener", False)
    h.run()
    assert (run_of("listener").state, len(heard)) == ("COMPLETED", 1)


@pytest.mark.parametrize("atomic", [False, True, "other"])
@pytest.mark.parametrize("fault", ["fail", "crash"])
def test_only_the_successful_attempt_s_events_are_published(h, atomic, fault):
    heard = listen("Reserved")
    subscribe("Placed", name="reserve", atomic=atomic, retry=Retry(2))(lambda ctx: ctx.publish("Reserved", ctx.attempt))
    getattr(h, fault)("reserve", when="after")
    publish("Placed", {}, correlation="c")
    h.finish()
    landed_first = (atomic, fault) == ("other", "crash")
    assert [(event.payload, event.correlation) for event in heard] == [(1 if landed_first else 2, "c")]


def test_the_events_of_an_attempt_that_was_given_up_are_dropped(h):
    heard = listen("Charged")
    Saga("s", step("a", lambda ctx: [ctx.publish("Charged"), h.advance(61)])).start()
    h.finish()
    assert heard == []


def test_an_orchestrated_step_publishes_under_its_saga_s_key_or_id(h):
    heard = listen("Held", "Released")
    hold = step("a", lambda ctx: ctx.publish("Held"), lambda ctx: ctx.publish("Released", correlation="mine"))
    Saga("s", hold, step("b", raising(Reject()))).start(key="order-1")
    keyless = Saga("t", hold).start()
    h.run()
    assert [event.correlation for event in heard] == ["order-1", str(keyless.id), "mine"]


@pytest.mark.parametrize("atomic", [False, True, "other"])
def test_a_refusal_publishes_on_reject_with_the_payload_and_the_reason(h, atomic):
    def charge(ctx):
        ctx.publish("Charged")
        raise Reject("declined")

    heard = listen("Charged", "PaymentFailed")
    subscribe("Placed", name="charge", atomic=atomic, on_reject="PaymentFailed")(charge)
    publish("Placed", {"order": 1}, correlation="c")
    h.run()
    assert [(e.name, e.payload, e.correlation) for e in heard] == [
        ("PaymentFailed", {"order": 1, "reason": "declined"}, "c")
    ]
    assert run_of("charge").state == "COMPENSATED"


def test_a_refusal_after_an_unknown_attempt_publishes_nothing_and_needs_a_person(h):
    heard = listen("PaymentFailed")
    subscribe("Placed", name="charge", retry=Retry(3), on_reject="PaymentFailed")(raising(Reject("declined")))
    h.fail("charge")
    publish("Placed", {}, correlation="c")
    h.finish()
    assert (run_of("charge").state, heard) == ("FAILED", [])
    run_of("charge").resolve("charge", False)
    h.finish()
    assert (run_of("charge").state, len(heard)) == ("COMPENSATED", 1)


def test_trace_is_a_tree_of_cause_and_effect_across_databases(h):
    def tree(events):
        return {e.name: {d.subscriber: (d.instance.state, tree(d.events)) for d in e.deliveries} for e in events}

    subscribe("Placed", name="reserve", atomic="other")(lambda ctx: ctx.publish("Reserved"))
    subscribe("Placed", name="mail")(raising(OSError()))
    subscribe("Reserved", name="charge", on_reject="Declined")(raising(Reject()))
    for correlation in ("c", "another"):
        publish("Placed", {}, correlation=correlation)
    h.finish()
    reserved = {"Reserved": {"charge": ("COMPENSATED", {"Declined": {}})}}
    assert tree(trace("c")) == {"Placed": {"mail": ("FAILED", {}), "reserve": ("COMPLETED", reserved)}}
    assert trace("unknown") == []


def test_trace_takes_no_other_saga_keyed_by_an_event_for_its_subscriber(h):
    renewal = Saga("renewal", step("renew"))
    subscribe("Paid", name="listener")(lambda ctx: renewal.start(ctx.input, key=ctx.event.id).key)
    publish("Paid", {}, correlation="c")
    h.run()
    assert "renew" in h.calls and [each.subscriber for each in trace("c")[0].deliveries] == ["listener"]


def test_a_cycle_stops_as_failed_and_names_its_events(h):
    subscribe("Ping", name="ping", atomic=True)(lambda ctx: ctx.publish("Pong"))
    subscribe("Pong", name="pong", on_reject="Ping")(raising(Reject()))
    publish("Ping", {}, correlation="c")
    h.finish()
    stopped = SagaInstance.objects.failed().get()
    assert "cycle" in stopped.last_error and "Ping -> Pong -> Ping" in stopped.last_error


def test_what_a_subscriber_publishes_without_ctx_is_traced_to_it_and_cannot_cycle_for_ever(h):
    subscribe("Ping", name="ping", atomic=True)(lambda ctx: len(h.calls) < 99 and publish("Ping", {}, correlation="c"))
    publish("Ping", {}, correlation="c")
    h.finish()
    assert "cycle" in SagaInstance.objects.failed().get().last_error and len(trace("c")) == 1


def test_a_saga_that_a_subscriber_starts_begins_a_new_chain_of_causes(h):
    month = Saga("month", Sleep("month", 30 * 86_400), step("due", lambda ctx: ctx.publish("Due")))
    subscribe("Due", name="renew", atomic=True)(lambda ctx: month.start().id)
    month.start()
    h.advance(24 * 30 * 86_400)
    assert h.calls.count("renew") == 24


def test_a_subscriber_cannot_be_cancelled(h):
    refunded = listen("OrderAborted")
    publish("OrderAborted", {}, correlation="c")
    with mock.patch.dict(registry["listener"].code, clear=True):  # no worker has it yet, so it stays queued
        h.run()
    assert (run_of("listener").state, run_of("listener").cancel()) == ("STARTED", False)
    subscribe("OrderAborted", name="listener")(lambda ctx: refunded.append(ctx.event))
    h.run()
    assert (run_of("listener").state, len(refunded)) == ("COMPLETED", 1)


@pytest.mark.parametrize("atomic", [False, True, "other"])
def test_an_event_is_dropped_with_the_step_s_own_block_that_rolls_back(h, atomic):
    def publish_twice(ctx):
        for name in ("Dropped", "Kept"):
            with transaction.atomic(alias := "other" if atomic == "other" else "default"):
                ctx.publish(name)
                transaction.set_rollback(name == "Dropped", alias)

    heard = listen("Dropped", "Kept")
    Saga("s", step("a", publish_twice, atomic=atomic)).start()
    h.run()
    assert [event.name for event in heard] == ["Kept"]


def test_a_remote_s_kwargs_are_told_that_they_cannot_publish(h):
    h.stubs["far"] = "done"
    instance = Saga("s", Step(Remote("far", kwargs=lambda ctx: ctx.publish("Sent") or {}))).start()
    h.finish()
    assert (instance.state, h.calls) == ("COMPENSATED", []) and "cannot publish" in instance.last_error
