"""`Remote` steps, served by a plain Celery app in another process."""

import pytest

from testbed.billing.moves import hold, lose_reply, raise_error, refuse, send_extra_replies, take_effect
from testbed.runs import RELEASED, start
from testbed.scripts import attempts
from testbed.stage.sagas import remote_order, remote_order_with_timeout, remote_order_with_timeout_and_retries

pytestmark = pytest.mark.on("stock", "recommended-chained")
INVOICED, VOIDED = ["reserve", "invoice", "ship"], ["reserve", "invoice", "void", "undo_reserve"]


@pytest.fixture(autouse=True)
def billing(cluster):
    cluster.spawn_billing().ready()


def test_a_service_without_django_or_the_engine_serves_a_step():
    assert start(remote_order).ends("COMPLETED", INVOICED).results["invoice"] == {"imported": []}


def test_a_remote_refusal_is_not_compensated():
    assert start(remote_order, invoice=[refuse]).ends("COMPENSATED", RELEASED).reason == "over_limit"


def test_a_remote_error_is_an_unknown_outcome():
    assert start(remote_order, invoice=[take_effect, raise_error]).ends("COMPENSATED", VOIDED).reason == "error"


def test_a_repeated_reply_counts_once(cluster):
    run = start(remote_order, invoice=[take_effect, send_extra_replies])
    run.ends("COMPLETED")
    cluster.let_sweeps_pass()
    assert [entry.step for entry in run.ends("COMPLETED", INVOICED).history] == INVOICED


def test_a_lost_reply_is_compensated_and_the_task_is_not_sent_again():
    run = start(remote_order_with_timeout, invoice=[take_effect, lose_reply])
    assert run.ends("COMPENSATED", VOIDED).reason == "timed_out"


def test_a_lost_reply_is_retried_under_the_same_key():
    run = start(remote_order_with_timeout_and_retries, invoice=attempts([take_effect, lose_reply], [take_effect]))
    run.ends("COMPLETED")
    keys = [each.key for each in run.calls("invoice")]
    assert len(keys) > len(set(keys)) == 1
    assert "void" not in run.effects


def test_a_late_reply_is_compensated_again():
    run = start(remote_order_with_timeout, invoice=[hold, take_effect])
    run.ends("COMPENSATED", ["reserve", "void", "undo_reserve"])
    run.release("invoice").wait_for_child().ends("COMPENSATED")
    run.ends("COMPENSATED", ["reserve", "void", "undo_reserve", "invoice", "void"])
