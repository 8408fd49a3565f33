"""A script says what one step of a saga does. It is a list of moves, which the step makes in order:

    start(order, charge=[take_effect, raise_error])
    start(order, undo_charge=attempts([kill_process], [take_effect]))

The keyword is the step's name, or `undo_` and that name for its compensation. A step with no script takes effect and
returns. The moves are the functions in `testbed.stage.moves`, and in `testbed.billing.moves` for a remote step.
Scripts travel to the workers in the saga's input, as the names of those functions.
"""

from dataclasses import dataclass


@dataclass
class Attempts:
    moves: tuple[list, ...]


def attempts(*moves):
    """A script with a list of moves for each attempt. Later attempts repeat the last list."""
    return Attempts(moves)


def scripted(**scripts):
    """The input of a saga whose steps follow these scripts."""
    return {"scripts": {step: as_names(script) for step, script in scripts.items()}}


def as_names(script):
    each_attempt = script.moves if isinstance(script, Attempts) else [script]
    return [[move.__name__ for move in moves] for moves in each_attempt]


def names_of_moves(ctx, step):
    """What this attempt at the step is to do."""
    each_attempt = ctx.input["scripts"].get(step, [["take_effect"]])
    return each_attempt[min(ctx.attempt, len(each_attempt)) - 1]
