"""What `explore` tries, and that a right saga never fails it."""

import itertools
import random

import pytest
from django.db import transaction

from sagas import Child, Parallel, Reject, Remote, Retry, Saga, Sleep, Step, WaitFor
from sagas.events import publish, subscribe
from sagas.execution import runtime
from sagas.models import Lock, OutboxEvent, SagaInstance
from sagas.testing import SearchCutShort, explore
from sagas.testing.trial import KINDS
from tests.engine.behaviour.helpers import named, raising, step
from tests.engine.kit.conftest import DEEP
from tests.engine.lab.models import Effect

pytestmark = pytest.mark.django_db(databases="__all__")


class Books:
    """A provider that honours keys but bars nothing, and steps that use it rightly."""

    def __init__(self):
        self.held = {}

    def take(self, ctx):
        self.held[ctx.idempotency_key] = ctx.step

    def give_back(self, ctx):
        self.held.pop(ctx.action_key, None)

    def step(self, name, **options):
        if not options.get("pivot"):
            options.setdefault("compensate", named(f"undo_{name}", self.give_back))
        return Step(named(name, self.take), **options)

    def explore(self, saga, completed, depth, arrange=lambda h, instance: None):
        """Explore, checking that all or nothing is held. Returns the endings that were seen."""
        endings = set()

        def scenario(h):
            self.held.clear()
            instance = saga.start()
            arrange(h, instance)
            return instance

        def check(instance):
            endings.add((instance.state, instance.reason))
            assert sorted(self.held.values()) == (sorted(completed) if instance.state == "COMPLETED" else [])

        Saga("the other service", Step(Remote("take"), compensate=Remote("give_back")))
        assert explore(scenario, check, depth=depth, stubs={"take": self.take, "give_back": self.give_back}).complete
        return endings


EVERY_ENDING = {("COMPLETED", ""), *(("COMPENSATED", reason) for reason in ("cancelled", "timed_out", "error"))}


@pytest.fixture
def books():
    return Books()


def test_a_right_saga_passes_with_an_at_most_once_pivot_and_steps_after_it(books):
    saga = Saga("s", books.step("a"), books.step("b", pivot=True), books.step("c", compensate=None), deadline=900)
    assert books.explore(saga, "abc", depth=DEEP) == EVERY_ENDING


@pytest.mark.sqlite
def test_a_right_saga_passes_when_faults_spend_its_budgets(books):
    saga = Saga("s", books.step("a", compensate_retry=Retry(1)), books.step("b", pivot=True, retry=Retry(2)))
    assert books.explore(saga, "ab", depth=2) >= {("COMPLETED", ""), ("COMPENSATED", "error")}


def test_a_pivot_that_refuses_after_an_unknown_attempt_is_no_bug(books):
    saga = Saga("s", books.step("a"), Step(raising(Reject("no")), name="b", pivot=True, retry=Retry(3)))
    assert ("COMPENSATED", "no") in books.explore(saga, "", depth=1)


def test_past_the_pivot_a_child_that_faults_undo_and_a_wait_that_they_outlast_are_no_bugs(books):
    child = Child(Saga("kid", books.step("a"), deadline=30))
    saga = Saga("s", books.step("p", pivot=True), child, WaitFor("ok", timeout=3600))

    def approve(h, instance):
        h.meanwhile(lambda: instance.signal("ok"))

    assert ("COMPLETED", "") in books.explore(saga, "pa", depth=1, arrange=approve)


def test_branches_pass(books):
    saga = Saga("s", Parallel(books.step("a"), books.step("b", when=lambda ctx: True)), deadline=900)
    assert books.explore(saga, "ab", depth=1) == EVERY_ENDING


def test_children_pass(books):
    saga = Saga("s", Child(Saga("kid", books.step("a")), each=lambda ctx: [1, 2]), books.step("b"), deadline=900)
    assert books.explore(saga, "aab", depth=1) == EVERY_ENDING


def test_remote_steps_pass_with_late_lost_and_repeated_replies(books):
    saga = Saga("s", Step(Remote("take"), compensate=Remote("give_back")), deadline=900)
    assert books.explore(saga, ["take"], depth=DEEP) == EVERY_ENDING


def test_a_signal_is_tried_early_in_time_and_too_late(books):
    answers = set()

    def approve(h, instance):
        h.meanwhile(lambda: answers.add((bool(books.held), instance.signal("ok"))))

    saga = Saga("s", books.step("a"), WaitFor("ok", timeout=3600), Sleep("rest", 60))
    assert ("COMPENSATED", "timed_out") in books.explore(saga, "a", depth=1, arrange=approve)
    assert answers >= {(False, True), (True, True), (False, False)}


def test_a_fault_that_changes_only_a_result_is_still_combined_with_others():
    seen = []
    last = Step(lambda ctx: ctx.results["ok"], name="a", compensate=lambda ctx: seen.append(ctx.results["ok"]))
    saga = Saga("s", WaitFor("ok", timeout=60, on_timeout="continue"), last)

    def scenario(h):
        instance = saga.start()
        h.meanwhile(lambda: instance.signal("ok", "signalled"))

    explore(scenario, lambda _: None, depth=2, without=KINDS - {"timer", "error-after"})
    assert set(seen) == {"signalled", None}


def random_saga(books, seed):
    """A right saga of nested constructs, and the steps that it holds once it has completed."""
    dice, numbers = random.Random(seed), itertools.count()

    def part(depth):
        name, kind = (
            f"n{next(numbers)}",
            dice.choice(["parallel", "child"] * depth + ["step", "step", "remote", "sleep"]),
        )
        if kind == "sleep":
            return Sleep(name, 100), []
        if kind == "remote":
            return Step(Remote("take"), name=name, compensate=Remote("give_back"), retry=Retry(2)), [name]
        if kind == "step":
            runs = dice.random() < 0.8
            return books.step(name, retry=Retry(dice.randint(1, 2)), when=lambda ctx: runs), [name] * runs
        (one, held), (other, more) = part(depth - 1), part(0)
        return Parallel(one, other) if kind == "parallel" else Child(Saga(name, one, other)), held + more

    (first, held), (second, more) = part(2), part(0)
    parts = [first, second]
    if dice.random() < 0.5:
        parts.insert(dice.randrange(3), books.step("pivot", pivot=True))
    return Saga("s", *parts, deadline=900), held + more + ["pivot"] * (len(parts) - 2)


@pytest.mark.sqlite
@pytest.mark.parametrize("seed", range(3))
def test_right_sagas_of_any_shape_pass(books, seed):
    assert ("COMPLETED", "") in books.explore(*random_saga(books, seed), depth=1)


def test_atomic_steps_take_effect_exactly_once_in_each_database():
    saga = Saga("s", step("a", atomic="other"), step("b", atomic=True), on_end=lambda instance: None)

    def check(instance):
        for name, alias in (("a", "other"), ("b", "default")):
            undone = ([], [name, f"undo_{name}"])
            assert Effect.of(instance, alias) in ([[name]] if instance.state == "COMPLETED" else undone)

    explore(lambda h: saga.start(), check, depth=DEEP)


def test_sagas_that_share_a_lock_never_overlap():
    saga = Saga("s", step("enter", atomic=True), step("leave", atomic=True))

    def check(_):
        order = list(Effect.objects.order_by("id").values_list("saga", flat=True))
        assert order == sorted(order) and not Lock.objects.exists()

    explore(lambda h: [saga.start(lock="x"), saga.start(lock="x")], check)


def test_events_are_delivered_once_in_every_order_even_when_the_relay_is_lost():
    orders = set()

    @subscribe("Placed", name="first", atomic="other")
    def first(ctx):
        ctx.publish("Reserved")

    for name, event in (("second", "Placed"), ("third", "Reserved")):
        subscribe(event, name=name, atomic=True)(lambda ctx: Effect.record(ctx, ctx.step))

    def check(_):
        orders.add(tuple(Effect.objects.order_by("id").values_list("name", flat=True)))
        assert not OutboxEvent.objects.using("other").filter(relayed=False).exists()

    def scenario(h):
        publish("Placed", {}, correlation="c")

    explore(scenario, check)
    assert orders == {("second", "third"), ("third", "second")}
    assert explore(scenario, check, replay="crash-commit @ commit#1").runs == 1


def test_each_run_starts_from_the_same_databases_and_leaves_nothing():
    saga = Saga("s", step("a", atomic="other"))
    before = runtime.current
    Effect.objects.create(saga="0" * 32, name="there before")

    def scenario(h):
        assert (Effect.objects.count(), Effect.objects.using("other").count()) == (1, 0)
        with transaction.atomic(durable=True):
            saga.start(key="the same")

    assert explore(scenario, lambda _: None).runs > 5
    assert not SagaInstance.objects.exists() and runtime.current is before


def test_depth_zero_is_the_clean_run_and_more_depth_tries_more(books):
    saga = Saga("s", books.step("a", pivot=True))
    runs = [explore(lambda h: saga.start(), lambda _: None, depth=depth).runs for depth in (0, 1, 2, 2)]
    assert 1 == runs[0] < runs[1] < runs[2] == runs[3]


def test_the_run_limit_is_kept_and_told(books):
    saga = Saga("s", books.step("a"))
    with pytest.warns(SearchCutShort, match="limit=5, part of the way through depth 1"):
        report = explore(lambda h: saga.start(), lambda _: None, depth=2, limit=5)
    assert (report.runs, report.complete) == (5, False)


def test_a_scenario_that_differs_between_runs_is_told(books):
    sagas = iter([Saga("first", books.step("a"))])
    other = Saga("other", books.step("b"))
    with pytest.warns(SearchCutShort, match="differs from run to run"):
        explore(lambda h: next(sagas, other).start(), lambda _: None)


@pytest.mark.parametrize(
    ("parts", "words"),
    [
        ([WaitFor("approval")], 's waits for ever at "approval"'),
        ([step("a", raising(KeyError("bug")), pivot=True)], "s is FAILED, and needs a person. a: KeyError"),
        ([Step(Remote("far.away"))], '"far.away" is Remote, so a test must answer for it'),
    ],
)
def test_a_saga_that_cannot_end_by_itself_fails_the_clean_run(parts, words):
    saga = Saga("s", *parts)
    with pytest.raises(AssertionError, match="no fault at all") as failure:
        explore(lambda h: saga.start(), lambda _: None)
    assert words in str(failure.value)


def test_a_failure_planted_for_ever_does_not_keep_the_operator_for_ever():
    saga = Saga("s", step("a", pivot=True), step("b"))

    def scenario(h):
        h.fail("b", times=float("inf"))
        saga.start()

    with pytest.raises(AssertionError, match="s is FAILED"):
        explore(scenario, lambda _: None)


def test_a_check_may_fail_in_pytest_s_way_or_by_returning_false():
    for check in (lambda _: pytest.fail("wrong"), lambda _: False):
        with pytest.raises(AssertionError, match='replay="clean"'):
            explore(lambda h: None, check)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"depth": -1}, "depth must be"),
        ({"without": ["cancle"]}, "no fault called 'cancle'. There are: cancel"),
        ({"replay": "nonsense"}, "replay= takes the string"),
        ({"replay": "lost @ before s/gone#1"}, "never comes to"),
    ],
)
def test_bad_options_are_refused(options, words):
    with pytest.raises(ValueError, match=words):
        explore(lambda h: None, lambda _: None, **options)
