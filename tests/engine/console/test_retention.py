from datetime import timedelta
from itertools import count
from unittest import mock

import pytest
from django.apps import apps
from django.contrib import admin
from django.db import connection, models
from django.urls import path

from sagas import Child, Saga, Sleep, Step, WaitFor, signals
from sagas.admin import register
from sagas.events import publish, subscribe
from sagas.models import Barrier, HistoryEntry, OutboxEvent, SagaInstance
from sagas.recovery import retention, sweep
from sagas.testing import Harness
from tests.engine.console.helpers import nothing, page_of, spend

DAY = 86_400
pytestmark = pytest.mark.django_db(databases="__all__")


@pytest.fixture(autouse=True)
def a_day(settings, monkeypatch):
    settings.SAGAS = {"RETENTION": timedelta(days=1)}
    monkeypatch.setattr(retention, "BATCH", 3)


def keys():
    return sorted(SagaInstance.objects.exclude(key=None).values_list("key", flat=True))


def test_nothing_is_deleted_by_default(h, checkout, settings):
    settings.SAGAS = {}
    checkout.start(key="ancient")
    spend(h, 3650 * DAY)
    signals.swept.send(None)
    assert (retention.prune().total(), keys()) == (0, ["ancient"])


def test_the_sweep_prunes_old_ended_sagas_and_never_an_open_or_failed_one(h, checkout, stuck):
    kept = [stuck("failed"), Saga("wait", WaitFor("go")).start(key="open")]
    for number in range(8):
        checkout.start(key=f"old-{number}")
    checkout.start(key="old-cancelled").cancel()
    spend(h, DAY + 1)
    kept.append(checkout.start(key="recent"))
    spend(h, 60)
    sweep.sweep()
    assert keys() == ["failed", "open", "recent"]
    assert set(HistoryEntry.objects.values_list("saga", flat=True)) == {kept[0].id, kept[2].id}
    assert checkout.start(key="old-1").state == "STARTED"  # its key is free again


def test_a_family_goes_only_with_its_root_so_a_parent_can_still_undo_old_children(h, cli):
    leaf = Saga("leaf", Step(nothing, name="book", compensate=nothing))
    parent = Saga("root", Child(Saga("middle", Child(leaf, each=lambda ctx: range(4)))), WaitFor("go")).start()
    spend(h, 2 * DAY)
    assert retention.prune().total() == 0
    parent.cancel()
    spend(h, DAY + 1)
    assert (parent.state, len(h.calls)) == ("COMPENSATED", 8)
    assert retention.prune(budget=0)["sagas"] == 3  # interrupted: the root is still there to be found
    assert cli("prune", "--json") == {"sagas": 3, "events": 0}
    assert not SagaInstance.objects.exists()


def test_each_reading_of_a_large_family_deletes_a_tenth_of_it_however_short_the_budget(h):
    Saga("root", Child(Saga("leaf", Step(nothing)), each=lambda ctx: range(99))).start()
    spend(h, 2 * DAY)
    assert [retention.prune(budget=0)["sagas"] for _ in range(2)] == [10, 9]


def test_the_kinds_share_one_budget(h, monkeypatch):
    saga = Saga("s", WaitFor("go"))
    for _ in range(30):
        saga.start().signal("go"), saga.start().cancel()
        publish("Made", None, correlation="c"), publish("Made", None, correlation="c", using="other")
    spend(h, 2 * DAY)
    ticks = count()  # a second passes at each look at the clock: before each kind, and after each batch
    monkeypatch.setattr(retention, "time", mock.Mock(monotonic=lambda: next(ticks)))
    assert retention.prune(budget=12) == {"sagas": 9 + 9, "events": 6 + 3}


def test_an_outage_keeps_subscribers_sagas_and_holds_up_nothing_else(h, outage):
    subscribe("Made", name="listener")(nothing)
    publish("Made", None, correlation="c", using="other"), publish("Unheard", None, correlation="c")
    Saga("s", Step(nothing)).start()
    spend(h, 2 * DAY)
    with outage():
        assert retention.prune() == {"sagas": 1, "events": 1}
    assert SagaInstance.objects.get().type == "listener"


def test_a_saga_that_merely_has_an_events_id_as_its_key_does_not_keep_it(h):
    Saga("renewal", WaitFor("go")).start(key=publish("Paid", None, correlation="c"))
    spend(h, 2 * DAY)
    assert retention.prune() == {"sagas": 0, "events": 1}


@pytest.mark.parametrize("busy", [{"state": "FAILED", "ended_at": None}, {"due_at": 1e12}])
def test_a_root_stays_while_one_of_its_family_is_busy_and_holds_up_no_other(h, checkout, busy):
    parent = Saga("root", Child(Saga("leaf", Step(nothing))))
    for number in range(7):
        parent.start(key=number)
        spend(h, 1)
    checkout.start(key="behind them")
    spend(h, DAY + 1)
    SagaInstance.objects.filter(type="leaf").update(**busy)
    for _ in range(3):
        retention.prune(budget=0)
    assert keys() == list("0123456")
    SagaInstance.objects.filter(type="leaf").update(ended_at=h.now - timedelta(days=2), due_at=None)
    retention.prune()
    assert keys() == []


def test_a_short_period_leaves_time_for_a_late_effect_to_be_undone(h, settings):
    settings.SAGAS = {"RETENTION": 1}

    def charge(ctx):
        h.advance(600)
        retention.prune()

    def refund(ctx):
        pass

    Saga("slow", Step(charge, compensate=refund, timeout=1)).start()
    h.run()
    assert h.calls.count("refund") == 2


def test_a_barrier_goes_only_if_no_attempt_could_be_left_to_land(h):
    saga = Saga("s", Step(nothing, name="move", atomic="other"))
    h.crash("move")
    doubted, _ = saga.start(), saga.start()
    spend(h, 2 * DAY)
    assert Barrier.objects.using("other").count() == 2
    assert retention.prune()["sagas"] == 2
    assert [barrier.key for barrier in Barrier.objects.using("other")] == [f"{doubted.id}:move:do"]


def test_relayed_events_go_but_not_one_whose_subscriber_needs_a_person(h):
    subscribe("Made", name="listener")(lambda ctx: 1 / ctx.event.payload)
    for payload in (0, 1):
        publish("Made", payload, correlation="c", using="other")
    publish("Unheard", 2, correlation="c")
    spend(h, 2 * DAY)
    assert retention.prune() == {"sagas": 1, "events": 2}
    assert [event.payload for event in OutboxEvent.objects.using("other")] == [0]


def test_pruning_cannot_make_an_event_be_delivered_twice(h):
    subscribe("Made", name="listener")(nothing)
    publish("Made", None, correlation="c", using="other")
    spend(h, 2 * DAY)
    OutboxEvent.objects.using("other").update(relayed=False)  # the relay died before it marked the row
    assert retention.prune().total() == 0
    sweep.sweep()
    h.run()
    assert len(h.calls) == 1


@pytest.fixture
def receipts():
    """A host's model with keys to sagas."""

    class Receipt(models.Model):
        loose = models.ForeignKey(SagaInstance, models.SET_NULL, null=True, related_name="+")
        bound = models.ForeignKey(SagaInstance, models.CASCADE, null=True, related_name="receipts")
        event = models.ForeignKey(OutboxEvent, models.CASCADE, null=True, related_name="+")

        class Meta:
            app_label = "lab"

    with connection.schema_editor() as editor:
        editor.create_model(Receipt)
    yield Receipt
    with connection.schema_editor() as editor:
        editor.delete_model(Receipt)
    del apps.all_models["lab"]["receipt"]
    apps.clear_cache()


@pytest.mark.django_db(databases="__all__", transaction=True)
def test_a_hosts_rows_are_linked_from_the_saga_and_never_deleted_with_it(receipts, settings, admin_client, staff):
    site = admin.AdminSite()
    register(site), site.register(receipts)
    settings.ROOT_URLCONF = (path("admin/", site.urls),)
    with Harness() as h:
        saga = Saga("s", Sleep("nap", 1))
        loose, bound = saga.start(key="loose"), saga.start(key="bound")
        receipt = receipts.objects.create(loose=loose, bound=bound)
        assert f"/admin/lab/receipt/{receipt.pk}/change/" in admin_client.get(page_of(loose)).text
        assert "/admin/lab/receipt/" not in staff("view").get(page_of(loose)).text
        spend(h, 2 * DAY)
        retention.prune()
    assert keys() == ["bound"]
    assert list(receipts.objects.values_list("loose", "bound")) == [(None, bound.id)]


@pytest.mark.django_db(databases="__all__", transaction=True)
def test_nor_with_an_event_nor_when_they_are_made_while_pruning_is_under_way(receipts, monkeypatch):
    with Harness() as h:
        saga = Saga("s", Sleep("nap", 1)).start()
        receipts.objects.create(event_id=publish("Unheard", {}, correlation="c"))
        spend(h, 2 * DAY)
        monkeypatch.setattr(retention, "_prune_barriers", lambda sagas: receipts.objects.create(bound=saga))
        assert retention.prune() == {"sagas": 0, "events": 0}
    assert receipts.objects.count() == 2
