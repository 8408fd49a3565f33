"""How long `explore` takes over a five-step saga on SQLite: python -m benchmarks.explore [--depth N ...]"""

import argparse
import os
import sys

import django
from django.conf import settings
from django.core.management import call_command

from sagas import Retry, Saga, Step

GOALS = {1: 2, 2: 30}  # seconds, by depth


def five_steps():
    """Four plain steps with retries and compensations, which is the most that can go wrong, then the pivot."""
    held, barred = set(), set()

    def take(ctx):
        if ctx.idempotency_key not in barred:
            held.add(ctx.idempotency_key)

    def give_back(ctx):
        barred.add(ctx.action_key)
        held.discard(ctx.action_key)

    saga = Saga(
        "five",
        *(Step(take, name=f"take_{n}", compensate=give_back, retry=Retry(3)) for n in range(4)),
        Step(lambda ctx: None, name="confirm", atomic=True, pivot=True),
        deadline=900,
    )

    def scenario(h):
        held.clear()
        barred.clear()
        return saga.start()

    def check(instance):
        assert len(held) == (4 if instance.state == "COMPLETED" else 0)

    return scenario, check


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--depth", type=int, nargs="+", default=list(GOALS))
    depths = parser.parse_args().depth
    os.environ.pop("DJANGO_SETTINGS_MODULE", None)
    database = {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}
    settings.configure(INSTALLED_APPS=["sagas"], DATABASES={"default": database})
    django.setup()
    call_command("migrate", verbosity=0)
    from sagas.testing import explore

    missed = False
    for depth in depths:
        report, goal = explore(*five_steps(), depth=depth), GOALS.get(depth)
        print(report, f"The goal is {goal} s." if goal else "")
        missed |= bool(goal and report.seconds >= goal)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
