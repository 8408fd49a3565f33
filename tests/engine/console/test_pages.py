import html
import json
import re

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django_celery_results.models import TaskResult

from sagas import Child, Parallel, Reject, Retry, Saga, Sleep, Step, WaitFor
from sagas.console import listing
from sagas.events import publish, subscribe
from sagas.models import SagaInstance
from tests.engine.console.helpers import (
    BULK,
    EVENTS,
    LIST,
    OVERVIEW,
    act,
    form_of,
    listed,
    nothing,
    page_of,
    spend,
    text,
)

MARKUP = "\"'><img src=x onerror=alert(1)>"


def test_the_overview_groups_errors_that_differ_only_by_ids_and_each_group_lists_its_own(admin_client, stuck):
    stuck("a", "Charge ch_1001 answered 503"), stuck("b", "Charge ch_2002 answered 503"), stuck("c", "Account closed")
    answer = admin_client.get(OVERVIEW)
    assert [(group.step, group.count) for group in answer.context["stuck"]] == [("undo charge", 2), ("undo charge", 1)]
    failures = {(group.step, group.count) for group in answer.context["failures"]}
    assert failures == {("undo charge", 4), ("ship", 3), ("undo charge", 2)}
    link = html.unescape(re.search(r'href="([^"]*error=[^"]*)"', answer.text)[1])
    assert [saga.key for saga in admin_client.get(link).context["page"].sagas] == ["b", "a"]


def test_a_groups_link_lists_no_saga_of_another_group(admin_client, h):
    errors = [
        "ship: Timeout",
        "reship: Timeout",
        "undo ship: Timeout",
        "ship: TimeoutError",
        "undo charge: Down\nFirst cause: ship: Timeout",
        "ship: Status 503",
        "ship: Status 12",
        "The saga's deadline passed.\nFirst cause: ship: Timeout",
        "",
    ]
    saga = Saga("s", WaitFor("go"))
    for error in errors * 2:
        SagaInstance.objects.filter(id=saga.start().id).update(state="FAILED", last_error=error)
    links = re.findall(r'href="([^"]*error=[^"]*)"', admin_client.get(OVERVIEW).text)
    pages = [admin_client.get(html.unescape(link)).context["page"] for link in links]
    assert [[saga.last_error for saga in page.sagas] for page in pages] == [[error] * 2 for error in errors[::-1]]


@pytest.mark.django_db(databases="__all__")
def test_the_pages_outlast_a_services_outage(admin_client, h, stuck, outage, cli):
    subscribe("Placed", name="listener")(nothing)
    instance = stuck("k")
    with outage():
        assert "undo charge is stuck" in text(admin_client.get(page_of(instance)))
        assert 'Database "other" does not answer' in text(admin_client.get(OVERVIEW))
        assert admin_client.get(EVENTS, {"correlation": "k"}).status_code == 503
        assert "listener" in cli("diagram")


def test_the_chart_counts_each_outcome_in_its_hour(admin_client, h, checkout):
    checkout.start(), checkout.start()
    h.run()
    h.advance(2 * 3600)
    h.fail("reserve", Reject("sold_out"))
    checkout.start()
    h.run()
    hours = admin_client.get(OVERVIEW).context["hours"]
    assert [hour[1:3] for hour in hours[-4:]] == [(0, 0), (2, 0), (0, 0), (0, 1)]


def test_work_that_nobody_takes_is_overdue_and_a_sleep_is_not(admin_client, h, checkout, monkeypatch):
    Saga("nap", Sleep("rest", 3600)).start(key="asleep")
    checkout.start(key="unserved")
    assert listed(admin_client, state=listing.OVERDUE) == []
    monkeypatch.setattr(h._world, "clock", h._world.clock + 60)
    assert listed(admin_client, state=listing.OVERDUE) == ["unserved"]
    assert "1 overdue" in text(admin_client.get(OVERVIEW))


def test_a_row_shows_the_current_step_and_the_error(admin_client, stuck):
    stuck("order-1")
    assert (
        "undo charge is stuck after 2 attempts, and may have happened undo charge: RuntimeError: The bank is down"
        in text(admin_client.get(LIST))
    )


def test_search_finds_a_saga_however_its_id_or_key_is_typed(admin_client, h, checkout):
    wanted, _ = checkout.start(key="order-71"), checkout.start(key="other")
    for typed in (
        wanted.id,
        f" {str(wanted.id).upper()}\n",
        wanted.id.hex,
        str(wanted.id)[:30],
        " order-71 ",
        "order-",
    ):
        assert listed(admin_client, q=typed) == ["order-71"], typed
    for typed in ("%", "order_71", "\0", "x" * 5000):
        assert listed(admin_client, q=typed) == []


@pytest.mark.parametrize("state", ["", "COMPLETED", listing.OPEN, "STARTED"])
@pytest.mark.parametrize("type", ["", "rare"])
def test_pages_list_every_match_once_even_when_read_in_stretches(h, monkeypatch, state, type):
    monkeypatch.setattr(listing, "MAX_SCAN", 4)
    sagas = [Saga(name, WaitFor("go")) for name in ("rare", "common")]
    for number in range(30):  # all at one instant, so every order has ties
        instance = sagas[number % 7 > 1].start()
        if number % 2:
            instance.signal("go")
    states = {"": ("COMPLETED", "STARTED"), listing.OPEN: ("STARTED",)}.get(state, (state,))
    expected = SagaInstance.objects.filter(state__in=states, type__contains=type).order_by("-id")
    selection = listing.Selection(state=state, type=type)
    pages = [selection.page(size=2)]
    while pages[-1].next:
        pages.append(selection.page(pages[-1].next, 2))
    assert [saga for page in pages for saga in page.sagas] == list(expected)


def test_a_mangled_address_is_refused(admin_client):
    for query in ({"after": "x"}, {"after": "x~y", "state": "COMPLETED"}, {"parent": "x"}):
        assert admin_client.get(LIST, query).status_code == 400
    assert admin_client.get(f"{LIST}x/change/").status_code == 404
    assert admin_client.get(EVENTS, {"correlation": "x" * 300}).status_code == 400


def test_a_saga_shows_its_plan_its_tracebacks_and_its_task_result(admin_client, stuck):
    instance = stuck()
    instance.history.filter(step="ship", event="failed").update(task_id="task-1")
    result = TaskResult.objects.create(task_id="task-1")
    answer = admin_client.get(page_of(instance))
    cards = [(card.name, card.state) for card in answer.context["plan"].parts]
    assert cards == [
        ("reserve", "succeeded"),
        ("charge", "undo stuck"),
        ("ship", "compensated"),
        ("confirm", "not run"),
    ]
    assert "Traceback (most recent call last)" in text(answer)
    assert f"/admin/django_celery_results/taskresult/{result.pk}/change/" in answer.text


def test_a_stuck_call_shows_the_keys_to_look_up_at_the_provider(admin_client, h):
    sent = []

    def call_provider(ctx):
        sent.append(ctx.idempotency_key)
        raise ConnectionError

    step = Step(call_provider, name="charge", compensate=call_provider, compensate_retry=Retry(1))
    instance = Saga("pay", step).start()
    h.run()
    instance.resolve("charge", False)
    h.run()
    shown = text(admin_client.get(form_of(instance, "resolve")))
    assert f"key of undo charge: {sent[2]} Idempotency key of charge: {sent[0]}" in shown


def test_branches_conditions_waits_children_and_locks_are_drawn(admin_client, h):
    ticket = Saga("ticket", WaitFor("printed"))
    inner = Parallel(Step(nothing, name="car", when=lambda ctx: False), Sleep("nap", 60))
    trip = Saga("trip", Parallel([Step(nothing, name="hotel"), inner], Child(ticket, each=lambda ctx: [1, 2])))
    holder, waiter = trip.start(key="first", lock="seat-7"), trip.start(lock="seat-7")
    h.run()

    def shape(parts):
        return [[*map(shape, p.branches)] if hasattr(p, "branches") else f"{p.name} {p.state}" for p in parts]

    answer = admin_client.get(page_of(holder))
    branches = [["hotel succeeded", [["car skipped"], ["nap waiting"]]], ["ticket waiting"]]
    assert shape(answer.context["plan"].parts) == ["lock succeeded", branches]
    assert "ticket: 2 STARTED" in text(answer)
    assert len(listed(admin_client, parent=holder.id)) == 2
    assert page_of(holder) in admin_client.get(page_of(holder.children.first())).text
    assert "seat-7 trip first STARTED 1" in text(admin_client.get(page_of(waiter)))


def test_a_long_plan_is_drawn_around_the_step_in_hand_and_its_timeline_in_pages(admin_client, h):
    steps = [Step(nothing, name=f"s{number}") for number in range(400)]
    instance = Saga("long", *steps[:170], WaitFor("here"), *steps[170:]).start()
    h.run()
    latest = admin_client.get(page_of(instance)).context
    assert "here" in [card.name for card in latest["plan"].parts]
    earlier = admin_client.get(page_of(instance), {"before": latest["earlier"]}).context
    assert [moment.step for moment in earlier["timeline"] + latest["timeline"]] == [f"s{n}" for n in range(170)]


def test_a_row_that_the_engine_cannot_read_can_still_be_looked_at(admin_client, stuck, cli):
    instance = stuck()
    SagaInstance.objects.update(progress="{")
    assert "cannot read" in text(admin_client.get(page_of(instance)))
    assert all(admin_client.get(url).status_code == 200 for url in (OVERVIEW, LIST))
    assert cli("show", instance.id, "--json")["actions"] == []


def test_secrets_are_masked_wherever_values_are_shown(admin_client, h, cli):
    @subscribe("Issued", name="listener")
    def listener(ctx):
        pass

    def authorize(ctx):
        ctx.publish("Issued", {"Password": "hush-1"})
        return {"id": "shown-1", "deep": [{"client_secret": "hush-2"}]}

    saga = Saga("vault", Step(authorize), Step(lambda ctx: "hush-3", name="make_token"), WaitFor("approval"))
    instance = saga.start({"user": {"api_key": "hush-4", "name": "shown-2"}}, key="k")
    instance.signal("approval", {"auth": "hush-5"})
    h.run()
    download = admin_client.get(f"{LIST}{instance.id}/download/")
    own = [
        admin_client.get(page_of(instance)).text,
        download.text,
        cli("show", "k"),
        json.dumps(cli("show", "k", "--json")),
    ]
    assert all("shown-1" in each and "shown-2" in each for each in own)
    assert download["Content-Disposition"].startswith("attachment")
    others = [
        admin_client.get(url).text
        for url in (page_of(SagaInstance.objects.get(type="listener")), f"{EVENTS}?correlation=k")
    ]
    assert all("********" in each and "hush" not in each for each in own + others)


def test_markup_stays_text_on_every_page(admin_client, h):
    @subscribe(MARKUP, name="listener", on_reject=f"{MARKUP}!")
    def listener(ctx):
        raise ValueError(MARKUP)

    def echo(ctx):
        ctx.publish(MARKUP, MARKUP, correlation=ctx.input["correlation"])
        return MARKUP

    def refuse(ctx):
        raise Reject(MARKUP)

    saga = Saga("echo", Step(echo, compensate=refuse), Step(refuse))
    instance = saga.start({MARKUP: MARKUP, "correlation": MARKUP}, key=MARKUP, lock=MARKUP)
    h.run()
    instance.resume(actor=MARKUP, note=MARKUP)
    h.run()
    answers = [
        *map(admin_client.get, (OVERVIEW, LIST, EVENTS, *map(page_of, SagaInstance.objects.all()))),
        *(admin_client.get(LIST, {name: MARKUP}) for name in ("q", "type", "error", "state")),
        admin_client.get(EVENTS, {"correlation": MARKUP}),
        admin_client.post(BULK, {"action": "resume", "saga": instance.id}),
        admin_client.get(form_of(instance, "resolve")),
        act(admin_client, instance, "resume", reason=MARKUP),
    ]
    for answer in answers:
        assert "<img" not in answer.text and "&lt;img" in answer.text, answer.request


def test_the_number_of_queries_does_not_grow_with_the_sagas(admin_client, h):
    @subscribe("Made", name="listener")
    def listener(ctx):
        raise ValueError

    child = Saga("child", Step(lambda ctx: ctx.publish("Made", correlation="c"), name="make"), WaitFor("never"))
    parent = Saga("parent", Child(child, each=lambda ctx: range(ctx.input)))

    def queries(size):
        instance = parent.start(size, lock=[f"{size}-{number}" for number in range(size)])
        h.run()
        counts = []
        for url in (OVERVIEW, OVERVIEW, LIST, page_of(instance), EVENTS, f"{EVENTS}?correlation=c"):
            with CaptureQueriesContext(connection) as captured:
                assert admin_client.get(url).status_code == 200
            counts.append(len(captured))
        return counts[1:]

    assert queries(1) == queries(8)


def test_a_flow_is_a_tree_whose_failed_subscribers_can_be_resumed(admin_client, h):
    subscribe("Placed", name="reserve")(lambda ctx: ctx.publish("Reserved"))
    subscribe("Reserved", name="charge", atomic=True)(nothing)
    h.fail("charge", times=3)
    publish("Placed", {}, correlation="order-1")
    h.finish()
    answer = admin_client.get(EVENTS, {"correlation": " order-1 "})
    rows = [(row.depth, row.event.name if row.event else row.saga.state) for row in answer.context["rows"]]
    assert rows == [(0, "Placed"), (1, "COMPLETED"), (2, "Reserved"), (3, "FAILED")]
    assert "Placed reserve Reserved" in text(admin_client.get(EVENTS))

    (failed,) = re.findall(r'name="saga" value="(.*?)"', answer.text)
    seen = admin_client.post(BULK, {"action": "resume", "saga": failed}).context["seen"]
    admin_client.post(BULK, {"action": "resume", "seen": seen, "reason": "fixed"})
    h.run()
    assert SagaInstance.objects.get(id=failed).state == "COMPLETED"


def test_the_deepest_cycle_can_be_drawn(admin_client, h):
    for number in range(6):
        subscribe(f"E{number}", name=f"s{number}")(lambda ctx, to=(number + 1) % 6: ctx.publish(f"E{to}"))
    publish("E0", None, correlation="ring")
    h.run()
    assert "Stopped a cycle" in text(admin_client.get(EVENTS, {"correlation": "ring"}))


@pytest.mark.parametrize("use_tz", [True, False])
def test_times_are_right_in_any_zone_and_numbers_in_any_locale(admin_client, h, checkout, settings, use_tz):
    settings.USE_TZ, settings.TIME_ZONE = use_tz, "Asia/Kolkata"
    settings.LANGUAGE_CODE, settings.USE_THOUSAND_SEPARATOR = "de", True
    instance = checkout.start()
    spend(h, 120)
    assert "Completed 2 min ago" in text(admin_client.get(page_of(instance)))
    assert "1 completed in 24 h" in text(admin_client.get(OVERVIEW))
