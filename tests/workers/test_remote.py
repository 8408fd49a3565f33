"""`Remote` steps, served by a plain Celery app in another process."""

import pytest

from testbed.runs import RELEASED, Run, start

pytestmark = [pytest.mark.together, pytest.mark.on("stock", "recommended-chained")]
INVOICED, VOIDED = ["reserve", "invoice", "ship"], ["reserve", "invoice", "void", "undo_reserve"]


@pytest.fixture(autouse=True)
def billing(cluster, request):
    if request.node not in cluster.started:
        cluster.spawn_billing().ready()


def test_a_service_without_django_or_the_engine_serves_a_step():
    assert start("remote").ends("COMPLETED", INVOICED).results["invoice"] == {"imported": []}


def test_a_remote_refusal_is_not_compensated():
    assert start("remote", invoice=["refuse"]).ends("COMPENSATED", RELEASED).reason == "over_limit"


def test_a_remote_error_is_an_unknown_outcome():
    assert start("remote", invoice=["raise"]).ends("COMPENSATED", VOIDED).reason == "error"


def test_a_repeated_reply_counts_once(cluster):
    run = start("remote", invoice=["repeat"])
    run.ends("COMPLETED")
    cluster.let_sweeps_pass()
    assert [entry.step for entry in run.ends("COMPLETED", INVOICED).history] == INVOICED


def test_a_lost_reply_is_compensated_and_the_task_is_not_sent_again():
    assert start("hasty remote", invoice=["lose"]).ends("COMPENSATED", VOIDED).reason == "timed_out"


def test_a_lost_reply_is_retried_under_the_same_key():
    run = start("dogged remote", invoice=["lose", ""])
    run.ends("COMPLETED")
    keys = [each.key for each in run.notes("began", "invoice")]
    assert len(keys) > len(set(keys)) == 1
    assert "void" not in run.effects


def test_a_late_reply_is_compensated_again():
    run = start("hasty remote", invoice=["late"])
    run.ends("COMPENSATED", ["reserve", "void", "undo_reserve"])
    Run(run.wait(run.release("invoice").instance.children.first).id).ends("COMPENSATED")
    run.ends("COMPENSATED", ["reserve", "void", "undo_reserve", "invoice", "void"])
