"""The sagas that the worker tests start. Their steps follow scripts: see `testbed.scripts`.

An order is `reserve` (atomic), then `charge`, then `ship` (atomic in the other database). Orders differ in the middle.
"""

import os
import time
from types import SimpleNamespace

from sagas import Child, Parallel, Remote, Retry, Saga, Sleep, Step, WaitFor
from sagas.events import subscribe
from testbed import scripts, world
from testbed.stage import spy  # noqa: F401
from testbed.stage.calls import Call
from testbed.stage.models import Account, Effect

SHORT = 3  # seconds: the timeout of a step that is meant to pass it
LONG = world.PATIENCE + 10  # seconds: the timeout of every other step
ONCE = Retry(1)
THREE_TIMES = Retry(3, delay=0)
UNTIL_IT_WORKS = Retry(50, delay=0)
AGAIN_IN_TEN_MINUTES = Retry(2, delay=600)


def step(name, atomic=None, **options):
    """A scripted step. It has a compensation unless it is a pivot, and three attempts if it is atomic."""
    defaults = {
        "timeout": LONG,
        "retry": THREE_TIMES if atomic else None,
        "compensate_timeout": LONG,
        "compensate_retry": THREE_TIMES,
    }
    if not options.get("pivot"):
        defaults["compensate"] = lambda ctx: Call(ctx, f"undo_{name}", atomic).run()
    return Step(lambda ctx: Call(ctx, name, atomic).run(), name=name, atomic=atomic or False, **defaults | options)


def define_order(name, *middle, **options):
    return Saga(name, step("reserve", atomic="default"), *middle, step("ship", atomic="other"), **options)


# Where the charge takes effect: in the outside world, the engine's database, or the other one.
order = define_order("order", step("charge"))
atomic_order = define_order("atomic_order", step("charge", atomic="default"))
other_database_order = define_order("other_database_order", step("charge", atomic="other"))

# The same three, with one short attempt at the charge.
order_with_timeout = define_order("order_with_timeout", step("charge", timeout=SHORT, retry=ONCE))
atomic_order_with_timeout = define_order(
    "atomic_order_with_timeout", step("charge", atomic="default", timeout=SHORT, retry=ONCE)
)
other_database_order_with_timeout = define_order(
    "other_database_order_with_timeout", step("charge", atomic="other", timeout=SHORT, retry=ONCE)
)
order_with_double_timeout = define_order("order_with_double_timeout", step("charge", timeout=2 * SHORT))

# Retries
order_with_three_attempts = define_order(
    "order_with_three_attempts", step("charge", retry=THREE_TIMES, compensate_retry=Retry(3, delay=1))
)
order_with_slow_retry = define_order("order_with_slow_retry", step("charge", retry=Retry(2, delay=6)))
order_with_timeouts_and_retries = define_order(
    "order_with_timeouts_and_retries",
    step("charge", timeout=SHORT, retry=UNTIL_IT_WORKS, compensate_timeout=SHORT, compensate_retry=UNTIL_IT_WORKS),
)
lone_charge_with_timeout_and_retries = Saga(
    "lone_charge_with_timeout_and_retries", step("charge", timeout=SHORT, retry=UNTIL_IT_WORKS)
)

# Pivots
order_with_pivot = define_order("order_with_pivot", step("charge", pivot=True))
order_with_pivot_and_timeout = define_order("order_with_pivot_and_timeout", step("charge", pivot=True, timeout=SHORT))

# Deadlines. Some of the ten pass before the order can end, and some do not.
order_with_deadline_before_retry = define_order(
    "order_with_deadline_before_retry", step("charge", retry=AGAIN_IN_TEN_MINUTES), deadline=12
)
orders_with_ten_deadlines = [
    define_order(f"order_within_{seconds}", step("charge"), deadline=seconds)
    for seconds in [0.0001, 0.01, 0.02, 0.04, 0.08, 0.15, 0.3, 0.6, 1.2, 600]
]

# Waiting
order_awaiting_go = define_order("order_awaiting_go", step("charge"), WaitFor("go"))
order_awaiting_approval = define_order("order_awaiting_approval", WaitFor("approval", timeout=SHORT))
order_with_short_sleep = define_order(
    "order_with_short_sleep", Sleep("sleep", SHORT), step("charge", retry=AGAIN_IN_TEN_MINUTES), deadline=3600
)
order_with_long_sleep = define_order("order_with_long_sleep", Sleep("sleep", 86_400))

# No worker serves this queue until a test tells it to.
order_charged_elsewhere = define_order("order_charged_elsewhere", step("charge", queue="elsewhere"))

# It starts one `order` for each input in `children`.
order_with_children = define_order("order_with_children", Child(order, each=lambda ctx: ctx.input["children"]))


def raise_until_released(instance):
    world.note(instance.id, "began", "on_end")
    if not world.path(instance.id, "on_end").exists():
        raise RuntimeError("boom")
    Effect.objects.create(saga=instance.id, name="on_end")


order_with_failing_on_end = define_order("order_with_failing_on_end", step("charge"), on_end=raise_until_released)


def billing_task(name, **options):
    def arguments(ctx):
        return {"saga": ctx.saga_id, "key": ctx.idempotency_key, "names_of_moves": scripts.names_of_moves(ctx, name)}

    return Remote(f"billing.{name}", kwargs=arguments, queue="billing", **options)


def invoice(**options):
    """A step that the billing service runs. Its compensation is called `void`."""
    action = billing_task("invoice", reject_if=lambda result: result.get("refused"))
    return Step(action, name="invoice", compensate=billing_task("void"), **options)


remote_order = define_order("remote_order", invoice())
remote_order_with_timeout = define_order("remote_order_with_timeout", invoice(timeout=SHORT))
remote_order_with_timeout_and_retries = define_order(
    "remote_order_with_timeout_and_retries", invoice(timeout=SHORT, retry=UNTIL_IT_WORKS)
)


def define_old_release():
    return SimpleNamespace(
        moved_pivot=Saga("moved_pivot", step("reserve"), step("charge", pivot=True), WaitFor("go"), step("ship")),
        made_atomic=Saga("made_atomic", step("charge", retry=AGAIN_IN_TEN_MINUTES), step("ship")),
        reshaped=Saga("reshaped", step("reserve"), WaitFor("go"), step("wrap"), step("ship")),
    )


def define_new_release():
    """It moves the pivot, makes a plain step atomic, drops one step and adds another, and adds a saga."""
    return SimpleNamespace(
        moved_pivot=Saga("moved_pivot", step("reserve"), step("charge"), WaitFor("go"), step("ship", pivot=True)),
        made_atomic=Saga("made_atomic", step("charge", atomic="default", retry=AGAIN_IN_TEN_MINUTES), step("ship")),
        reshaped=Saga("reshaped", step("reserve"), WaitFor("go"), step("insure"), step("ship"), retired=[step("wrap")]),
        brand_new=Saga("brand_new", step("charge")),
    )


if os.environ.get("RELEASE") == "new":
    define_new_release()
else:
    define_old_release()


def meet(ctx):
    """Return at the same instant as the other branch, if that comes soon. It may be queued behind this very process."""
    world.path(ctx.saga_id, ctx.step).touch()
    other, until = world.path(ctx.saga_id, "left" if ctx.step == "right" else "right"), time.monotonic() + 0.5
    while not other.exists() and time.monotonic() < until:
        time.sleep(0.001)
    world.note(ctx.saga_id, "effect", ctx.step)


racing_branches = Saga("racing_branches", Parallel(Step(meet, name="left"), Step(meet, name="right")), step("joined"))

QUICKLY_RETRIED = {"timeout": 2, "retry": UNTIL_IT_WORKS, "compensate_timeout": 2, "compensate_retry": UNTIL_IT_WORKS}


def read_balances(ctx):
    return dict(Account.objects.values_list("name", "balance"))


def posting(name, side, sign):
    """Writes a balance that was read in an earlier transaction, so only the saga's lock keeps it right."""

    def write(ctx, amount):
        account = ctx.input[side]
        Account.objects.filter(name=account).update(balance=ctx.results["read_balances"][account] + amount)

    def post(ctx):
        write(ctx, sign * ctx.input["amount"])
        Call(ctx, name, "default").run()

    return Step(post, name=name, compensate=lambda ctx: write(ctx, 0), atomic=True, **QUICKLY_RETRIED)


transfer = Saga(
    "transfer",
    Step(read_balances, atomic=True, **QUICKLY_RETRIED),
    posting("debit", "from", -1),
    posting("credit", "to", 1),
)


@subscribe("Placed", name="count", atomic="other")
def count(ctx):
    Effect.objects.using("other").create(saga=ctx.event.id, name="counted")
