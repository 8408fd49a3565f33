"""Lays out one saga's plan: a row of cards, in which a `Parallel` is a stack of rows."""

from dataclasses import dataclass
from itertools import groupby

from sagas.console import words
from sagas.core.happenings import Event
from sagas.core.plan import Kind, Plan
from sagas.core.state import Phase, Progress
from sagas.core.view import view
from sagas.models import SagaInstance

MOST = 150  # cards drawn of a very long plan, around the step in hand
PHASES = {Phase.QUEUED: "queued", Phase.BACKOFF: "retrying", Phase.STUCK: "stuck"}


@dataclass
class Card:
    name: str
    state: str
    traits: list[str]
    undo: str
    branch: tuple[int, ...]
    in_hand: bool


@dataclass
class Fork:
    branches: list[list["Card | Fork"]]


@dataclass
class Drawing:
    parts: list[Card | Fork]
    before: int  # steps left out
    after: int


def draw(instance: SagaInstance, plan: Plan, progress: Progress) -> Drawing:
    history = list(instance.history.values_list("step", "event", "compensation"))
    states = {step: "succeeded" for step, event, _ in history if event == Event.SUCCEEDED}  # of the locks and on_end
    states |= {step.name: step.state for step in view(plan, progress, history)}
    latest = {step: event for step, event, _ in history if event != Event.SKIPPED}
    shown = [at for at, node in enumerate(plan.nodes) if node.kind is not Kind.GATE]
    focus = min(progress.calls, default=0)
    first = max(min(sum(at < focus for at in shown) - MOST // 2, len(shown) - MOST), 0)

    def card(at: int) -> Card:
        node, gated = plan.nodes[at], at > 0 and plan.nodes[at - 1].kind is Kind.GATE
        state = states.get(node.name, "pending")
        if call := progress.calls.get(at) or (progress.calls.get(at - 1) if gated else None):
            state = "stuck" if call.blocked else PHASES.get(call.phase, call.phase.value)
            state = f"undo {state}" if call.undo else state
        elif state == "failed" and latest[node.name] in (Event.REJECTED, Event.INTERRUPTED):
            state = latest[node.name]
        elif state == "pending" and (progress.ended or (progress.cause and node.kind is not Kind.END)):
            state = "not run"
        traits = [*words.traits(plan, at), *["conditional"] * gated]
        undo = words.undo_name(plan, at) if node.undo else ""
        return Card(words.label(node.name), state, traits, undo, node.branch, bool(call))

    cards = [card(at) for at in shown[first : first + MOST]]
    return Drawing(_nest(cards, 0), first, len(shown) - first - len(cards))


def _nest(cards: list[Card], depth: int) -> list[Card | Fork]:
    parts: list[Card | Fork] = []
    for fork, inside in groupby(cards, lambda card: card.branch[depth : depth + 1]):
        if fork:
            branches = groupby(inside, lambda card: card.branch[depth + 1])
            parts.append(Fork([_nest(list(branch), depth + 2) for _, branch in branches]))
        else:
            parts += inside
    return parts
