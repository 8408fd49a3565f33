import logging
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from unittest import mock

import pytest
from django.core import checks
from django.db import connections, transaction
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from prometheus_client.parser import text_string_to_metric_families

from sagas import Reject, Saga, Step, WaitFor, signals
from sagas.events import subscribe
from sagas.models import HistoryEntry, Notice
from sagas.monitoring import tally, tracing
from sagas.monitoring.logs import SagaFilter
from sagas.testing import Harness
from tests.engine.console.helpers import nothing, page_of, spend

METRICS = "/sagas/metrics"


@pytest.fixture
def scrape(client, settings):
    settings.SAGAS = {"METRICS_TOKEN": "sesame"}

    def get():
        families = text_string_to_metric_families(client.get(METRICS, headers={"Authorization": "Bearer sesame"}).text)
        return {(s.name, *sorted(s.labels.values())): s.value for family in families for s in family.samples}

    return get


def sweep(h, after):
    spend(h, after)
    signals.swept.send(None)


def test_the_metrics_are_off_without_a_token_and_closed_to_any_other(client, settings):
    assert client.get(METRICS, headers={"Authorization": "Bearer "}).status_code == 404
    settings.SAGAS = {"METRICS_TOKEN": "sesame"}
    for header in ("", "Bearer ", "Bearer sesam", "Bearer sésame", "sesame"):
        assert client.get(METRICS, headers={"Authorization": header}).status_code == 401


def test_the_metrics_count_states_durations_and_failures_once(scrape, h, checkout, stuck):
    stuck()
    h.stubs["ship"] = lambda ctx: h.advance(2)
    checkout.start()
    h.run()
    sweep(h, 10)
    checkout.start()
    h._world.clock += 45
    for found in (scrape(), scrape()):
        states = [found["sagas_instances", state] for state in ("FAILED", "COMPLETED", "STARTED", "COMPENSATED")]
        assert states == [1, 1, 1, 0]
        assert found[("sagas_oldest_due_seconds",)] == 45
        assert found[("sagas_sweep_age_seconds",)] == float("inf")
        assert found["sagas_step_failures_total", "charge", "checkout", "compensation", "failed"] == 2
        assert found["sagas_step_failures_total", "action", "charge", "checkout", "failed"] == 0
        ship = ("action", "checkout", "ship")
        assert [found["sagas_step_duration_seconds_bucket", le, *ship] for le in ("1.0", "2.5", "+Inf")] == [1, 2, 2]
        assert found["sagas_step_duration_seconds_sum", *ship] == 2


@pytest.mark.django_db(databases="__all__")
def test_a_database_that_was_never_reached_has_an_infinite_lag_until_it_is_back(scrape, outage):
    subscribe("Placed", name="listener")(nothing)
    with outage():
        assert scrape()["sagas_oldest_unrelayed_seconds", "other"] == float("inf")
    assert scrape()["sagas_oldest_unrelayed_seconds", "other"] == 0


def test_counters_do_not_fall_when_sagas_are_pruned(scrape, h, checkout, settings):
    settings.SAGAS = settings.SAGAS | {"RETENTION": 60}
    checkout.start()
    sweep(h, 120)
    assert not HistoryEntry.objects.exists()
    assert scrape()["sagas_step_duration_seconds_count", "action", "checkout", "ship"] == 1


@pytest.mark.parametrize("seed", range(20))
def test_entries_are_counted_once_in_whatever_order_they_commit(seed):
    rng, totals, visible = random.Random(seed), tally.Tally(0), set()
    for id in rng.sample(range(1, 80), 70):
        visible.add(id)
        if rng.random() < 0.3 or len(visible) == 70:
            unseen = [id for id in sorted(visible) if id > totals.last or any(a <= id <= b for a, b, _ in totals.gaps)]
            totals.count([(id, "t", "s", False, "succeeded", id, 1) for id in unseen], now=0)
    assert totals.steps["t/s/action"].seconds == sum(visible)


@pytest.mark.servers
@pytest.mark.django_db(transaction=True)
def test_an_entry_that_commits_after_later_ones_is_counted_once_by_racing_processes():
    with Harness():
        instance = Saga("t", WaitFor("go")).start()

    def fail_once():
        columns = {"event": "failed", "step": "s", "compensation": False, "attempt": 1, "at": instance.started_at}
        HistoryEntry.objects.create(saga=instance, **columns)

    def elsewhere(work):
        try:
            return work()
        finally:
            connections.close_all()

    with ThreadPoolExecutor(4) as pool:
        with transaction.atomic():
            fail_once()
            pool.submit(elsewhere, fail_once).result()
            assert pool.submit(elsewhere, tally.update).result().steps["t/s/action"].failures["failed"] == 1
        totals = list(pool.map(elsewhere, [tally.update] * 8))
    assert {each.steps["t/s/action"].failures["failed"] for each in totals} == {2}


@pytest.fixture
def admins(settings):
    settings.ADMINS, settings.SAGAS = [("Ops", "ops@example.com")], {"SITE_URL": "https://example.com/"}


def test_failures_are_mailed_in_batches_and_each_once(admins, h, stuck, mailoutbox):
    _, second = stuck(), stuck()
    sweep(h, 0)
    stuck(error="Another\rBcc: x")
    sweep(h, 10)
    assert [mail.subject for mail in mailoutbox] == ["[Django] 2 sagas need a person"]
    assert "2 x checkout, at undo charge: RuntimeError: The bank is down" in mailoutbox[0].body
    assert f"https://example.com{page_of(second)}" in mailoutbox[0].body
    sweep(h, 60), sweep(h, 600)
    assert [mail.subject for mail in mailoutbox[1:]] == ["[Django] 1 saga needs a person"]
    assert "Another\\rBcc" in mailoutbox[1].body


def test_a_saga_that_fails_again_between_two_looks_is_mailed_again(admins, h, stuck, mailoutbox):
    instance = stuck()
    sweep(h, 0)
    Notice.objects.update(version=-1)  # as when something other than a failure has touched the row
    sweep(h, 100)
    assert len(mailoutbox) == 1
    h.fail("charge", times=2, compensation=True)
    instance.resume()
    sweep(h, 100)
    assert len(mailoutbox) == 2
    instance.resume()
    sweep(h, 100)
    assert (len(mailoutbox), Notice.objects.count()) == (2, 0)


@pytest.mark.parametrize("mishap", [OSError, KeyboardInterrupt])
def test_a_mail_is_not_lost_to_an_outage_or_a_crash(admins, h, stuck, mailoutbox, mishap):
    stuck()
    with mock.patch("django.core.mail.EmailMessage.send", side_effect=mishap) as send, suppress(KeyboardInterrupt):
        sweep(h, 0)
    assert (send.call_count, mailoutbox) == (1, [])
    sweep(h, 61)
    assert len(mailoutbox) == 1


def test_signals_follow_each_end_and_failure_and_a_broken_receiver_stops_nothing(h, stuck):
    heard = []

    def receiver(sender, instance, **kwargs):
        heard.append((sender, instance.state))
        raise RuntimeError

    signals.saga_failed.connect(receiver), signals.saga_ended.connect(receiver)
    try:
        stuck().resume()
        h.run()
    finally:
        signals.saga_failed.disconnect(receiver), signals.saga_ended.disconnect(receiver)
    assert heard == [("checkout", "FAILED"), ("checkout", "COMPENSATED")]


def test_logs_name_the_saga_step_and_attempt_on_one_line(h, stuck, caplog):
    instance = stuck(error="down\nERROR forged")
    records = [(r.levelname, r.saga_step, r.saga_undo, r.saga_attempt) for r in caplog.records if r.name == "sagas"]
    undo = [(level, "charge", True, attempt) for level, attempt in (("WARNING", 1), ("WARNING", 2), ("ERROR", 2))]
    assert records == [("WARNING", "ship", False, 1), *undo]
    line = f"Saga checkout {instance.id}: undo charge (attempt 2) failed after 0 ms: RuntimeError: down\\nERROR forged"
    assert line in caplog.messages


def test_the_filter_names_the_attempt_in_a_steps_own_logs(h, caplog):
    with caplog.filtering(SagaFilter()):
        instance = Saga("s", Step(lambda ctx: logging.getLogger("shop").warning("inside"), name="talk")).start()
        h.run()
        logging.getLogger("shop").warning("outside")
    assert [(r.saga_id, r.saga_step, r.saga_attempt) for r in caplog.records] == [
        (str(instance.id), "talk", 1),
        ("", "", 0),
    ]


@pytest.fixture
def spans(monkeypatch):
    """OpenTelemetry's provider can be set only once in a process, so this one stands in for a test's length."""
    provider, exporter = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    monkeypatch.setattr(tracing, "_tracer", provider.get_tracer("sagas"))
    return exporter.get_finished_spans


def test_one_trace_follows_a_saga_from_the_request_through_retries_and_compensations(spans, h, checkout):
    h.fail("charge", ConnectionError("reset"))
    h.fail("ship", Reject("no_address"))
    with trace.get_tracer_provider().get_tracer("web").start_as_current_span("POST /orders"):
        checkout.start()
    h.finish()
    steps = ("reserve", "charge", "charge", "ship", "undo charge", "undo reserve")
    assert [span.name for span in spans()] == ["start saga", "POST /orders", *(f"checkout {step}" for step in steps)]
    assert len({span.context.trace_id for span in spans()}) == 1
    assert [span.status.description for span in spans() if not span.status.is_ok] == ["ConnectionError: reset"]
    assert (spans()[4].attributes["saga.attempt"], spans()[5].attributes["saga.rejected"]) == (2, "no_address")


def test_each_saga_started_outside_a_request_has_a_trace_of_its_own(spans, h, checkout):
    checkout.start(), checkout.start()
    h.run()
    assert (len(spans()), len({span.context.trace_id for span in spans()})) == (10, 2)


def test_without_a_provider_nothing_is_stored_for_tracing(h):
    assert "trace" not in Saga("s", Step(nothing)).start().progress


@pytest.mark.parametrize("bad", [{"RETENTION": "30d"}, {"RETENTION": 0}, {"RETENTION": -1}, {"METRICS_TOKEN": 7}])
def test_a_bad_setting_fails_the_system_check(settings, bad):
    settings.SAGAS = bad
    (error,) = checks.run_checks(tags=["sagas"])
    assert next(iter(bad)) in error.msg
