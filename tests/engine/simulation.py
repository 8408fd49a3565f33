"""A small world around `decide`: random plans, workers that do anything a process can, and the effects they leave."""

from collections import Counter
from dataclasses import dataclass
from itertools import count

from sagas import Child, Parallel, Retry, Saga, Sleep, Step, WaitFor, formats
from sagas.core import triggers
from sagas.core.decide import decide
from sagas.core.history import EntryType
from sagas.core.kinds import Kind
from sagas.core.phases import Phase
from sagas.core.progress import Progress
from sagas.definition.registry import plan_of


def nothing(ctx):
    pass


def random_plan(rng):
    names = (f"s{number}" for number in count())
    child = Saga("simulated_child", Step(nothing))

    def maybe(value, chance=0.2):
        return value if rng.random() < chance else None

    def step(**more):
        retry = maybe(Retry(rng.randint(1, 3), delay=rng.choice([0, 1])), 0.6)
        return Step(nothing, name=next(names), atomic=rng.choice([False, False, True, "other"]), retry=retry, **more)

    def part(depth):
        roll, when, optional = rng.random(), maybe(nothing), rng.random() < 0.2
        if roll < 0.15 and depth < 2:
            return Parallel(*(parts(depth + 1, 1, 2) for _ in range(rng.randint(1, 3))))
        if roll < 0.22:
            return WaitFor(next(names), timeout=100, when=when, on_timeout=rng.choice(["compensate", "continue"]))
        if roll < 0.27:
            return Sleep(next(names), 30, when=when)
        if roll < 0.35:
            return Child(child, name=next(names), when=when, optional=optional)
        return step(compensate=maybe(nothing, 0.85), compensate_retry=Retry(2), when=when, optional=optional)

    def parts(depth, fewest, most):
        return [part(depth) for _ in range(rng.randint(fewest, most))]

    steps = parts(0, 1, 4) + ([step(pivot=True), *parts(0, 0, 2)] if rng.random() < 0.5 else [])
    saga = Saga("simulated", *steps, on_end=maybe(nothing, 0.4))
    return plan_of(saga.name, saga.locked_plan_text if rng.random() < 0.2 else saga.plan_text)


@dataclass(eq=False)
class Worker:
    at: int
    call: object
    report: object = None  # set once it has done its work
    late_effect: bool = False
    paused: int = 0  # for this many of its turns


class World:
    def __init__(self, rng):
        self.rng, self.plan, self.now = rng, random_plan(rng), 1000.0
        self.progress = Progress([], deadline=rng.choice([None, None, 1200.0]))
        self.tokens = (f"{number:x}" for number in count(1))
        self.messages, self.workers, self.history = [], [], []
        self.standing = set()  # nodes whose effect is in the world now
        self.commits = Counter()  # of atomic calls, by (node, undo)
        self.claims = Counter()  # by (node, undo, key version)
        self.barriers = {}  # (node, undo) -> "landed", or the last attempt barred
        self.cancelled, self.stormy = False, True
        self.observe = lambda before, decision: None

    def apply(self, *happened):
        before, text = self.progress, formats.dump_progress(self.progress)
        decision = decide(self.plan, before, happened, self.now)
        assert formats.dump_progress(before) == text, "decide changed its argument"
        self.progress = formats.load_progress(formats.dump_progress(decision.progress), formats.CURRENT)
        self.history += decision.entries
        self.messages += [(decision.node(call).name, call.undo, next(self.tokens)) for call in decision.to_send]
        for effect in decision.late_effects:
            if not effect.was_repeated:  # a saga of its own undoes it
                self.standing.discard(effect.call_id.node)
        for claim in happened:
            is_claim = isinstance(claim, triggers.ClaimCall | triggers.ClaimNext)
            if is_claim and (call := self.progress.claimed_with(claim.claimant.token)):
                at = call.id.node
                self.workers.append(Worker(at, call, paused=self.rng.randint(10, 60) * self.chance(0.15)))
                self.claims[at, call.undo, call.key_version] += call.phase is not Phase.CLEANING_UP
        self.observe(before, decision)
        return decision

    def chance(self, odds):
        return self.stormy and self.rng.random() < odds

    def move(self):
        """Let one thing happen."""
        moves = [self.deliver] * 4 * bool(self.messages) + [self.work] * 8 * bool(self.workers)
        if self.stormy or not moves:
            moves += [self.tick, self.outside]
        self.rng.choice(moves)()

    def deliver(self):
        step, undo, message = self.messages.pop(self.rng.randrange(len(self.messages)))
        if self.chance(0.15):
            self.messages.append((step, undo, message))
        if not self.chance(0.1):
            self.apply(triggers.ClaimCall(self.claimant(message), step, undo))

    def claimant(self, message):
        return triggers.Claimant(next(self.tokens), "worker", message, "task")

    def tick(self):
        self.now += self.rng.choice([1, 1, 20, 70, 700 * (not self.stormy)])
        self.apply(triggers.Tick({"": self.now} if not self.messages or self.chance(0.3) else {}))

    def work(self):
        worker = self.rng.choice(self.workers)
        if worker.paused:
            worker.paused -= 1
        elif self.chance(0.07) and not worker.late_effect:  # one that is never reported is beyond any engine
            self.workers.remove(worker)
            if self.chance(0.5):
                self.apply(triggers.Crashed(worker.call.claim.message_id, "killed"))
        elif worker.report:
            self.workers.remove(worker)
            self.checkpoint(worker.report)
        else:
            self.perform(worker)

    def checkpoint(self, report):
        folded = [triggers.ClaimNext(self.claimant(next(self.tokens)), "")] * (self.rng.random() < 0.5)
        return self.apply(report, *folded)

    def perform(self, worker):
        at, call, node = worker.at, worker.call, self.plan.nodes[worker.at]
        key, token, owns = (at, call.undo), call.claim.token, self.progress.claimed_with(call.claim.token)
        worker.report = triggers.Succeeded(token, self.rng.choice(["true", "false"]))
        if self.chance(0.1):
            worker.report = triggers.Failed(token, "before its effect")
        elif call.phase is Phase.CLEANING_UP:
            if call.open_children or self.barriers.get(key) != "landed":
                self.barriers[key] = max(call.attempt, self.barriers.get(key, 0))
                worker.report = triggers.CleanedUp(token)
        elif self.barriers.get(key) == "landed":
            pass
        elif self.chance(0.08) and node.kind is not Kind.LOCK:
            worker.report = triggers.Failed(token, "refused", entry_type=EntryType.REJECTED, reason="refused")
        elif call.claim.database == "default":  # the effect commits with the checkpoint, or not at all
            self.workers.remove(worker)
            if not self.checkpoint(worker.report).refusal:
                self.effect(at, call)
        elif node.kind in (Kind.CHILD, Kind.LOCK):
            if owns:
                self.effect(at, call)
            if self.chance(0.5):
                worker.report = triggers.NotYet(
                    token, "a child is stuck" * (node.kind is Kind.CHILD and self.chance(0.4))
                )
        elif call.claim.database and self.barriers.get(key, 0) >= call.attempt:
            worker.report = triggers.Failed(token, "barred")
        else:
            self.effect(at, call)
            worker.late_effect = not owns
            if call.claim.database:
                self.barriers[key] = "landed"
            if self.chance(0.15):
                worker.report = triggers.Failed(token, "after its effect")

    def effect(self, at, call):
        (self.standing.discard if call.undo else self.standing.add)(at)
        self.commits[at, call.undo] += bool(call.claim.database)

    def outside(self):
        """Signals, wake-ups, cancels, and an operator who tells the truth."""
        if self.chance(0.15):
            self.cancelled |= bool(self.apply(triggers.Cancel()).progress.undo_reason)
        if self.chance(0.2):
            self.apply(triggers.RetryNow())
        for at, node in enumerate(self.plan.nodes):
            call = self.progress.call_at(at)
            if node.kind is Kind.WAIT and self.rng.random() < 0.5:
                self.apply(triggers.Signal(node.name, "1"))
            elif node.kind in (Kind.CHILD, Kind.LOCK) and call and call.phase is not Phase.STUCK:
                self.apply(triggers.Wake(node.name))
            elif (
                call
                and call.phase is Phase.STUCK
                and (self.rng.random() < 0.5 or self.apply(triggers.Resume()).refusal)
            ):
                happened = (at in self.standing) != call.undo and node.kind is Kind.STEP
                self.apply(triggers.Resolve(node.name, happened))

    def run(self, storm):
        self.apply(triggers.Begin())
        for _ in range(storm):
            self.move()
        self.stormy = False
        for _ in range(5_000):
            if self.progress.ended and not self.workers:
                return
            self.move()
        raise AssertionError("The saga never ended.")
