import json

import pytest
from django.core.management import CommandError, call_command

from sagas import Child, Parallel, Remote, Saga, Sleep, Step, WaitFor
from sagas.events import publish, subscribe
from sagas.execution import runtime
from sagas.models import PeriodicRun, QueueMark, SagaInstance
from sagas.recovery import sweep
from tests.engine.console.helpers import OVERVIEW, nothing, text


@pytest.fixture
def problems(h, capsys):
    """What `status` complains of, just after a sweep unless `swept` says how long ago that was."""

    def status(swept=0):
        PeriodicRun.objects.update_or_create(name="sweep", defaults={"at": runtime.current.now() - swept})
        try:
            call_command("sagas", "status", "--json")
        except CommandError as error:
            assert error.returncode == 1
            return " ".join(json.loads(capsys.readouterr().out)["problems"])
        assert json.loads(capsys.readouterr().out)["ok"]
        return ""

    return status


def test_status_fails_for_a_failed_saga_and_for_a_stale_sweep(problems, stuck, cli):
    assert problems() == ""
    assert "The sweep last ran 2 min ago" in problems(swept=120)
    stuck()
    assert "in need of a person: 1" in problems()


def test_status_fails_for_a_queue_that_nobody_serves_while_a_saga_waits_in_it(problems, h, admin_client):
    QueueMark.objects.create(name="gpu", unanswered_since=runtime.current.now() - 60)
    assert problems() == ""
    Saga("render", Step(nothing, queue="gpu")).start()
    assert problems() == ""  # that marker may have been lost, and this saga has only just come
    h._world.clock += 31
    assert 'Nobody serves queue "gpu"' in problems()
    assert 'Nobody serves queue "gpu"' in text(admin_client.get(OVERVIEW))


@pytest.mark.django_db(databases="__all__")
def test_status_fails_for_a_database_that_was_never_reached_and_the_sweep_goes_on(problems, outage):
    subscribe("Placed", name="listener")(nothing)
    with outage():
        sweep.sweep()
        assert problems() == 'Database "other" does not answer, so its events wait.'
    assert problems() == ""


def test_status_fails_for_a_stored_step_that_the_code_lacks_until_it_is_retired(problems, h, admin_client):
    old = Step(nothing, name="old")
    instance = Saga("deployed", WaitFor("go"), old).start()
    Saga("deployed", Step(nothing))
    assert "lacks: old." in problems()
    instance.signal("go")
    assert "lacks: old." in text(admin_client.get(OVERVIEW))
    Saga("deployed", Step(nothing), retired=[old])
    assert problems() == ""


def test_list_filters_and_show_tells_the_story(cli, h, checkout, stuck):
    failed, _ = stuck("order-1"), checkout.start(key="order-2")
    h.run()
    assert [saga["key"] for saga in cli("list", "--json")] == ["order-2", "order-1"]
    assert [saga["id"] for saga in cli("--json", "list", "--state", "failed")] == [str(failed.id)]
    assert len(cli("list", "--limit", 1, "--json")) == 1
    assert "undo charge  undo charge: RuntimeError: The bank is down" in cli("list", "--state", "open")
    assert "resume, resolve" in cli("show", "order-1")
    assert cli("show", failed.id, "--json")["history"][-1]["event"] == "stuck"


def test_users_text_cannot_steer_the_terminal(cli, stuck):
    stuck("key\x1b[2J", "one\x1b[2J\rtwo")
    for printed in (cli("list"), cli("show", "key\x1b[2J")):
        assert "\\x1b[2J" in printed and not {"\x1b", "\r"} & set(printed)


def test_each_action_works_and_records_who(cli, h, checkout, stuck):
    resumed, resolved = stuck(), stuck()
    h.fail("charge")
    approve = Saga("approve", WaitFor("approval"))
    retried, signalled, cancelled = everyone = checkout.start(), approve.start(), approve.start()
    h.run()
    everyone += (resumed, resolved)
    commands = (["retry"], ["signal", "approval", "--payload", "7"], ["cancel"], ["resume"])
    for instance, (name, *more) in zip(everyone, (*commands, ["resolve", "undo charge", "--happened"]), strict=True):
        cli(name, instance.id, *more, "--actor", "on-call", "--note", "why")
        assert instance.history.filter(actor="on-call", note="why").count() == 1
    h.run()
    assert (retried.state, signalled.results) == ("COMPLETED", {"approval": 7})
    assert {cancelled.state, resumed.state, resolved.state} == {"COMPENSATED"}


@pytest.mark.parametrize(
    ("arguments", "why"),
    [
        (["show", "nobody"], "No saga has the id or key"),
        (["cancel", "k"], "already being undone"),
        (["resolve", "k", "charge"], "--happened"),
        (["resolve", "k", "ship", "--happened"], "Stuck steps: charge"),
        (["resolve", "k", "charge", "--happened", "--result", "ch_1"], "not JSON"),
        (["signal", "k", "approval"], "no WaitFor named"),
        (["diagram", "chekout"], "There are: checkout"),
        (["prune"], "RETENTION"),
    ],
)
def test_a_refusal_names_its_cause_and_changes_nothing(cli, stuck, arguments, why):
    instance = stuck("k")
    with pytest.raises(CommandError, match=why):
        cli(*arguments)
    assert instance.history.last().event == "stuck"


@pytest.mark.parametrize("action", ["resume", "retry", "cancel", "resolve go --happened", "signal go"])
def test_every_action_refuses_a_row_that_cannot_be_read(cli, h, action):
    Saga("s", WaitFor("go")).start(key="k")
    SagaInstance.objects.update(progress="{")
    name, *more = action.split()
    with pytest.raises(CommandError, match="cannot read this saga's row"):
        cli(name, "k", *more)


def test_a_diagram_has_every_construct_and_both_ways_out_of_a_condition(cli):
    ticket = Saga("ticket", Step(nothing))
    Saga(
        "trip",
        Parallel(Step(Remote("air.book"), compensate=Remote("air.void")), WaitFor("ok", timeout=60, when=bool)),
        Child(ticket, each=list),
        Sleep("end", 7200),
        Step(nothing, pivot=True, atomic=True),
    )
    assert [line.strip() for line in cli("diagram", "trip").splitlines()] == [
        *("flowchart TD", 'start(["trip"])'),
        *('n0["air.book<br>remote air.book"]', 'n0 -. undo .-> u0("air.void")', "start --> n0"),
        *('n1{"ok (condition)"}', "start --> n1", 'n2[/"ok<br>waits for a signal, up to 1 min"/]', "n1 -->|yes| n2"),
        *('n3[["ticket<br>child ticket, one for each item"]]', 'n3 -. undo .-> u3("undo the children")'),
        *("n0 --> n3", "n2 --> n3", "n1 -->|no| n3", 'n4[/"end<br>sleeps 2 h"/]', "n3 --> n4"),
        *('n5{{"nothing<br>atomic, pivot"}}', "n4 --> n5", "n5 --> done", 'done(["COMPLETED"])'),
    ]


def test_a_diagram_shows_who_listens_to_what_and_what_they_were_seen_to_publish(cli, h):
    subscribe("Placed", name="reserve", on_reject='Sold"Out')(lambda ctx: ctx.publish("Reserved"))
    publish("Placed", {}, correlation="c")
    h.run()
    assert [line.strip() for line in cli("diagram").splitlines()[1:]] == [
        'n0(["Placed"]) --> n1["reserve"]',
        'n1["reserve"] -->|rejects| n2(["Sold#34;Out"])',
        'n1["reserve"] -.-> n3(["Reserved"])',
    ]
