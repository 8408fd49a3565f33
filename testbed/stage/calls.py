"""Runs a step's script, in a worker."""

import os
from dataclasses import dataclass

from django.db import connections

from sagas import Context
from testbed import scripts, world
from testbed.stage import moves


@dataclass
class Call:
    """One attempt at a step or a compensation. Each move is given it."""

    ctx: Context
    name: str  # "charge", or "undo_charge"
    alias: str | None  # the database whose transaction it runs in, if it is atomic

    @property
    def saga(self):
        return self.ctx.saga_id

    @property
    def connection(self):
        return connections[self.alias or "default"]

    def run(self):
        """Make the script's moves. The first to return something ends the call, with that result."""
        ctx = self.ctx
        keys = {"key": ctx.idempotency_key, "action_key": ctx.action_key}
        world.note(self.saga, "began", self.name, attempt=ctx.attempt, release=os.environ.get("RELEASE"), **keys)
        try:
            for name in scripts.names_of_moves(ctx, self.name):
                if (result := getattr(moves, name)(self)) is not None:
                    return result
        finally:
            world.note(self.saga, "left", self.name)
        return ctx.attempt
