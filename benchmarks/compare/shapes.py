"""This engine's other shapes, for the growth benchmark: sleeps, locks, children and events."""

import time

from benchmarks.compare.models import Effect, insert
from benchmarks.compare.ours import ENDS, OPEN, call, start, workers
from sagas import Child, Saga, Sleep, Step
from sagas.events import subscribe

__all__ = ["ENDS", "OPEN", "start", "workers"]

LENGTHS = {n: Saga(f"line{n}", *(Step(call(1), name=f"step{i}", atomic=True) for i in range(n))) for n in (100, 1000)}
one_step = Saga("one_step", Step(call(1), atomic=True))
sleeper = Saga("sleeper", Sleep("night", 86_400))
family = Saga("family", Child(one_step, each=lambda ctx: [{"number": 0}] * ctx.input["children"]))


@subscribe("Ping", name="listener", atomic=True)
def listener(ctx):
    insert(-1, round((time.time() - ctx.event.payload) * 1e6))


def heard():
    return list(Effect.objects.filter(saga=-1).order_by("id").values_list("step", flat=True))
