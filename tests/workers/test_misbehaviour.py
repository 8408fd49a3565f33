"""Whatever a step does, its saga ends rightly, with an error that a person can read."""

import pytest

from testbed.cluster import FOUR
from testbed.runs import DONE, REFUNDED, RELEASED, start

pytestmark = pytest.mark.together
on_threads_too = pytest.mark.on(*FOUR, "threads")
LEFT_OPEN = "left a transaction open"


def test_a_step_that_always_kills_its_process_has_bounded_attempts_and_harms_no_other():
    killer, bystander = start("hasty plain", ship="effect kill"), start("plain")
    bystander.ends("COMPLETED", DONE)
    killer.ends("COMPENSATED", REFUNDED)
    assert len(killer.notes("began", "ship")) == 3


def test_a_crash_while_compensating_resumes_that_compensation_then_the_earlier_ones():
    run = start("plain", ship="reject", undo_charge=["kill", "effect"])
    run.ends("COMPENSATED", REFUNDED)
    assert len({each.key for each in run.notes("began", "undo_charge")}) == 1


def test_a_crash_between_another_databases_commit_and_the_checkpoint_repeats_nothing():
    run = start("other", charge="effect die_after_commit")
    run.ends("COMPLETED", DONE)
    assert run.names("began") == DONE


@pytest.mark.parametrize(("move", "said"), [("kill", "SIGKILL"), ("exit_at_once", "exited prematurely")])
def test_a_charge_whose_process_dies_is_refunded(move, said):
    assert said in start("plain", charge=f"effect {move}").ends("COMPENSATED", REFUNDED).last_error


@on_threads_too
@pytest.mark.parametrize(
    ("move", "said"),
    [
        ("exit", "SystemExit: 3"),
        ("raise_interrupt", "KeyboardInterrupt"),
        ("raise_cancelled", "CancelledError"),
        ("raise_memory", "MemoryError"),
        ("raise_ignore", "Ignore"),
        ("raise_retry", "Retry"),
        ("raise_megabytes", r"ValueError: head\x00"),
        ("raise_unprintable", "Unprintable"),
        ("return_object", "result['card'] cannot be stored"),
        ("return_nul", "result['card'] contains a NUL"),
        ("return_megabytes", "the limit is 1,000,000"),
        ("leave_atomic_open", LEFT_OPEN),
        ("leave_autocommit_off", LEFT_OPEN),
        ("leave_begin_open", LEFT_OPEN),
    ],
)
def test_a_charge_that_ends_badly_is_refunded_with_a_readable_bounded_error(move, said):
    ended = start("plain", charge=f"effect {move}").ends("COMPENSATED", REFUNDED)
    assert said in ended.last_error
    assert len(ended.last_error) < 1_000
    assert all(len(entry.error + entry.traceback) < 11_000 for entry in ended.history)


@on_threads_too
@pytest.mark.parametrize("mode", ["atomic", "other"])
@pytest.mark.parametrize(
    ("move", "said"),
    [
        ("swallow_database_error", "caught a database error"),
        ("close_connection", "TransactionManagementError"),
        ("return_object", "cannot be stored"),
        ("leave_atomic_open", LEFT_OPEN),
        ("break_a_deferred_constraint", "IntegrityError: duplicate key"),
    ],
)
def test_an_atomic_step_that_ends_badly_is_rolled_back(mode, move, said):
    assert said in start(mode, charge=f"effect {move}").ends("COMPENSATED", RELEASED).last_error


@on_threads_too
@pytest.mark.parametrize("mode", ["atomic", "other"])
def test_a_commit_hook_that_raises_neither_repeats_nor_undoes_its_step(mode):
    start(mode, charge="effect raise_after_commit").ends("COMPLETED", DONE)


@pytest.mark.parametrize("mode", ["atomic", "other"])
@pytest.mark.parametrize("move", ["roll_back_a_savepoint", "stream_locked_rows"])
def test_an_atomic_step_may_do_whatever_works_in_djangos_own_transaction(mode, move):
    ended = start(mode, **dict.fromkeys(DONE, f"effect {move}")).ends("COMPLETED", DONE)
    assert {entry.event for entry in ended.history} == {"succeeded"}


@on_threads_too
@pytest.mark.parametrize("move", ["swallow_database_error", "close_connection"])
def test_a_plain_step_cannot_spoil_its_checkpoint(move):
    start("plain", charge=f"effect {move}").ends("COMPLETED", DONE)
