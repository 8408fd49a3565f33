"""A definition that could not keep the promises is refused at once, and the host's settings are checked."""

from datetime import timedelta
from unittest import mock

import pytest
from celery import current_app
from django.core.checks import run_checks
from django.db import connections

from sagas import Child, DefinitionError, Parallel, Remote, Retry, Saga, Sleep, Step, WaitFor
from sagas.events import subscribe


def act(ctx):
    pass


def other(ctx):
    pass


async def later(ctx):
    pass


REFUSED = [
    (lambda: Saga("s"), "needs 1 to"),
    (lambda: Saga("", Step(act)), "needs a name"),
    (lambda: Saga(Step(act)), "needs a name"),
    (lambda: Saga("s", act), "Wrap a function"),
    (lambda: Saga("s", [Step(act)]), "one by one"),
    (lambda: Saga("s", Step(act), Step(act)), 'two steps named "act". Rename one'),
    (lambda: Saga("s", Parallel(Step(act), WaitFor("act"))), 'two steps named "act"'),
    (lambda: Saga("s", Step(act, name="on_end")), "reserved"),
    (lambda: Saga("s", Step(act, pivot=True), Step(other, pivot=True)), "two pivots"),
    (lambda: Saga("s", Parallel(Step(act), [Parallel(Step(other, pivot=True))])), "inside a Parallel"),
    (lambda: Saga("s", Step(act), deadline=0), "positive number of seconds"),
    (lambda: Saga("s", Step(act), deadline="15m"), "positive number of seconds"),
    (lambda: Saga("s", Step(act), on_end="close"), "must be a function"),
    (lambda: Saga("s", Step(act), input=type("Opaque", (), {})), "pydantic can validate"),
    (lambda: Saga("s", Step(act), retired=[other]), "Wrap a function"),
    (lambda: Step(None), "Pass it uncalled"),
    (lambda: Step(lambda ctx: None), "name="),
    (lambda: Step(lambda: None, name="a"), "one argument"),
    (lambda: Step(later), "async"),
    (lambda: Step(act, compensate=later), "async"),
    (lambda: Step(act, when=True), "must be a function"),
    (lambda: Step(act, retry=3), "Retry(attempts=5)"),
    (lambda: Step(act, timeout=None), "positive number of seconds"),
    (lambda: Step(act, timeout=float("nan")), "positive number of seconds"),
    (lambda: Step(act, compensate_timeout=timedelta(seconds=-1)), "positive number of seconds"),
    (lambda: Step(act, atomic=1), "database alias"),
    (lambda: Step(act, queue=""), "queue's name"),
    (lambda: Step(act, reaches="COMPLETED"), "a state of the engine"),
    (lambda: Step(act, pivot=True, optional=True), "always runs"),
    (lambda: Step(act, pivot=True, when=other), "always runs"),
    (lambda: Step(act, pivot=True, compensate=other), "never undone"),
    (lambda: Step(Remote("far"), atomic=True), "Remove atomic="),
    (lambda: Step(act, compensate=Remote("far"), atomic=True), "Remove atomic="),
    (lambda: Remote(act), "task's name"),
    (lambda: Remote("far", kwargs={"a": 1}), "must be a function"),
    (lambda: Retry(0), "1 or more"),
    (lambda: Retry(3, delay=-1), "positive number of seconds"),
    (lambda: Parallel(), "at least one branch"),
    (lambda: Parallel(Step(act), []), "at least one step"),
    (lambda: WaitFor("w", on_timeout="skip"), '"compensate" or "continue"'),
    (lambda: Sleep("z", -1), "positive number of seconds"),
    (lambda: Child("ticket"), "takes a Saga"),
    (lambda: Child(Saga("c", Step(act, pivot=True))), "Move them to the parent"),
    (lambda: Child(Saga("c", Step(act), on_end=other)), "Move them to the parent"),
    (lambda: Child(Saga("c", Step(act)), each=[1, 2]), "must be a function"),
    (lambda: Child(Saga("c", Step(act)), each=act, input=act), "both input= and each="),
    (lambda: subscribe(name="n"), "names of its events"),
    (lambda: subscribe("E", name="n")(later), "async"),
]


@pytest.mark.parametrize(("define", "words"), REFUSED, ids=[words for _, words in REFUSED])
def test_a_wrong_definition_is_refused_with_its_remedy(define, words):
    with pytest.raises(DefinitionError) as refusal:
        define()
    assert words in str(refusal.value)


def test_two_modules_cannot_define_one_name():
    def module(path):
        exec(compile("Saga('twin', Step(act))", path, "exec"), dict(globals()))

    module("one.py")
    module("one.py")  # a reload
    with pytest.raises(DefinitionError, match=r"already defined at one\.py:1"):
        module("two.py")


def findings(**options):
    return {each.id: each.msg for each in run_checks(tags=["sagas"], **options)}


def test_stock_settings_pass_the_checks():
    Saga("s", Step(act, atomic="other"), Step(other, timeout=3600))
    assert findings() == {}


def test_an_unknown_database_is_an_error():
    Saga("s", Step(act, atomic="invntory"))
    assert 'Step "act" of saga "s" uses the unknown database "invntory"' in findings()["sagas.E001"]


def test_any_database_but_postgresql_and_sqlite_is_an_error():
    with mock.patch.object(connections["default"], "vendor", "mysql"):
        assert "mysql" in findings()["sagas.E002"]


def test_a_misspelt_setting_is_an_error(settings):
    settings.SAGAS = {"HANDOFF": False}
    assert "HANDOFF" in findings()["sagas.E003"]


def test_a_time_limit_is_asked_for_and_must_outlast_every_timeout():
    Saga("s", Step(act, timeout=20, compensate=other, compensate_timeout=90), WaitFor("w", timeout=9_000))
    assert "sagas.W002" in findings(include_deployment_checks=True)
    with mock.patch.dict(current_app.conf.changes, task_time_limit=30):
        assert findings() == {
            "sagas.W001": 'Step "act" of saga "s" may take 90 s, but Celery\'s task_time_limit is 30 s.'
        }
        assert "sagas.W002" not in findings(include_deployment_checks=True)


@pytest.mark.parametrize(
    "source",
    [
        "def payout(function): return Saga('payout', Step(function))\nfirst = payout(act)\nsecond = payout(other)",
        "for function in (act, other): Saga('payout', Step(function))",
        "def listen(function): subscribe('E', name='payout')(function)\nlisten(act)\nlisten(other)",
    ],
    ids=["helper", "loop", "subscriber"],
)
def test_one_module_cannot_define_one_name_twice(source):
    with pytest.raises(DefinitionError, match='"payout" is already defined'):
        exec(compile(source, "payouts.py", "exec"), dict(globals()))


def test_a_definition_that_was_replaced_cannot_start_its_successor_s_code(h):
    first, second = Saga("payout", Step(act)), Saga("payout", Step(other, name="act"))
    with pytest.raises(DefinitionError, match='"payout" was defined again'):
        first.start()
    parent = Saga("parent", Child(first)).start()
    h.finish()
    assert (parent.state, h.calls, second.start().state) == ("COMPENSATED", [], "STARTED")
