"""A function whose body did not run never counts as having run."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial, wraps
from itertools import starmap

import pytest
from asgiref.sync import async_to_sync
from celery import shared_task

from sagas import Child, DefinitionError, Reject, Remote, Retry, Saga, Step, WaitFor
from sagas.events import publish, subscribe
from sagas.models import SagaInstance
from sagas.testing import explore
from tests.engine.behaviour.helpers import COMPLETED, ending, raising, step


def logged(function):
    """An ordinary decorator, which hides what kind of function is under it."""

    @wraps(function)
    def call(*args):
        return function(*args)

    return call


async def coroutine(ctx):
    pass


async def async_generator(ctx):
    yield


def generator(ctx):
    yield


@shared_task(name="lab.refund")
def refund_task(order):
    pass


class AsyncClient:
    async def __call__(self, ctx):
        pass


DOES_NOTHING = {
    "async def": logged(coroutine),
    "async generator": logged(async_generator),
    "generator": logged(generator),
    "context manager": contextmanager(generator),
    "list of coroutines": lambda ctx: [coroutine(ctx), coroutine(ctx)],
    "set of coroutines": lambda ctx: {coroutine(ctx)},
    "dict of coroutines": lambda ctx: {"refund": coroutine(ctx)},
    "starmap": lambda ctx: starmap(print, ["ab"]),
    "built-in method left uncalled": lambda ctx: [].clear,
    "map": lambda ctx: map(print, "ab"),
    "function left uncalled": lambda ctx: generator,
    "signature left unsent": lambda ctx: refund_task.s(1),
}
EACH_KIND = pytest.mark.parametrize("function", DOES_NOTHING.values(), ids=DOES_NOTHING)


@EACH_KIND
@pytest.mark.parametrize("atomic", [False, True])
def test_a_compensation_that_did_not_run_needs_a_person(h, function, atomic):
    charge = step("charge", compensate=function, compensate_retry=Retry(2), atomic=atomic)
    instance = Saga("s", charge, step("ship", raising(Reject()))).start()
    h.finish()
    assert instance.state == "FAILED" and "has not been done" in instance.last_error


@EACH_KIND
def test_so_does_an_on_end(h, function):
    instance = Saga("s", step("a"), on_end=function).start()
    h.finish()
    assert instance.state == "FAILED" and "has not been done" in instance.last_error


@EACH_KIND
def test_a_condition_that_did_not_run_is_not_true(h, function):
    instance = Saga("s", step("charge", when=function)).start()
    h.finish()
    assert (ending(instance), h.calls) == (("COMPENSATED", "error"), [])


@EACH_KIND
def test_a_reject_if_that_did_not_run_is_no_refusal(h, function):
    h.stubs["far.charge"] = "charged"
    instance = Saga("s", Step(Remote("far.charge", reject_if=function), compensate=step("a").compensate)).start()
    h.finish()
    assert (ending(instance), h.calls) == (("COMPENSATED", "error"), ["far.charge", "undo_a"])


HIDDEN = logged(coroutine)
PARTS = {
    "action": lambda: Step(HIDDEN),
    "signature": lambda: Step(DOES_NOTHING["signature left unsent"], name="a"),
    "signatures": lambda: Step(lambda ctx: [refund_task.s(1), refund_task.s(2)], name="a"),
    "kwargs": lambda: Step(Remote("far", kwargs=HIDDEN)),
    "input": lambda: Child(Saga("child", step("a")), input=HIDDEN),
    "each": lambda: Child(Saga("child", step("a")), each=HIDDEN),
    "wait": lambda: WaitFor("w", when=HIDDEN),
}


@pytest.mark.parametrize("part", PARTS)
def test_any_other_function_that_did_not_run_fails_its_step(h, part):
    instance = Saga("s", PARTS[part]()).start()
    h.finish()
    assert ending(instance) == ("COMPENSATED", "error") and "has not been done" in instance.last_error


def test_a_subscriber_that_did_not_run_needs_a_person(h):
    subscribe("Aborted", name="refund")(HIDDEN)
    publish("Aborted", {}, correlation="c")
    h.finish()
    assert "has not been done" in SagaInstance.objects.failed().get().last_error


def test_work_that_is_really_done_counts(h):
    done = []

    async def refund(ctx):
        done.append("refund")

    def fail_aside(ctx):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(raising(Reject("aside")), ctx)

    charge = step("charge", lambda ctx: (n for n in (1, 2)), compensate=logged(async_to_sync(refund)))
    instance = Saga("s", charge, step("ship", fail_aside)).start()
    h.finish()
    assert (ending(instance), instance.results, done) == (("COMPENSATED", "aside"), {"charge": [1, 2]}, ["refund"])


def test_a_compensation_fails_with_any_of_its_futures(h):
    def refund_each(ctx):
        with ThreadPoolExecutor(1) as pool:
            return [pool.submit(raising(OSError("down")), ctx)]

    charge = step("charge", compensate=refund_each, compensate_retry=Retry(1))
    instance = Saga("s", charge, step("ship", raising(Reject()))).start()
    h.finish()
    assert instance.state == "FAILED" and "down" in instance.last_error


def test_each_may_be_a_generator(h):
    instance = Saga("s", Child(Saga("child", step("a")), each=generator)).start()
    h.finish()
    assert (ending(instance), h.calls) == (COMPLETED, ["a"])


@pytest.mark.parametrize("which", ["scenario", "check", "meanwhile"])
def test_the_test_kit_passes_nothing_that_it_did_not_run(db, which):
    scenario = {"scenario": HIDDEN, "meanwhile": lambda h: h.meanwhile(partial(HIDDEN, None))}.get(which, lambda h: 1)
    with pytest.raises(AssertionError, match="has not been done"):
        explore(scenario, HIDDEN if which == "check" else lambda made: None)


class Refunds(list):
    def __call__(self, ctx):
        self.append(ctx.action_key)


@pytest.mark.parametrize(("function", "words"), [(AsyncClient(), "async"), (Refunds, "a class"), (Refunds(), "false")])
def test_an_object_that_would_not_do_its_work_is_refused(function, words):
    with pytest.raises(DefinitionError, match=words):
        step("a", compensate=function)


@pytest.mark.parametrize(
    "task", [refund_task, refund_task.s(), refund_task.delay, partial(refund_task)], ids=lambda t: type(t).__name__
)
def test_a_celery_task_is_refused_in_favour_of_remote(task):
    for define in (
        lambda: Step(task, name="a"),
        lambda: step("a", compensate=task),
        lambda: Saga("s", step("a"), on_end=task),
        lambda: subscribe("E", name="s")(task),
    ):
        with pytest.raises(DefinitionError, match=r'Remote\("lab.refund"'):
            define()
