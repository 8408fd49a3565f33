"""The table of a call's phases, and the diagram that is drawn from it."""

import pytest

from sagas.core import phases
from sagas.core.calls import Call, CallId
from sagas.core.phases import MOVES, IllegalMove, Move, Phase
from tests.engine.pages import blocks

USUAL = set(MOVES) - phases.IN_CLEANUP - phases.BEHIND_A_FAILED_CHILD


def state_diagram(group):
    """Every move from these phases."""

    def name(phase):
        return "[*]" if phase in (Phase.NEW, Phase.SETTLED) else phase

    moves = [(old, move, new) for old in MOVES if old in group for move, new in MOVES[old].items()]
    return (
        "\n    ".join(["stateDiagram-v2", *(f"{name(old)} --> {name(new)}: {move}" for old, move, new in moves)]) + "\n"
    )


@pytest.mark.parametrize("group", [USUAL, phases.IN_CLEANUP, phases.BEHIND_A_FAILED_CHILD])
def test_the_docs_show_the_table(group):
    shown = [text for _, text in blocks("docs/architecture.md", "mermaid")]
    assert state_diagram(group) in shown, f"Put this in docs/architecture.md:\n{state_diagram(group)}"


def reachable_from(phase):
    found = {phase}
    while more := {new for old in found for new in MOVES.get(old, {}).values()} - found:
        found |= more
    return found


def test_every_phase_can_be_reached_and_left():
    assert reachable_from(Phase.NEW) == set(Phase)
    assert all(Phase.SETTLED in reachable_from(phase) for phase in Phase)


def test_every_stored_phase_has_one_thing_that_it_waits_for():
    """Otherwise neither a worker, the sweep nor a person would know to move it on."""
    groups = (phases.IN_A_QUEUE, phases.ON_A_WORKER, phases.BETWEEN_ATTEMPTS, phases.IN_A_WAIT, {Phase.STUCK})
    assert sorted(phase for group in groups for phase in group) == sorted(set(Phase) - {Phase.NEW, Phase.SETTLED})


def test_a_move_that_is_not_in_the_table_changes_nothing():
    call = Call(CallId(0), phase=Phase.RUNNING)
    with pytest.raises(IllegalMove, match="running cannot claim"):
        call.move(Move.CLAIM)
    assert call.phase is Phase.RUNNING
