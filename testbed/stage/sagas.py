"""Most sagas here are reserve (atomic), charge, ship (atomic in the other database), and differ in `charge`."""

import os
import time

from sagas import Child, Parallel, Remote, Retry, Saga, Sleep, Step, WaitFor
from sagas.events import subscribe
from testbed import world
from testbed.stage import spy  # noqa: F401
from testbed.stage.models import Account, Effect
from testbed.stage.moves import Performance

SHORT = 3  # seconds: the timeout of a step that is meant to pass it
THRICE, DOGGED, MUCH_LATER = Retry(3, delay=0), Retry(50, delay=0), Retry(2, delay=600)


def step(name, atomic="", *, undo=True, **options):
    options = {"timeout": 130, "compensate_timeout": 130, "compensate_retry": THRICE, **options}
    if undo and not options.get("pivot"):
        options["compensate"] = lambda ctx: Performance(ctx, f"undo_{name}", atomic).run()
    retry = options.pop("retry", THRICE if atomic else None)
    return Step(
        lambda ctx: Performance(ctx, name, atomic).run(), name=name, atomic=atomic or False, retry=retry, **options
    )


def order(name, *middle, **options):
    return Saga(name, step("reserve", "default"), *middle, step("ship", "other"), **options)


def record_end(instance):
    world.note(instance.id, "began", "on_end")
    if not world.path(instance.id, "on_end").exists():
        raise RuntimeError("boom")
    Effect.objects.create(saga=instance.id, name="on_end")


for mode, alias in {"plain": "", "atomic": "default", "other": "other"}.items():
    order(mode, step("charge", alias))
    order(f"hasty {mode}", step("charge", alias, timeout=SHORT, retry=Retry(1)))
order("retrying", step("charge", retry=THRICE, compensate_retry=Retry(3, delay=1)))
order("slowly retrying", step("charge", retry=Retry(2, delay=6)))
order("hasty retrying", step("charge", timeout=SHORT, retry=DOGGED, compensate_timeout=SHORT, compensate_retry=DOGGED))
order("beating", step("charge", timeout=2 * SHORT))
order("pivot", step("charge", pivot=True))
order("hasty pivot", step("charge", pivot=True, timeout=SHORT))
order("deadline", step("charge", retry=MUCH_LATER), deadline=12)
order("ending", step("charge"), on_end=record_end)
order("waiting", step("charge"), WaitFor("go"))
order("approval", WaitFor("approval", timeout=SHORT))
order("napping", Sleep("nap", SHORT), step("charge", retry=MUCH_LATER), deadline=3600)
order("hibernating", Sleep("winter", 86_400))
order("routed", step("charge", queue="elsewhere"))
order("family", Child(order("kid", step("charge")), each=lambda ctx: ctx.input["kids"]))
Saga("hasty first", step("charge", timeout=SHORT, retry=DOGGED))
DEADLINES = [0.0001, 0.01, 0.02, 0.04, 0.08, 0.15, 0.3, 0.6, 1.2, 600]
for seconds in DEADLINES:
    order(f"within {seconds}", step("charge"), deadline=seconds)


def define_release(release):
    """The new release moves the pivot, makes a plain step atomic, drops one step and adds another."""
    if release == "old":
        Saga("moved pivot", step("reserve"), step("charge", pivot=True), WaitFor("go"), step("ship"))
        Saga("made atomic", step("charge", retry=MUCH_LATER), step("ship"))
        Saga("reshaped", step("reserve"), WaitFor("go"), step("wrap"), step("ship"))
    else:
        Saga("moved pivot", step("reserve"), step("charge"), WaitFor("go"), step("ship", pivot=True))
        Saga("made atomic", step("charge", "default", retry=MUCH_LATER), step("ship"))
        Saga("reshaped", step("reserve"), WaitFor("go"), step("insure"), step("ship"), retired=[step("wrap")])
        Saga("brand new", step("charge"))


define_release(os.environ.get("RELEASE", "old"))


def meet(ctx):
    """Return at the same instant as the other branch."""
    world.path(ctx.saga_id, ctx.step).touch()
    other, until = world.path(ctx.saga_id, "left" if ctx.step == "right" else "right"), time.monotonic() + 10
    while not other.exists() and time.monotonic() < until:
        time.sleep(0.001)
    world.note(ctx.saga_id, "effect", ctx.step)


Saga("join", Parallel(Step(meet, name="left"), Step(meet, name="right")), step("joined"))


def read_balances(ctx):
    return dict(Account.objects.values_list("name", "balance"))


def posting(name, side, sign):
    """Writes a balance that was read in an earlier transaction, so only the saga's lock keeps it right."""

    def write(ctx, amount):
        account = ctx.input[side]
        Account.objects.filter(name=account).update(balance=ctx.results["read_balances"][account] + amount)

    def post(ctx):
        write(ctx, sign * ctx.input["amount"])
        Performance(ctx, name, "default").run()

    return Step(post, name=name, compensate=lambda ctx: write(ctx, 0), atomic=True, **BRISK)


BRISK = {"timeout": 2, "retry": DOGGED, "compensate_timeout": 2, "compensate_retry": DOGGED}
Saga("transfer", Step(read_balances, atomic=True, **BRISK), posting("debit", "from", -1), posting("credit", "to", 1))


def billing(task, **options):
    def arguments(ctx):
        how = ctx.input.get(task, [""])
        return {"saga": ctx.saga_id, "key": ctx.idempotency_key, "how": how[min(ctx.attempt, len(how)) - 1]}

    return Remote(f"billing.{task}", kwargs=arguments, queue="billing", **options)


for name, options in {"": {}, "hasty ": {"timeout": SHORT}, "dogged ": {"timeout": SHORT, "retry": DOGGED}}.items():
    invoice = billing("invoice", reject_if=lambda result: result.get("refused"))
    order(f"{name}remote", Step(invoice, name="invoice", compensate=billing("void"), **options))


@subscribe("Placed", name="count", atomic="other")
def count(ctx):
    Effect.objects.using("other").create(saga=ctx.event.id, name="counted")
