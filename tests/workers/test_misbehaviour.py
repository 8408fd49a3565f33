"""Whatever a step does, its saga ends rightly, with an error that a person can read."""

import pytest

from testbed.configurations import MAIN_CONFIGURATIONS
from testbed.runs import DONE, REFUNDED, RELEASED, names, start
from testbed.scripts import attempts
from testbed.stage.moves import (
    break_a_deferred_constraint,
    close_connection,
    exit_process,
    kill_process,
    kill_process_after_commit,
    leave_atomic_open,
    leave_autocommit_off,
    leave_begin_open,
    raise_after_commit,
    raise_cancelled_error,
    raise_celery_ignore,
    raise_celery_retry,
    raise_keyboard_interrupt,
    raise_megabytes,
    raise_memory_error,
    raise_system_exit,
    raise_unprintable,
    reject,
    return_megabytes,
    return_nul,
    return_object,
    roll_back_a_savepoint,
    stream_locked_rows,
    swallow_database_error,
    take_effect,
)
from testbed.stage.sagas import atomic_order, order, order_with_timeout, other_database_order

pytestmark = pytest.mark.usefixtures("cluster")
on_threads_too = pytest.mark.on(*MAIN_CONFIGURATIONS, "threads")
in_each_database = pytest.mark.parametrize("saga", [atomic_order, other_database_order], ids=["atomic", "other"])
LEFT_OPEN = "left a transaction open"


def test_a_step_that_always_kills_its_process_has_bounded_attempts_and_harms_no_other():
    killer, bystander = start(order_with_timeout, ship=[take_effect, kill_process]), start(order)
    bystander.ends("COMPLETED", DONE)
    killer.ends("COMPENSATED", REFUNDED)
    assert len(killer.calls("ship")) == 3


def test_a_crash_while_compensating_resumes_that_compensation_then_the_earlier_ones():
    run = start(order, ship=[reject], undo_charge=attempts([kill_process], [take_effect]))
    run.ends("COMPENSATED", REFUNDED)
    assert len({each.key for each in run.calls("undo_charge")}) == 1


def test_a_crash_between_another_databases_commit_and_the_checkpoint_repeats_nothing():
    run = start(other_database_order, charge=[take_effect, kill_process_after_commit])
    run.ends("COMPLETED", DONE)
    assert names(run.calls()) == DONE


@pytest.mark.parametrize(("move", "said"), [(kill_process, "SIGKILL"), (exit_process, "exited prematurely")])
def test_a_charge_whose_process_dies_is_refunded(move, said):
    assert said in start(order, charge=[take_effect, move]).ends("COMPENSATED", REFUNDED).last_error


@on_threads_too
@pytest.mark.parametrize(
    ("move", "said"),
    [
        (raise_system_exit, "SystemExit: 3"),
        (raise_keyboard_interrupt, "KeyboardInterrupt"),
        (raise_cancelled_error, "CancelledError"),
        (raise_memory_error, "MemoryError"),
        (raise_celery_ignore, "Ignore"),
        (raise_celery_retry, "Retry"),
        (raise_megabytes, r"ValueError: head\x00"),
        (raise_unprintable, "Unprintable"),
        (return_object, "result['card'] cannot be stored"),
        (return_nul, "result['card'] contains a NUL"),
        (return_megabytes, "the limit is 1,000,000"),
        (leave_atomic_open, LEFT_OPEN),
        (leave_autocommit_off, LEFT_OPEN),
        (leave_begin_open, LEFT_OPEN),
    ],
)
def test_a_charge_that_ends_badly_is_refunded_with_a_readable_bounded_error(move, said):
    ended = start(order, charge=[take_effect, move]).ends("COMPENSATED", REFUNDED)
    assert said in ended.last_error
    assert len(ended.last_error) < 1_000
    assert all(len(entry.error + entry.traceback) < 11_000 for entry in ended.history)


@on_threads_too
@in_each_database
@pytest.mark.parametrize(
    ("move", "said"),
    [
        (swallow_database_error, "caught a database error"),
        (close_connection, "TransactionManagementError"),
        (return_object, "cannot be stored"),
        (leave_atomic_open, LEFT_OPEN),
        (break_a_deferred_constraint, "IntegrityError: duplicate key"),
    ],
)
def test_an_atomic_step_that_ends_badly_is_rolled_back(saga, move, said):
    assert said in start(saga, charge=[take_effect, move]).ends("COMPENSATED", RELEASED).last_error


@on_threads_too
@in_each_database
def test_a_commit_hook_that_raises_neither_repeats_nor_undoes_its_step(saga):
    start(saga, charge=[take_effect, raise_after_commit]).ends("COMPLETED", DONE)


@in_each_database
@pytest.mark.parametrize("move", [roll_back_a_savepoint, stream_locked_rows])
def test_an_atomic_step_may_do_whatever_works_in_djangos_own_transaction(saga, move):
    script = [take_effect, move]
    ended = start(saga, reserve=script, charge=script, ship=script).ends("COMPLETED", DONE)
    assert {entry.event for entry in ended.history} == {"succeeded"}


@on_threads_too
@pytest.mark.parametrize("move", [swallow_database_error, close_connection])
def test_a_plain_step_cannot_spoil_its_checkpoint(move):
    start(order, charge=[take_effect, move]).ends("COMPLETED", DONE)
