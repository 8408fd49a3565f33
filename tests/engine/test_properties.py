"""Seeded random plans, under random faults in random orders, against the promises."""

import random
from collections import Counter

import pytest

from sagas.core.history import EntryType
from sagas.core.kinds import Kind
from sagas.core.phases import ON_A_WORKER, Phase
from tests.engine.simulation import World


def check_each_decision(world, before, decision):
    plan, after = world.plan, decision.progress
    assert sum(call.undo for call in after.calls) <= 1, "compensations run one at a time"
    assert after.ended or after.calls, "an open saga has something in hand"
    if before.ended:
        assert after.state == before.state, "an ended saga never changes state"
    if before.undo_reason:
        assert (after.undo_reason, after.error_that_began_undo) == (before.undo_reason, before.error_that_began_undo), (
            "the first cause is kept"
        )
    passed = {
        e.step for e in world.history if e.event in (EntryType.SUCCEEDED, EntryType.SKIPPED) and not e.compensation
    }
    for call in after.calls:
        at, old = call.id.node, before.call(call.id)
        just_failed = call.phase is Phase.STUCK and old.phase in (Phase.RUNNING, Phase.RECHECKING) and not call.rejected
        if just_failed and (call.undo or at == plan.on_end):
            assert call.failures >= call.claim.max_attempts, "a person is called only when the budget is spent"
        if call.undo or at == plan.on_end or call.phase not in ON_A_WORKER or (old and old.claim == call.claim):
            continue
        assert call.phase is Phase.CLEANING_UP or not after.undo_reason, (
            "no action starts once the saga has turned back"
        )
        for earlier in plan.predecessors[at]:
            assert plan.nodes[earlier].name in passed, "a step waits for all that come before it"
    if after.undo_reason and any(call.undo for call in after.calls):
        started_since = [call for call in after.calls if call.undo and not before.call(call.id)]
        assert not started_since or len(after.calls) == 1, "running attempts end before anything is compensated"


def check_the_end(world):
    plan, state = world.plan, world.progress.state
    actions = [e.step for e in world.history if e.event is EntryType.SUCCEEDED and not e.compensation]
    undone = [e.step for e in world.history if e.event is EntryType.SUCCEEDED and e.compensation]
    skipped = {e.step for e in world.history if e.event is EntryType.SKIPPED}
    assert max(world.commits.values(), default=0) <= 1, "an atomic call takes effect once"
    assert len(actions) == len(set(actions)), "an action succeeds once"
    assert plan.on_end is None or world.commits[plan.on_end, False] == 1, "on_end runs once"
    assert not (world.cancelled and state == "COMPLETED"), "a cancel that returned True is final"
    resumed = {e.step for e in world.history if e.event is EntryType.RESUMED}

    for at, node in enumerate(plan.nodes):
        if (
            node.kind is Kind.STEP
            and not node.action_policy.database
            and not node.action_policy.retry
            and node.name not in resumed
        ):
            assert all(n <= 1 for (a, undo, _), n in world.claims.items() if a == at and not undo), "at most once"
        if node.kind not in (Kind.STEP, Kind.CHILD):
            continue
        if state == "COMPLETED" and node.name in actions:
            assert at in world.standing and node.name not in undone, "a completed saga keeps its effects"
        elif node.undo_policy or node.pivot:
            assert at not in world.standing, "what did not complete is undone, or put before a person"
        assert state != "COMPLETED" or node.name in actions or node.name in skipped, "no step is left out"
    first_undone = [step for step in dict.fromkeys(undone) if step in actions]
    assert first_undone == [step for step in reversed(actions) if step in undone], "undone in reverse order"


@pytest.mark.parametrize("batch", range(10))
def test_every_saga_ends_completed_or_undone_whatever_happens(batch):
    seen = Counter()
    for seed in range(batch * 300, (batch + 1) * 300):
        rng = random.Random(seed)
        world = World(rng)
        world.observe = lambda before, decision, world=world: check_each_decision(world, before, decision)
        try:
            world.run(storm=rng.randint(0, 250))
            check_the_end(world)
        except AssertionError as error:
            error.add_note("\n".join(map(str, [f"seed {seed}", world.plan.nodes, world.progress, *world.history])))
            raise
        seen.update({world.progress.state, *(entry.event for entry in world.history)})
    assert seen.keys() >= {"COMPLETED", "COMPENSATED", *EntryType}, "the storm reaches every kind of event"
