"""Sagas that between them use every kind of step, every construct, and events."""

import os
from typing import Any

from benchmarks.chaos.judge import COMPLETED, UNDONE
from benchmarks.chaos.project import effects
from benchmarks.chaos.project.effects import OUTSIDE, query
from sagas import Child, Context, Parallel, Remote, Retry, Saga, Sleep, Step, WaitFor
from sagas.events import EventContext, subscribe
from sagas.models import SagaInstance

AMPLE = Retry(attempts=50, delay=0.2, max_delay=2)  # more than faults can spend, so they excuse no undoing
APPROVAL_WAIT = 4.0
SERVICES = {"default": "", "inventory": "inventory", OUTSIDE: "payments"}


def queue(service: str) -> str | None:
    return service if service in os.environ["OWN_QUEUES"].split(",") else None


def step(name: str, where: str, *, once: bool = False, final: bool = False, service: str = "", **more: Any) -> Step:
    """A step with one effect. `once` makes it at most once, at a provider that would not notice a repeat."""

    def effect(ctx: Context) -> str:
        return name + str(ctx.input.get("seat", ""))

    def action(ctx: Context) -> None:
        effects.make(where, ctx.input, effect(ctx), ctx.idempotency_key, attempt=ctx.attempt, idempotent=not once)

    def compensation(ctx: Context) -> None:
        effects.undo(where, ctx.input, effect(ctx), ctx.action_key)

    return Step(
        action,
        name=name,
        compensate=None if final or more.get("pivot") else compensation,
        atomic=where or False,
        retry=None if once else AMPLE,
        queue=queue(service or SERVICES[where]),
        **more,
    )


def tell(saga: SagaInstance) -> None:
    effects.make("default", saga.input, COMPLETED if saga.state == "COMPLETED" else UNDONE)


reserve, charge, book = step("reserve", "inventory"), step("charge", OUTSIDE), step("book", "default")
confirm = step("confirm", "default", pivot=True)

order = Saga("order", reserve, charge, book, confirm, on_end=tell)

rush = Saga("rush", reserve, Sleep("pause", 0.2), charge, confirm, deadline=4, on_end=tell)

payout = Saga(
    "payout",
    book,
    step("dispatch", OUTSIDE, once=True),
    step("wire", OUTSIDE, once=True, pivot=True),
    step("receipt", OUTSIDE, once=True, final=True),
    step("survey", "inventory", optional=True),
    on_end=tell,
)


def invoice(ctx: Context) -> dict[str, object]:
    return {"job": ctx.input["number"], "key": ctx.action_key, "refuse": ctx.input.get("refuse") == "invoice"}


ticket = Saga("ticket", step("seat", "inventory"), step("ticket", OUTSIDE, service="travel"))

trip = Saga(
    "trip",
    book,
    Parallel(
        step("flight", OUTSIDE, service="travel"),
        [step("hotel", "inventory"), step("car", "default", when=lambda ctx: ctx.input["car"])],
        WaitFor("approval", timeout=APPROVAL_WAIT, when=lambda ctx: ctx.input["dear"]),
    ),
    Child(ticket, each=lambda ctx: [{**ctx.input, "seat": seat} for seat in (1, 2)], name="tickets"),
    Step(
        Remote("billing.invoice", kwargs=invoice, reject_if=lambda accepted: not accepted),
        compensate=Remote("billing.void", kwargs=invoice),
        name="invoice",
        retry=AMPLE,
        queue="billing",
    ),
    Sleep("cool_off", 0.2),
    confirm,
    on_end=tell,
)


def read_balances(ctx: Context) -> dict[str, int]:
    return dict(query("inventory", "SELECT name, balance FROM accounts WHERE name = ANY(%s)", ctx.input["accounts"]))


def move(name: str, side: int, amount: int) -> Step:
    """Writes a balance that an earlier step read, so only the saga's lock keeps two transfers from losing money."""

    def write(ctx: Context, change: int) -> None:
        account = ctx.input["accounts"][side]
        balance = ctx.results["read_balances"][account] + change
        query("inventory", "UPDATE accounts SET balance = %s WHERE name = %s", balance, account)

    def action(ctx: Context) -> None:
        write(ctx, amount)
        effects.make("inventory", ctx.input, name, attempt=ctx.attempt)

    def compensation(ctx: Context) -> None:
        write(ctx, 0)
        effects.undo("inventory", ctx.input, name)

    return Step(action, name=name, compensate=compensation, atomic="inventory", retry=AMPLE, queue=queue("inventory"))


transfer = Saga("transfer", Step(read_balances, retry=AMPLE), move("debit", 0, -1), move("credit", 1, 1), on_end=tell)


def react(event: str, effect: str, where: str, then: str = "", *, undo: bool = False, **more: Any) -> None:
    name = f"flow.{'undo_' * undo}{effect}"

    @subscribe(event, name=name, atomic=where or False, retry=AMPLE, queue=queue(SERVICES[where]), **more)
    def subscriber(ctx: EventContext) -> None:
        if then:  # first, because a failed attempt's events must be dropped
            ctx.publish(then, ctx.event.payload)
        if undo:
            effects.undo(where, ctx.event.payload, effect)
        else:
            effects.make(where, ctx.event.payload, effect, ctx.idempotency_key, attempt=ctx.attempt)


react("Placed", "reserve", "inventory", then="Reserved", on_reject="Released")
react("Reserved", "charge", OUTSIDE, then="Charged", on_reject="Declined")
react("Charged", COMPLETED, "default")
react("Declined", "reserve", "inventory", then="Released", undo=True)
react("Released", UNDONE, "default")
