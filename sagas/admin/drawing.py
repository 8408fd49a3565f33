"""Lays out one saga's plan: a row of cards, in which a `Parallel` is a stack of rows."""

from dataclasses import dataclass
from itertools import groupby

from sagas.console import words
from sagas.core.plan import Plan
from sagas.core.status import StepStatus
from sagas.models import SagaInstance

MAX_CARDS = 150  # of a very long plan, around the step in hand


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


def draw(instance: SagaInstance, plan: Plan) -> Drawing:
    steps = instance.all_steps()
    in_hand = next((position for position, step in enumerate(steps) if step.call), 0)
    first = max(min(in_hand - MAX_CARDS // 2, len(steps) - MAX_CARDS), 0)
    cards = [_card(plan, step) for step in steps[first : first + MAX_CARDS]]
    return Drawing(_nest(cards, 0), first, len(steps) - first - len(cards))


def _card(plan: Plan, step: StepStatus) -> Card:
    traits = words.traits(plan, step.index) + (["conditional"] if plan.has_condition(step.index) else [])
    undo = words.undo_name(plan, step.index) if step.node.undo_policy else ""
    return Card(words.label(step.name), step.detail, traits, undo, step.node.branch, in_hand=bool(step.call))


def _nest(cards: list[Card], depth: int) -> list[Card | Fork]:
    parts: list[Card | Fork] = []
    for fork, inside in groupby(cards, lambda card: card.branch[depth : depth + 1]):
        if fork:
            branches = groupby(inside, lambda card: card.branch[depth + 1])
            parts.append(Fork([_nest(list(branch), depth + 2) for _, branch in branches]))
        else:
            parts += inside
    return parts
