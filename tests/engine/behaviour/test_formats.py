"""A row that a newer release wrote is left, whole, for a newer worker. tests/upgrade has real older rows."""

import json
from dataclasses import fields
from io import StringIO

import pytest
from django.core.management import CommandError, call_command
from django.db.models import F

from sagas import Child, Remote, Saga, Sleep, Step, formats
from sagas.core.calls import AbandonedAttempt, Call, CallId, Claim
from sagas.core.kinds import Kind
from sagas.core.phases import Phase
from sagas.core.plan import Node, Policy
from sagas.core.progress import NodeRange, PendingCompensation, Progress
from sagas.core.retry import Retry
from sagas.core.triggers import Claimant
from sagas.errors import NewerFormat
from sagas.execution import executor, remote
from sagas.models import SagaInstance
from sagas.recovery import crashes, retention, sweep
from tests.engine.behaviour.helpers import step

pytestmark = pytest.mark.django_db(databases="__all__")

# When this has to change after a release, so does `formats.CURRENT`.
FORMAT_2 = {
    Kind: "step condition wait sleep child lock on_end",
    Phase: """new queued running backing_off waiting stuck settled blocked recheck_queued rechecking
              recheck_backing_off cleanup_queued cleaning_up cleanup_backing_off""",
    Node: """name kind predecessors branch action_policy undo_policy pivot optional
             is_subscriber only_if_compensated reaches""",
    Policy: "database retry timeout queue",
    Retry: "attempts delay max_delay",
    Progress: """calls join_counts succeeded pending_compensations abandoned_attempts early_signals finished_waits
                 key_versions last_number deadline milestone past_pivot latest_error undo_reason
                 error_that_began_undo rejected undone_by_parent outcome locks parent_waits pending_notification
                 late_effect_of trace""",
    Call: """id undo phase due began queue resends claim key_version attempt failures reason rejected unknown_attempts
             open_barrier open_children woken resumed""",
    Claim: "token worker message_id task_id database max_attempts",
    CallId: "node turn",
    NodeRange: "first last turn",
    PendingCompensation: "call_id key_version",
    AbandonedAttempt: "call_id undo key_version attempt",
}


@pytest.mark.parametrize("stored", FORMAT_2, ids=lambda cls: cls.__name__)
def test_what_is_stored_changes_only_with_the_format_s_number(stored):
    if issubclass(stored, str):
        names = list(stored)
    else:
        names = list(stored._fields) if issubclass(stored, tuple) else [field.name for field in fields(stored)]
    assert (formats.CURRENT, names) == (2, FORMAT_2[stored].split())


@pytest.mark.parametrize(
    ("call", "phase"),
    [
        ({}, Phase.QUEUED),
        ({"phase": "backoff"}, Phase.BACKING_OFF),
        ({"closing": True}, Phase.CLEANUP_QUEUED),
        ({"closing": True, "phase": "running"}, Phase.CLEANING_UP),
        ({"closing": True, "phase": "backoff"}, Phase.CLEANUP_BACKING_OFF),
        ({"closing": True, "phase": "stuck"}, Phase.STUCK),
        ({"blocked": True}, Phase.RECHECK_QUEUED),
        ({"blocked": True, "phase": "running"}, Phase.RECHECKING),
        ({"blocked": True, "phase": "waiting"}, Phase.BLOCKED),
        ({"blocked": True, "phase": "backoff"}, Phase.RECHECK_BACKING_OFF),
    ],
)
def test_format_1_s_flags_become_phases(call, phase):
    [converted] = formats.load_progress(json.dumps({"calls": {"3": call}}), format_version=1).calls
    assert (converted.id, converted.phase) == (CallId(3), phase)


def with_a_new_field(row):
    return {"progress": json.dumps({**json.loads(row["progress"]), "loops": [1]})}


def with_a_new_kind(row):
    return {"plan": json.dumps([*json.loads(row["plan"]), {"name": "again", "kind": "repeat"}])}


def with_a_higher_number(row):
    return {"format_version": formats.CURRENT + 1}


NEWER = pytest.mark.parametrize("rewritten", [with_a_higher_number, with_a_new_field, with_a_new_kind])


def rewrite(instance, rewritten):
    """Change the row as a newer worker would. Returns a function that stands for this worker being upgraded."""
    rows = SagaInstance.objects.filter(id=instance.id)
    before = rows.values("plan", "progress", "format_version").get()
    rows.update(**rewritten(before), version=F("version") + 1)
    return lambda: rows.update(**before)


def stored(instance):
    return SagaInstance.objects.filter(id=instance.id).values().get(), instance.history.count()


@NEWER
def test_no_worker_sweep_or_request_changes_it(h, rewritten):
    instance, other = Saga("s", step("a"), deadline=5).start(), Saga("other", Sleep("nap", 1)).start()
    upgrade = rewrite(instance, rewritten)
    before = stored(instance)
    h._world.clock += 10

    assert executor.claim(instance.id, "a", False, Claimant("1", "old", "message", "task")) is None
    sweep.sweep()
    with pytest.raises(NewerFormat, match="newer release"):
        instance.cancel()
    assert stored(instance) == before and h.calls == []
    assert SagaInstance.objects.get(id=other.id).state == "COMPLETED"

    upgrade()
    h.finish()
    assert (instance.state, instance.reason) == ("COMPENSATED", "timed_out")


@NEWER
def test_a_reply_or_a_crash_is_left_for_a_newer_worker(h, rewritten):
    h.stubs["far"] = "done"
    h.crash("far")
    instance = Saga("s", Step(Remote("far"))).start()
    h.run()
    [call] = instance.decode()[1].calls
    rewrite(instance, rewritten)
    before = stored(instance)
    assert not remote.reply(instance.id, "far", False, call.claim.token, "done")
    assert not remote.reply_error(instance.id, call.claim.token, "task")
    crashes.give_up_attempts_under(call.claim.message_id, "Killed.")
    assert stored(instance) == before


def test_a_charge_is_not_lost_when_the_row_is_rewritten_while_it_runs(h, monkeypatch):
    upgrades, deliver = [], remote.reply

    def reply_on_a_newer_worker(*arguments):
        upgrades.pop()()
        return deliver(*arguments)

    def charge(ctx):
        upgrades.append(rewrite(instance, with_a_higher_number))
        return {"id": "ch_1"}

    monkeypatch.setattr(remote, "reply", reply_on_a_newer_worker)
    instance = Saga("s", step("charge", charge)).start()
    h.finish()
    assert (instance.state, instance.results, upgrades) == ("COMPLETED", {"charge": {"id": "ch_1"}}, [])


def test_a_child_keeps_its_notification_until_its_newer_parent_can_be_woken(h):
    parent = Saga("parent", Child(Saga("child", Sleep("nap", 5)))).start()
    h.run()
    upgrade = rewrite(parent, with_a_higher_number)
    h.advance(20)
    assert (parent.state, parent.children.get().state) == ("STARTED", "COMPLETED")
    upgrade()
    h.finish()
    assert parent.state == "COMPLETED"


def test_it_is_not_pruned(h, settings):
    settings.SAGAS = {"RETENTION": 10}
    saga = Saga("s", step("a"))
    newer, _ = saga.start(), saga.start()
    h.advance(0)
    h.advance(2 * 86_400)
    rewrite(newer, with_a_higher_number)
    retention.prune()
    assert list(SagaInstance.objects.all()) == [newer]


@NEWER
def test_operators_are_told(h, rewritten, admin_client):
    instance = Saga("s", step("a")).start()
    rewrite(instance, rewritten)
    with pytest.raises(CommandError):
        call_command("sagas", "status", stdout=(out := StringIO()))
    assert "newer release" in out.getvalue() or rewritten is with_a_new_field  # `status` reads only plans
    with pytest.raises(CommandError, match="newer release"):
        call_command("sagas", "cancel", str(instance.id))
    assert admin_client.get(f"/admin/sagas/sagainstance/{instance.id}/change/").status_code == 200


def test_code_of_format_1_cannot_mistake_a_row_for_its_own(h):
    """It ignores fields that it lacks, but needs `calls` to be an object."""
    instance = Saga("s", step("a")).start()
    h.finish()
    assert (instance.state, json.loads(instance.progress)["calls"]) == ("COMPLETED", [])
