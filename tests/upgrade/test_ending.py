"""Today's code ends what the release began. Here the harness stands in for the workers."""

import json
from datetime import timedelta
from types import SimpleNamespace
from uuid import UUID

import pytest
from celery import current_app
from django.apps import apps
from django.contrib.auth.models import User
from django.db import connection
from django.db.migrations.exceptions import IrreversibleError
from django.db.migrations.loader import MigrationLoader

from orders.models import Order, Token
from sagas import KeyConflict
from sagas.events import publish, trace
from sagas.models import SagaInstance
from sagas.testing import Harness
from testbed.shop import order_body
from tests.upgrade.aftermath import calls_made, end_everything
from tests.upgrade.endings import (
    ENDINGS,
    WITH_REPLIES,
    assert_calls_are_the_releases,
    assert_orders_ended_rightly,
    endings,
    open_sagas,
)
from tests.upgrade.sagas import OTHER, TRANSFER, approval, bill, booking, group, transfer, trip

pytestmark = pytest.mark.django_db(databases="__all__")


@pytest.fixture
def harness():
    with Harness() as harness:
        yield harness


def test_everything_ends_under_the_same_keys_when_the_queues_are_lost(release, harness, mailoutbox):
    histories = {saga: [str(entry) for entry in saga.history] for saga in SagaInstance.objects.all()}
    end_everything(harness)

    assert open_sagas() == []
    assert endings() == ENDINGS
    assert_calls_are_the_releases(release)
    assert_orders_ended_rightly()
    assert len(mailoutbox) == 12  # the release had mailed the other two orders' customer
    for saga, history in histories.items():
        assert [str(entry) for entry in saga.history][: len(history)] == history


def test_queued_replies_are_heard_and_late_ones_are_undone(release, harness):
    for message in release["queues"]["celery"]:
        if (task := message["headers"]["task"]) in ("sagas.reply", "sagas.reply_error"):
            args, kwargs, _ = message["body"]
            current_app.tasks[task].apply(args, kwargs, throw=True)
    end_everything(harness)

    assert open_sagas() == []
    assert endings() == ENDINGS | WITH_REPLIES
    for case in ("abandoned in an open saga", "abandoned in an ended saga"):
        invoice, first_undo = sorted(calls_of(case, "invoice", release["calls_before"]), key=is_undo)
        [second_undo] = calls_of(case, "invoice", calls_made())
        assert (second_undo["action_key"], second_undo["saw"]) == (invoice["key"], repr(f"invoice of {case}"))
        assert second_undo["key"] != first_undo["key"]


def calls_of(case, step, calls):
    return [call for call in calls if call["case"] == case and call["name"] in (step, f"undo {step}")]


def is_undo(call):
    return call["name"].startswith("undo ")


def test_timers_locks_and_the_pivot_still_hold(harness):
    assert not booking.get("stuck action").cancel()
    assert not approval.get("asleep").signal("answer", "again")

    harness.advance(timedelta(hours=23))
    assert endings()["asleep"] == ("STARTED", [])
    harness.advance(timedelta(hours=1))
    assert endings()["asleep"] == ("COMPLETED", ["sign"])

    harness.advance(timedelta(days=5, hours=23))
    assert endings()["waiting until its deadline"] == endings()["waiting for a lock"] == ("STARTED", [])
    assert booking.get("stuck action").state == "FAILED"
    harness.advance(timedelta(hours=1))
    assert approval.get("waiting until its deadline").reason == "timed_out"


def test_the_admins_are_told_only_of_sagas_that_have_failed_since(harness, settings, mailoutbox):
    settings.ADMINS = [("Operator", "operator@example.com")]
    harness.run()
    harness.fail("ship")
    booking.start({"case": "new"})
    harness.run()
    current_app.tasks["sagas.sweep"].apply(throw=True)
    [mail] = [mail for mail in mailoutbox if mail.to == ["operator@example.com"]]
    assert "1 saga needs a person" in mail.subject


def test_a_repeated_start_returns_the_same_saga(release):
    definitions = {saga.name: saga for saga in (booking, approval, trip, group, bill, transfer)}
    rows = [row for row in release["databases"]["default"]["saga_instance"] if row["type"] in definitions]
    for row in rows:
        saga = definitions[row["type"]]
        input = TRANSFER if saga is transfer else json.loads(row["context"])
        locks = json.loads(row["progress"]).get("locks", [])
        assert saga.start(input, key=row["key"], lock=locks).id == UUID(row["id"])
    with pytest.raises(KeyConflict):
        booking.start({"case": "another"}, key="queued")
    assert SagaInstance.objects.count() == len(release["sagas"])


@pytest.mark.parametrize(
    ("case", "using"), [("subscriber queued", "default"), ("event unrelayed in another database", OTHER)]
)
def test_a_repeated_publish_returns_the_same_event(release, harness, case, using):
    [stored] = [row for row in release["databases"][using]["saga_outbox"] if row["aggregateid"] == case]
    assert publish("Joined", {"case": case}, correlation=case, key=case, using=using) == UUID(stored["id"])
    harness.run()
    [event] = trace(case)
    assert [(each.subscriber, each.instance.state) for each in event.deliveries] == [("welcome", "COMPLETED")]


@pytest.mark.parametrize("style", ["orchestrated", "choreographed"])
def test_a_repeated_request_returns_the_same_order(client, style):
    key, token = f"{style}: just placed", Token.objects.issue(User.objects.get(username="customer"))
    stored = Order.objects.get(idempotency_key=key)
    headers = {"Authorization": f"Bearer {token}", "Idempotency-Key": key}
    answer = client.post("/api/orders", order_body({"A": 2}), "application/json", headers=headers)
    assert (answer.json()["id"], Order.objects.count()) == (str(stored.pk), 14)


def test_a_request_that_is_refused_rewrites_no_row():
    rows = SagaInstance.objects.filter(state="COMPLETED")
    before = list(rows.values())
    assert not any(saga.cancel() for saga in rows) and before
    assert list(rows.values()) == before


def test_going_back_is_refused_once_a_row_is_in_the_new_format():
    [step_back] = MigrationLoader(None).get_migration_by_prefix("sagas", "0006").operations
    step_back.reverse_code(apps, SimpleNamespace(connection=connection))
    booking.start({"case": "new"})
    with pytest.raises(IrreversibleError, match="format 2"):
        step_back.reverse_code(apps, SimpleNamespace(connection=connection))
