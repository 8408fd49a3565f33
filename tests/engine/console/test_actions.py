import html
import re

import pytest
from django.contrib import admin
from django.db import connections
from django.urls import path
from playwright.sync_api import expect

from sagas import Child, Reject, Retry, Saga, Step, WaitFor
from sagas.admin import register
from sagas.console import listing
from sagas.core.triggers import Tick
from sagas.execution import apply, operations
from sagas.models import SagaInstance
from sagas.storage import store
from sagas.testing import Harness
from tests.engine.console.helpers import BULK, EVENTS, LIST, OVERVIEW, act, form_of, nothing, offered, page_of, text

site = admin.AdminSite(name="ops")
register(site)
urlpatterns = [path("ops/", site.urls)]


def last(instance, event):
    return instance.history.filter(event=event).last()


def in_bulk(client, action, sagas):
    seen = client.post(BULK, {"action": action, "saga": [saga.id for saga in sagas]}).context["seen"]
    return text(client.post(BULK, {"action": action, "seen": seen, "reason": "checked"}))


@pytest.fixture
def browser_page(page):
    yield page
    connections.close_all()  # under Playwright's event loop, Django has opened other connections than the test's


@pytest.mark.servers  # the page asks for news while the worker writes, which SQLite in memory cannot serve
def test_an_operator_takes_a_failed_saga_from_the_overview_to_compensated(
    live_server, admin_user, browser_page, checkout
):
    page = browser_page
    hosts = set()
    page.on("request", lambda request: hosts.add(request.url.split("/")[2]))
    with Harness() as h:
        h.fail("ship")
        h.fail("charge", RuntimeError("<b>The bank</b> is down"), times=2, compensation=True)
        instance = checkout.start(key="order-1")
        h.finish()

        page.goto(f"{live_server.url}/admin/")
        page.get_by_label("Username").fill("admin")
        page.get_by_label("Password").fill("password")
        page.get_by_role("button", name="Log in").click()
        page.get_by_role("link", name="Overview", exact=True).click()
        page.locator("#stuck").get_by_role("link", name="<b>The bank</b> is down").click()
        page.get_by_role("link", name="Resume").click()
        expect(page.locator(".confirm")).to_contain_text("Runs undo charge, undo reserve.")
        page.get_by_label("Reason").fill("The bank is back")
        page.get_by_role("button", name="Resume").click()
        expect(page.locator("h1 .badge")).to_have_text("COMPENSATING", timeout=60_000)
        h.run()
        expect(page.locator("h1 .badge")).to_have_text("COMPENSATED", timeout=60_000)  # with no reload
        expect(page.locator("#timeline")).to_contain_text("admin: The bank is back")
    assert (instance.state, h.calls[-2:]) == ("COMPENSATED", ["refund", "release"])
    assert hosts == {live_server.url.split("/")[2]}


def test_only_legal_actions_are_offered(admin_client, h, checkout, stuck):
    assert offered(admin_client, stuck()) == {"resume", "resolve"}
    h.fail("charge")
    resting = checkout.start()
    h.run()
    assert offered(admin_client, resting) == {"retry", "cancel"}
    assert offered(admin_client, Saga("approve", WaitFor("approval")).start()) == {"signal", "cancel"}
    h.fail("confirm")
    in_doubt, completed = checkout.start(), checkout.start()
    h.run()
    assert offered(admin_client, in_doubt) == {"resolve"}
    assert "runs at most once" in text(admin_client.get(page_of(in_doubt)))
    assert offered(admin_client, completed) == set()
    assert "Nothing was done" in text(admin_client.post(form_of(completed, "cancel"), {"reason": "x"}, follow=True))


def test_cancel_and_retry_say_what_they_do_and_record_who_and_why(admin_client, h, checkout):
    h.fail("charge", times=2)
    retried, cancelled = checkout.start(), checkout.start()
    h.run()
    assert "Runs undo charge, undo reserve." in text(admin_client.get(form_of(cancelled, "cancel")))
    act(admin_client, retried, "retry")
    act(admin_client, cancelled, "cancel", reason="Suspected fraud")
    h.run()
    assert (retried.state, last(retried, "retried").actor) == ("COMPLETED", "admin")
    assert (cancelled.state, cancelled.reason) == ("COMPENSATED", "cancelled")  # the note is not for customers
    assert last(cancelled, "cancelled").note == "Suspected fraud"


@pytest.mark.parametrize(("finding", "state"), [("yes:confirm", "COMPLETED"), ("no:confirm", "COMPENSATED")])
def test_resolving_a_pivot_goes_the_way_that_the_form_said(admin_client, h, checkout, finding, state):
    h.fail("confirm")
    instance = checkout.start()
    h.run()
    choices = dict(admin_client.get(form_of(instance, "resolve")).context["form"].fields["finding"].choices)
    assert state in choices[finding]
    act(admin_client, instance, "resolve", finding=finding, result='{"id": 7}')
    h.run()
    assert instance.state == state
    assert instance.results.get("confirm") == ({"id": 7} if state == "COMPLETED" else None)


def test_a_signal_needs_a_reason_and_json(admin_client, h):
    instance = Saga("approve", WaitFor("approval")).start()
    for bad, why in (
        ({"reason": " "}, "required"),
        ({"payload": "yes"}, "not JSON"),
        ({"payload": "NaN"}, "cannot be"),
    ):
        assert why in text(act(admin_client, instance, "signal", name="approval", **bad))
    assert not instance.history.exists()
    act(admin_client, instance, "signal", name="approval", payload=' {"ok": true} ')
    assert instance.results == {"approval": {"ok": True}}


def test_a_stale_page_cannot_act_even_when_the_saga_looks_the_same(admin_client, h, stuck):
    instance = stuck()
    stale = {"stamp": admin_client.get(form_of(instance, "resolve")).context["stamp"], "reason": "I refunded it"}
    h.fail("charge", times=2, compensation=True)
    instance.resume()
    h.finish()
    answer = admin_client.post(form_of(instance, "resolve"), {**stale, "finding": "yes:charge"})
    assert "has moved on" in text(answer) and "I refunded it" in text(answer)
    assert (instance.state, last(instance, "resolved")) == ("FAILED", None)


def visit(instance):
    """Write the row as the sweep does, though nothing is due."""
    return apply.write([apply.decide_for(store.read(instance.id), Tick())], by_sweep=True)[0]


def test_a_visit_of_the_sweep_does_not_make_a_page_stale(admin_client, h):
    instance = Saga("approve", WaitFor("approval")).start()
    stamp = admin_client.get(form_of(instance, "cancel")).context["stamp"]
    assert visit(instance).row.version > instance.version
    admin_client.post(form_of(instance, "cancel"), {"stamp": stamp, "reason": "x"})
    assert last(instance, "cancelled")


def test_a_parent_is_resumed_through_its_children(admin_client, h):
    book = Step(nothing, name="book", compensate=nothing, compensate_retry=Retry(1))
    h.fail("book", times=3)
    h.fail("book", compensation=True, times=3)
    parent = Saga("parent", Child(Saga("child", book), each=lambda ctx: range(3))).start()
    h.finish()
    assert (parent.state, offered(admin_client, parent)) == ("FAILED", {"resume", "cancel"})
    act(admin_client, parent, "resume")
    h.finish()
    assert parent.state == "COMPENSATED"
    assert [last(child, "resumed").actor for child in parent.children.all()] == ["admin"] * 3


def test_bulk_reports_what_was_applied_and_skipped(admin_client, h, checkout, stuck):
    ready, moving, completed = stuck(), stuck(), checkout.start()
    h.run()
    preview = admin_client.post(BULK, {"action": "resume", "saga": [ready.id, moving.id, completed.id]})
    assert "It applies to 2 and will skip 1" in text(preview)
    confirmed = {"action": "resume", "seen": preview.context["seen"].replace("\n", "\r\n")}
    assert "required" in text(admin_client.post(BULK, confirmed))
    moving.resolve("charge", True)
    report = text(admin_client.post(BULK, {**confirmed, "reason": "The bank is back"}))
    assert "Applied to 1. Skipped 2." in report and "1 skipped: The saga has moved on" in report
    assert [bool(last(each, "resumed")) for each in (ready, moving, completed)] == [True, False, False]


def test_bulk_skips_no_saga_for_a_write_that_did_not_move_it_on(admin_client, h, monkeypatch):
    approve, ask = Saga("approve", WaitFor("approval")), operations.ask
    sagas, touched = [approve.start(), approve.start()], set()

    def ask_after_a_visit_to_each(instance, *more):
        for saga in sagas if instance.id not in touched else ():
            visit(saga)
        touched.add(instance.id)
        return ask(instance, *more)

    monkeypatch.setattr(operations, "ask", ask_after_a_visit_to_each)
    assert "Applied to 2. Skipped 0." in in_bulk(admin_client, "cancel", sagas)


@pytest.fixture
def blocked(h):
    """Makes a parent that is FAILED because each of its children is."""
    child = Saga("child", Step(nothing, name="book", compensate=nothing))
    parent = Saga("parent", Child(child, each=lambda ctx: range(ctx.input)))

    def make(children, saga=parent):
        h.fail("book", times=children)
        h.fail("book", Reject(), compensation=True, times=children)
        instance = saga.start(children)
        h.run()
        assert instance.state == "FAILED"
        return instance

    make.parent = parent
    return make


def test_a_parent_that_moves_on_at_the_last_moment_is_not_resumed(admin_client, blocked, monkeypatch):
    parent, ask = blocked(1), operations.ask

    def ask_after_a_cancel(*arguments):
        monkeypatch.setattr(operations, "ask", ask)
        parent.cancel()
        return ask(*arguments)

    monkeypatch.setattr(operations, "ask", ask_after_a_cancel)
    assert "has moved on" in text(act(admin_client, parent, "resume"))
    assert not last(parent.children.get(), "resumed")


@pytest.mark.sqlite
def test_the_preview_looks_at_each_parents_children_however_many_the_others_have(admin_client, blocked):
    parents = [blocked(1), blocked(1_000), blocked(1)]
    preview = admin_client.post(BULK, {"action": "resume", "saga": [parent.id for parent in parents]})
    assert "It applies to 3 and will skip 0" in text(preview)


def test_a_family_that_is_selected_whole_is_reported_as_resumed(admin_client, h, blocked):
    root = blocked(2, Saga("root", Child(blocked.parent)))
    assert "Applied to 4. Skipped 0." in in_bulk(admin_client, "resume", SagaInstance.objects.failed())
    h.run()
    assert root.state == "COMPENSATED"


def test_selecting_all_begins_at_the_page_that_is_shown(admin_client, h, monkeypatch):
    monkeypatch.setattr(listing, "MAX_SCAN", 2)
    rare, common = (Saga(name, WaitFor("go")) for name in ("rare", "common"))
    sagas = [saga.start() for saga in (common, rare, rare, common, common)]
    further_back = admin_client.get(LIST, {"type": "rare"}).context["page"].next
    shown = admin_client.get(LIST, {"type": "rare", "after": further_back})
    assert "Select all that match from this page on, up to 500" in text(shown)
    target = html.unescape(re.search(f'action="({BULK}.*?)"', shown.text)[1])
    preview = admin_client.post(target, {"action": "cancel", "all": "1"})
    assert [saga for saga, _ in preview.context["rows"]] == sagas[1:3]


def test_selecting_all_keeps_to_the_lists_filter(admin_client, stuck):
    wanted, _ = stuck(error="Timeout"), stuck(error="Account closed")
    query = "state=FAILED&error=undo charge: RuntimeError: Timeout"
    preview = admin_client.post(f"{BULK}?{query}", {"action": "resume", "all": "1"})
    assert [saga for saga, _ in preview.context["rows"]] == [wanted]


@pytest.mark.parametrize("action", ["cancel", "retry", "resume", "resolve", "signal"])
def test_each_action_has_its_own_permission(staff, h, checkout, stuck, action):
    instance = stuck() if action.startswith("res") else Saga("approve", WaitFor("approval")).start()
    if action == "retry":
        h.fail("charge")
        instance = checkout.start()
        h.run()
    client = staff("view", *sorted({"cancel", "retry", "resume", "resolve", "signal"} - {action}))
    assert action not in offered(client, instance)
    assert client.post(form_of(instance, action), {"reason": "x"}).status_code == 403
    assert client.post(BULK, {"action": action, "saga": instance.id}).status_code == 403
    assert offered(staff("view", action), instance) == {action}


def test_every_page_needs_the_permission_to_view(client, staff, stuck):
    instance = stuck()
    urls = (
        OVERVIEW,
        LIST,
        EVENTS,
        BULK,
        page_of(instance),
        f"{LIST}{instance.id}/download/",
        form_of(instance, "resume"),
    )
    assert {client.get(url).url.partition("?")[0] for url in urls} == {"/admin/login/"}
    staff("resume")
    assert {client.get(url).status_code for url in urls} == {403}


def test_nothing_can_be_added_edited_or_deleted(admin_client, stuck):
    instance = stuck()
    before = list(SagaInstance.objects.values())
    for url in (f"{LIST}add/", f"{EVENTS}add/", f"{LIST}{instance.id}/delete/"):
        assert admin_client.post(url, {"post": "yes"}).status_code == 404
    admin_client.post(page_of(instance), {"state": "COMPLETED"})
    admin_client.post(LIST, {"action": "delete_selected", "_selected_action": instance.id, "post": "yes"})
    assert list(SagaInstance.objects.values()) == before


@pytest.mark.urls(__name__)
def test_the_console_works_on_another_admin_site(admin_client, stuck):
    instance = stuck()
    assert f"/ops/sagas/sagainstance/{instance.id}/change/" in admin_client.get("/ops/sagas/overview/").text
