import os
import subprocess
import sys
from datetime import timedelta

import pytest
from celery import Celery
from django.contrib.auth.models import Group
from django.db import IntegrityError, transaction
from django.test import TestCase

from sagas import Reject, Remote, Retry, Saga, Sleep, Step
from sagas.events import publish, subscribe
from sagas.models import SagaInstance
from sagas.testing import Harness, explore
from tests.engine.behaviour.helpers import COMPLETED, ending, named, step
from tests.engine.lab.models import Effect
from tests.engine.pages import ROOT


def declines_and_explores(second):
    """A saga and a subscriber over the engine's database and `second`."""
    saga = Saga("s", step("a", lambda ctx: ctx.publish("Held"), atomic=second), step("b"))
    subscribe("Held", name="hear", atomic=True)(lambda ctx: None)
    with Harness() as h:
        h.fail("b", Reject("declined"))
        instance = saga.start()
        h.run()
    assert (instance.state, instance.reason) == ("COMPENSATED", "declined")
    assert Effect.of(instance, second) == ["a", "undo_a"] and "hear" in h.calls
    assert explore(lambda h: saga.start(), lambda _: None).runs > 20
    assert SagaInstance.objects.count() == 2


@pytest.mark.parametrize(
    "second",
    [
        pytest.param(alias, marks=pytest.mark.django_db(transaction=real, databases={"default", alias}))
        for real in (False, True)
        for alias in ("default", "other")
    ],
)
def test_it_works_with_and_without_a_test_transaction(second):
    declines_and_explores(second)


class InDjangosTestCase(TestCase):
    databases = "__all__"

    def test_it_works(self):
        declines_and_explores("other")


def test_it_works_outside_any_test_runner():
    script = """
import django
from django.core.management import call_command
django.setup()
for alias in ("default", "other"):
    call_command("migrate", database=alias, verbosity=0)
from tests.engine.kit.test_harness import declines_and_explores
declines_and_explores("other")
"""
    env = {name: value for name, value in os.environ.items() if name != "TEST_DATABASE_URL"}
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_nothing_runs_until_run(h):
    instance = Saga("s", step("a")).start()
    assert h.calls == []
    h.run()
    assert (h.calls, instance.state) == (["a"], "COMPLETED")


def test_what_was_started_before_the_harness_runs_too(db):
    instance = Saga("s", step("a")).start()
    subscribe("Earlier", name="hear")(lambda ctx: None)
    publish("Earlier", {}, correlation="c")
    with Harness() as h:
        h.run()
    assert ending(instance) == COMPLETED and sorted(h.calls) == ["a", "hear"]


def test_advance_stops_at_each_timer_on_its_way(h):
    times = []
    saga = Saga("s", Sleep("one", 10), step("a", lambda ctx: times.append(h.now)), Sleep("two", 10), deadline=50)
    began, instance = h.now, saga.start()
    h.advance(timedelta(minutes=1))
    assert instance.state == "COMPLETED"
    assert (times[0] - began, h.now - began) == (timedelta(seconds=10), timedelta(seconds=60))


@pytest.mark.parametrize(("when", "effects"), [("before", ["undo_a"]), ("after", ["a", "undo_a"])])
@pytest.mark.parametrize(("plant", "reason"), [(Harness.fail, "error"), (Harness.crash, "timed_out")])
def test_a_planted_failure_strikes_before_or_after_the_function(h, plant, reason, when, effects):
    plant(h, "a", when=when)
    instance = Saga("s", step("a")).start()
    h.finish()
    assert (instance.reason, Effect.of(instance)) == (reason, effects)


def test_a_planted_failure_strikes_so_many_times_and_in_one_direction(h):
    h.fail("a", ConnectionError, times=2)
    h.fail("a", when="after", compensation=True)
    h.fail("b", Reject())
    instance = Saga("s", step("a", retry=Retry(5)), step("b")).start()
    h.finish()
    assert h.calls == ["a", "undo_a", "undo_a"]
    assert [entry.error for entry in instance.history][:3] == ["ConnectionError", "ConnectionError", ""]


def test_stubs_replace_actions_and_compensations(db):
    seen = []
    stubs = {"a": "canned", "b": lambda ctx: ctx.results["a"] * 2, "undo_a": seen.append, "undo b": seen.append}
    with Harness(stubs) as h:
        h.fail("c", Reject())
        instance = Saga("s", step("a"), step("b"), step("c")).start()
        h.run()
    assert [ctx.result for ctx in seen] == ["cannedcanned", "canned"] and Effect.of(instance) == []


def test_a_step_s_name_never_means_a_compensation_whose_function_has_it_too(h):
    credit = named("credit", lambda ctx: Effect.record(ctx, "credited back"))
    h.stubs["credit"] = "stubbed"
    h.fail("credit", Reject(), times=2)
    instance = Saga("s", step("debit", compensate=credit), Step(credit)).start()
    h.run()
    assert (instance.state, Effect.of(instance)) == ("COMPENSATED", ["debit", "credited back"])
    assert h.calls == ["debit", "undo debit"]


def test_a_remote_step_s_stub_may_be_the_other_service_s_task(h):
    @Celery(set_as_current=False).task(name="sums.add", shared=False)
    def add(x, y):
        return x + y

    h.stubs["sums.add"] = add
    instance = Saga("s", Step(Remote("sums.add", kwargs=lambda ctx: {"x": 1, "y": 2}), name="sum")).start()
    h.run()
    assert instance.results == {"sum": 3}


def test_a_misspelt_name_is_refused(h):
    Saga("s", step("charge_card"))
    h.fail("charge_crad")
    with pytest.raises(LookupError, match='Did you mean "charge_card"'):
        h.run()


def test_misuse_is_refused_with_the_remedy(h):
    with pytest.raises(ValueError, match='"before" or "after"'):
        h.fail("a", when="during")
    with pytest.raises(TypeError, match=r"Reject\('declined'\)"):
        h.fail("a", "declined")
    with pytest.raises(RuntimeError, match="inside its block"):
        Harness().run()
    Saga("s", step("a", atomic="other")).start()
    with pytest.raises(LookupError, match='needs the database "other"'):
        h.run()


def test_a_plain_step_s_failed_query_fails_alone_as_on_a_worker(h):
    def insert_twice(ctx):
        Group.objects.create(name="one")
        with pytest.raises(IntegrityError):
            Group.objects.create(name="one")
        Group.objects.create(name="two")
        Group.objects.create(name="two")

    instance = Saga("s", step("a", insert_twice)).start()
    h.run()
    assert instance.state == "COMPENSATED" and "IntegrityError" in instance.last_error
    assert Group.objects.count() == 2


@pytest.mark.parametrize("atomic", [False, True])
def test_a_step_s_on_commit_hook_runs_before_the_next_step(h, atomic):
    hooked = step("a", lambda ctx: transaction.on_commit(lambda: h.calls.append("hook")), atomic=atomic)
    Saga("s", hooked, step("b")).start()
    h.run()
    assert h.calls == ["a", "hook", "b"]


def test_a_failed_assertion_shows_the_history(db):
    with pytest.raises(AssertionError) as failure, Harness() as h:
        h.fail("a", Reject("declined"))
        instance = Saga("s", step("a")).start()
        h.run()
        assert instance.state == "COMPLETED"
    assert failure.value.__notes__ == ["History of s, COMPENSATED (declined):\n  a rejected Rejected: declined"]
