"""Seeded random nested plans on the real store, judged by their effects.

Steps refuse, raise, lose their replies and fail at COMMIT. Messages come in any order, some twice. An operator cancels,
resumes and signals at any moment, also between two queries of a worker. Then the trouble stops, and all must end well.

Each saga's input is its path in the family, such as "root/child3[1]", and an effect is named by that path and its step.
"""

import random
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import count

import pytest
from django.db import connections

from sagas import Child, NotAllowed, Parallel, Reject, Retry, Saga, Sleep, Step, WaitFor
from sagas.models import SagaInstance
from tests.engine.deployment import deployed
from tests.engine.lab.models import Effect

DATABASES = ("default", "other")
FAILED_COMMITS = [f"failed commit in {database}" for database in DATABASES]
MISSING = "a required effect is missing"

pytestmark = pytest.mark.django_db(transaction=True, databases=DATABASES)


# Plans


@dataclass
class Part:
    kind: str  # "step", "wait", "sleep", "child" or "parallel"
    name: str
    database: str | None = None  # of an atomic step
    attempts: int = 0
    pivot: bool = False
    optional: bool = False
    conditional: bool = False
    plan: list["Part"] = field(default_factory=list)  # of a child
    each: int | None = None  # how many children, if the child has each=
    branches: list[list["Part"]] = field(default_factory=list)


def flattened(plan):
    for part in plan:
        if part.kind == "parallel":
            for branch in part.branches:
                yield from flattened(branch)
        else:
            yield part


def outline(plan, indent=""):
    for part in plan:
        options = {name: value for name, value in vars(part).items() if value and name not in ("plan", "branches")}
        yield f"{indent}{options}"
        yield from outline(part.plan, indent + "    ")
        for branch in part.branches:
            yield f"{indent}  branch"
            yield from outline(branch, indent + "    ")


class Planner:
    def __init__(self, rng):
        self.rng, self.numbers = rng, count()

    def nested(self):
        plan = [self.part(depth=2) for _ in range(self.rng.randint(2, 4))]
        if self.rng.random() < 0.5:
            plan.insert(self.rng.randint(0, len(plan)), self.step(pivot=True))
        return plan

    def optional_steps(self):
        """After each failure the saga goes on, often in the same process, so a result that never committed shows."""
        return [self.step(optional=True) for _ in range(self.rng.randint(3, 6))]

    def family_past_the_pivot(self):
        """Its children have to succeed, so `resume` starts the undone ones again while their siblings still run."""
        family = self.new("child", plan=self.child_plan(depth=0), each=self.rng.randint(6, 12))
        return [self.step(pivot=True), family, self.step()]

    def child_plan(self, depth):
        """Its first step is required, so a child that has completed always has an effect to show for it."""
        return [self.step(), *(self.part(depth) for _ in range(self.rng.randint(0, 1)))]

    def part(self, depth):
        rng = self.rng
        weights = {"step": 8, "wait": 1, "sleep": 1, "child": 3 * depth, "parallel": 2 * depth}
        [kind] = rng.choices(list(weights), list(weights.values()))
        conditional, optional = rng.random() < 0.2, rng.random() < 0.35
        if kind == "step":
            return self.step(conditional=conditional, optional=optional)
        if kind == "child":
            plan, each = self.child_plan(depth - 1), rng.choice([None, None, 0, 1, 2, 3])
            return self.new(kind, conditional=conditional, optional=optional, plan=plan, each=each)
        if kind == "parallel":
            branches = [[self.part(depth - 1) for _ in range(rng.randint(1, 2))] for _ in range(2)]
            return self.new(kind, branches=branches)
        return self.new(kind, conditional=conditional)

    def step(self, **options):
        database = self.rng.choice([None, "default", "default", "other"])
        # A plain step always has a retry, or an operator could not resume it once its outcome is unknown.
        attempts = self.rng.choice([1, 1, 2]) if database else 2
        return self.new("step", database=database, attempts=attempts, **options)

    def new(self, kind, **options):
        return Part(kind, f"{kind}{next(self.numbers)}", **options)


def child_paths(path, part):
    if part.each is None:
        return [f"{path}/{part.name}"]
    return [f"{path}/{part.name}[{position}]" for position in range(part.each)]


# One seed's run


class Trial:
    def __init__(self, shape, seed, deployment, seen):
        self.seed, self.deployment, self.seen = seed, deployment, seen
        self.rng = rng = random.Random(seed)
        self.hand_off = rng.random() < 0.8
        self.stormy_moves = rng.randint(30, 100)
        self.plan = shape(Planner(rng))
        if shape is Planner.family_past_the_pivot:  # the odds that give the most resumes among running children
            self.fault_rate, self.cancel_rate, self.stall_rate, self.parents_first = 0.8, 0, 0.6, True
        else:
            self.fault_rate = rng.choice([0.1, 0.3, 0.6])
            self.cancel_rate = rng.choice([0, 0.1, 0.5])
            self.stall_rate = rng.choice([0, 0.3, 0.6])  # at 0 no query is watched, which allows the fastest path
            self.parents_first = rng.random() < 0.3

        self.outside = {}  # plain steps' effects: name -> (idempotency key, receipt)
        self.receipts = count()
        self.returned = set()  # the receipts that an action has returned
        self.waits = {}  # saga type -> the names of its waits
        self.cancelled = set()
        self.queries = Counter()
        self.problems = []  # noted rather than raised, since the engine would take an assertion for a step's error
        self.story = []

    # The definitions

    def define(self, name, plan, **options):
        name = f"seed{self.seed}.{name}"
        self.waits[name] = [part.name for part in flattened(plan) if part.kind == "wait"]
        return Saga(name, *self.define_all(plan, earlier=[]), **options)

    def define_all(self, plan, earlier):
        return [self.define_part(part, [*earlier, *flattened(plan[:at])]) for at, part in enumerate(plan)]

    def define_part(self, part, earlier):
        """`earlier` are the parts whose results this one can count on."""
        when = partial(self.condition, part, earlier) if part.conditional else None
        if part.kind == "parallel":
            return Parallel(*(self.define_all(branch, earlier) for branch in part.branches))
        if part.kind == "wait":
            return WaitFor(part.name, when=when)
        if part.kind == "sleep":
            return Sleep(part.name, 5, when=when)
        if part.kind == "child":
            saga = self.define(part.name, part.plan)
            if part.each is None:
                inputs = {"input": lambda ctx: child_paths(ctx.input, part)[0]}
            else:
                inputs = {"each": lambda ctx: child_paths(ctx.input, part)}
            return Child(saga, name=part.name, when=when, optional=part.optional, **inputs)
        return Step(
            partial(self.action, part, earlier),
            compensate=None if part.pivot else partial(self.compensation, part),
            name=part.name,
            atomic=True if part.database == "default" else part.database or False,
            retry=Retry(part.attempts, delay=0),
            compensate_retry=Retry(2, delay=0),
            pivot=part.pivot,
            optional=part.optional,
            when=when,
        )

    # The code that they run

    def condition(self, part, earlier, ctx):
        self.check_results(ctx, earlier, self.effects())
        return self.is_wanted(ctx.input, part)

    def action(self, part, earlier, ctx):
        name, effects = f"{ctx.input}/{part.name}", self.effects()
        self.check_results(ctx, earlier, effects)
        self.expect(self.is_wanted(ctx.input, part), f"{name} ran, though its condition is false")
        is_spared = part.pivot and self.rng.random() < 0.8  # or too few sagas would get past it
        fault = None if is_spared else self.draw_fault(name, ["refusal", "error", "late error", "late error"])
        if fault == "refusal" and name not in effects:
            raise Reject("refused")
        if fault == "error":
            raise ConnectionError("planted")

        receipt = f"receipt {next(self.receipts)}"
        if part.database:
            self.expect(name not in effects, f"{name} ran again after it had committed")
            Effect.record(ctx, name, receipt, using=part.database)
        else:
            key, receipt = self.outside.setdefault(name, (ctx.idempotency_key, receipt))
            self.expect(key == ctx.idempotency_key, f"{name} took effect under two keys")
        if fault == "late error":
            self.fail_late(part.database)
        self.returned.add(receipt)
        return receipt

    def compensation(self, part, ctx):
        name = f"{ctx.input}/{part.name}"
        receipt = self.effects().get(name)
        if part.database:
            self.expect(receipt, f"{name} was undone, though it had not committed or was undone already")
        if receipt:
            known = receipt if receipt in self.returned else None
            self.expect(ctx.result == known, f"undo {name} saw the result {ctx.result!r}, not {known!r}")
        fault = self.draw_fault(f"undo {name}", ["error", "late error", None, None])
        if fault == "error":
            raise ConnectionError("planted")

        if part.database:
            Effect.objects.using(part.database).filter(name=name).delete()
        elif name in self.outside and self.outside[name][0] == ctx.action_key:
            del self.outside[name]
        if fault == "late error":
            self.fail_late(part.database)

    def on_end(self, instance):
        Effect.objects.create(saga=instance.id, name="on_end", detail=instance.state)
        if self.draw_fault("on_end", ["late error"]):
            self.fail_late("default")

    def draw_fault(self, call, faults):
        fault = self.rng.choice(faults) if self.is_stormy and self.rng.random() < self.fault_rate else None
        self.story.append(f"{call}: {fault or 'runs'}")
        return fault

    def fail_late(self, database):
        """A plain step loses its reply. An atomic one returns as usual, and then its COMMIT fails."""
        if not database:
            raise ConnectionError("planted")
        self.seen.add(f"failed commit in {database}")
        with connections[database].cursor() as cursor:
            cursor.execute("INSERT INTO commit_trap (id, target) VALUES (1, 2)")

    # What is true

    def effects(self):
        """The receipt of each effect that stands now, by name."""
        found = {name: receipt for name, (_, receipt) in self.outside.items()}
        for database in DATABASES:
            found.update(Effect.objects.using(database).values_list("name", "detail"))
        return found

    def is_wanted(self, path, part):
        return not part.conditional or random.Random(f"{self.seed} {path} {part.name}").random() < 0.7

    def true_results(self, path, plan, effects):
        return {part.name: self.true_result(path, part, effects) for part in flattened(plan)}

    def true_result(self, path, part, effects):
        """What the result of a part that is over has to be, going by the effects alone."""
        name = f"{path}/{part.name}"
        if part.kind == "sleep" or not self.is_wanted(path, part):
            return None
        if part.kind == "wait":
            return f"signal for {name}"
        if part.kind == "step":
            return effects.get(name, None if part.optional else MISSING)
        paths = child_paths(path, part)
        left_nothing = not any(effect.startswith(f"{child}/") for child in paths for effect in effects)
        if part.optional and paths and left_nothing:
            return None
        results = [self.true_results(child, part.plan, effects) for child in paths]
        return results[0] if part.each is None else results

    def check_results(self, ctx, earlier, effects):
        # The latest first: reading an older one may refresh what the worker remembers, and so hide a stale result.
        for name, true in reversed(self.true_results(ctx.input, earlier, effects).items()):
            saw = ctx.results.get(name, "nothing")
            self.expect(saw == true, f"{ctx.input}/{ctx.step} saw {saw!r} as the result of {name}, not {true!r}")

    def expect(self, holds, problem):
        if not holds:
            self.problems.append(problem)

    # Workers, beat and the operator

    @property
    def is_stormy(self):
        return self.stormy_moves > 0

    def run(self):
        saga = self.define("root", self.plan, on_end=self.on_end)
        self.root = saga.start("root")
        while self.is_stormy and self.open_sagas():
            self.move()
        self.stormy_moves = 0
        for _ in range(50):
            while self.deployment.messages:
                self.deployment.on_a_worker(self.next_task())
            if not self.open_sagas():
                return
            self.deployment.on_a_worker(self.help_everyone)
            self.deployment.on_a_worker(self.let_time_pass)
        self.problems.append(f"These never ended: {[(each.input, each.state) for each in self.open_sagas()]}")

    def move(self):
        self.stormy_moves -= 1
        if self.deployment.messages and self.rng.random() < 0.7:
            work = self.next_task()
        elif not self.deployment.busy and self.rng.random() < 0.25:  # a stalled attempt is not meant to time out
            work = self.let_time_pass
        else:
            work = self.operate
        self.deployment.on_a_worker(work, self.maybe_stall if self.stall_rate else None)

    def maybe_stall(self, last_query):
        """Let the other workers get on with whatever is due. The rarer the query, the likelier a stall after it."""
        self.queries[last_query] += 1
        chance = self.stall_rate / self.queries[last_query]
        if self.is_stormy and self.rng.random() < chance and self.deployment.messages:
            self.seen.add("stall")
            self.story.append("a worker stalls")
            try:
                for _ in range(self.rng.randint(1, 3)):
                    self.move()
            except Exception as error:
                self.problems.append(f"Another worker raised {error!r}")
            self.story.append("it goes on")

    def next_task(self):
        messages = self.deployment.messages
        if self.parents_first:  # as if the children had a slow queue of their own; ids sort by start
            message = min(messages, key=lambda message: str(message["args"]))
        else:
            message = self.rng.choice(messages)
        messages.remove(message)
        if self.is_stormy and self.rng.random() < 0.05:
            messages.append(message)
        return partial(self.deployment.run_task, message)

    def let_time_pass(self):
        self.deployment.sweep(after_seconds=1000)  # longer than any backoff, so its jitter decides nothing

    def open_sagas(self):
        return list(SagaInstance.objects.filter(type__in=self.waits, ended_at=None).order_by("id"))

    def operate(self):
        if not (sagas := self.open_sagas()):
            return
        if self.rng.random() < self.cancel_rate:
            self.cancel(self.rng.choice(sagas))
        elif failed := [saga for saga in sagas if saga.state == "FAILED"]:
            self.resume(self.rng.choice(failed))
        else:
            self.signal(self.rng.choice(sagas))

    def help_everyone(self):
        for saga in self.open_sagas():
            self.signal(saga)
            if saga.state == "FAILED":
                self.resume(saga)

    def cancel(self, saga):
        self.story.append(f"cancel {saga.input}")
        if saga.cancel("cancelled"):
            self.seen.add("cancel")
            self.cancelled.add(saga.id)

    def resume(self, saga):
        self.story.append(f"resume {saga.input}")
        with suppress(NotAllowed):  # it has moved on, or its child has yet to say that it needs a person
            saga.resume()
            self.seen.add("resume")

    def signal(self, saga):
        for name in self.waits[saga.type]:
            saga.signal(name, f"signal for {saga.input}/{name}")

    # The end

    def judge(self):
        assert not self.problems, self.problems[0]
        self.root.refresh_from_db()
        state, effects = self.root.state, self.effects()
        self.seen.add(state)
        for database in DATABASES:
            names = Counter(Effect.objects.using(database).values_list("name", flat=True))
            assert max(names.values(), default=1) == 1, f"nothing takes effect twice: {names}"
        assert effects.pop("on_end", None) == state, "on_end commits with the final state"
        completed = SagaInstance.objects.filter(type__in=self.waits, state="COMPLETED")
        assert not completed.filter(id__in=self.cancelled), "a cancel that returned True is final"
        if state == "COMPLETED":
            assert self.root.results == self.true_results("root", self.plan, effects), (
                "every effect is kept and counted"
            )
        else:
            assert not effects, "a compensated saga leaves no effect"
            assert not completed, "nor a completed child"


@pytest.fixture
def commit_trap(transactional_db):
    """A table in each database whose foreign key is checked only at COMMIT."""

    def everywhere(sql):
        for database in DATABASES:
            with connections[database].cursor() as cursor:
                cursor.execute(sql)

    target = "target integer REFERENCES commit_trap (id) DEFERRABLE INITIALLY DEFERRED"
    everywhere(f"CREATE TABLE commit_trap (id integer PRIMARY KEY, {target})")
    yield
    everywhere("DROP TABLE commit_trap")


@pytest.fixture
def try_seeds(commit_trap, settings):
    """Run and judge a plan of this shape for each seed. Returns what happened in them, such as "resume"."""

    def try_seeds(shape, seeds):
        seen = set()
        with deployed() as deployment:
            for seed in seeds:
                for database in DATABASES:
                    Effect.objects.using(database).all().delete()
                trial = Trial(shape, seed, deployment, seen)
                settings.SAGAS = {"HAND_OFF": trial.hand_off}
                try:
                    trial.run()
                    trial.judge()
                except AssertionError as error:
                    error.add_note("\n".join([f"Seed {seed}", *outline(trial.plan), *trial.story]))
                    raise
        return seen

    return try_seeds


def test_a_nested_plan_keeps_all_its_effects_or_none(try_seeds):
    seen = try_seeds(Planner.nested, range(100))
    assert seen >= {"COMPLETED", "COMPENSATED", "stall", "cancel", "resume", *FAILED_COMMITS}


def test_a_step_sees_only_results_that_committed(try_seeds):
    seen = try_seeds(Planner.optional_steps, range(100, 140))
    assert seen >= {"COMPLETED", *FAILED_COMMITS}


def test_every_child_is_counted_when_a_family_is_resumed_while_it_changes(try_seeds):
    seen = try_seeds(Planner.family_past_the_pivot, range(200, 230))
    assert seen >= {"COMPLETED", "stall", "resume"}
