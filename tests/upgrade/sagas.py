"""The sagas that the release left unfinished, and that today's code must end.

Each input names its case. A step rejects if the input has its name under "refuse".
"""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pprint import pformat
from uuid import UUID

from sagas import Child, Parallel, Reject, Remote, Retry, Saga, Sleep, Step, WaitFor
from sagas.events import subscribe
from tests.upgrade.models import Call
from tests.upgrade.tasks import invoice

OTHER = "inventory"  # a database that is not the engine's
TWICE = Retry(2, delay=2, max_delay=30)


def note(ctx, case, name, saw, using="default", action_key=""):
    keys = {"key": ctx.idempotency_key, "action_key": action_key}
    Call.objects.using(using).create(case=case, saga=ctx.saga_id, name=name, saw=pformat(saw, width=1000), **keys)


def step(name, *, using="default", undoable=True, reads_results=False, **options):
    """A step whose action and compensation only note that they ran, with what they were given."""

    def action(ctx):
        if ctx.input.get("refuse") == name:
            raise Reject("refused")
        note(ctx, ctx.input["case"], name, dict(ctx.results) if reads_results else ctx.input, using)
        return f"{name} of {ctx.input['case']}"

    def compensation(ctx):
        note(ctx, ctx.input["case"], f"undo {name}", ctx.result, using, ctx.action_key)

    if undoable:
        options.update(compensate=compensation, compensate_retry=TWICE)
    return Step(action, name=name, **options)


def close(instance):
    Call.objects.create(case=instance.input["case"], saga=instance.id, name="close", saw=instance.state)


booking = Saga(
    "booking",
    step("reserve", atomic=True, reaches="RESERVED"),
    step("hold", atomic=OTHER, using=OTHER, retry=TWICE),
    step("charge", retry=TWICE),
    step("ship", pivot=True, undoable=False, queue="parcels"),
    step("notify", undoable=False, reads_results=True, retry=TWICE),
    on_end=close,
)

approval = Saga(
    "approval",
    step("draft"),
    WaitFor("answer"),
    Sleep("cooling_off", timedelta(days=1), when=lambda ctx: ctx.results["answer"] == "later"),
    step("sign", reads_results=True),
    deadline=timedelta(days=7),
)

trip = Saga(
    "trip",
    Parallel(
        step("flight"),
        [step("hotel"), step("car", optional=True, when=lambda ctx: ctx.input["car"])],
    ),
    step("pay", reads_results=True),
)

ticket = Saga("ticket", step("issue"), step("print"))

group = Saga(
    "group",
    step("deposit"),
    Child(ticket, each=lambda ctx: ctx.input["tickets"], name="tickets"),
    step("confirm", reads_results=True),
)


def invoice_arguments(ctx):
    broken = ctx.input.get("broken", False)
    return {"case": ctx.input["case"], "saga": ctx.saga_id, "key": ctx.idempotency_key, "broken": broken}


def void_invoice(ctx):
    note(ctx, ctx.input["case"], "undo invoice", ctx.result, action_key=ctx.action_key)


bill = Saga(
    "bill",
    step("quote"),
    Step(
        Remote(invoice.name, kwargs=invoice_arguments),
        name="invoice",
        compensate=void_invoice,
        queue="billing",
        timeout=timedelta(hours=1),
    ),
    step("post", reads_results=True),
)


@dataclass(frozen=True)
class Transfer:
    account: UUID
    amount: Decimal
    due: datetime
    references: tuple[str, ...]


TRANSFER = Transfer(UUID(int=7), Decimal("10.50"), datetime(2020, 2, 29, 12, 30, tzinfo=UTC), ("rent", "café"))


def send_money(ctx):
    money = ctx.input
    note(ctx, "typed input", "send_money", [money.account, money.amount, money.due.isoformat(), money.references])


transfer = Saga("transfer", Step(send_money), input=Transfer)


@subscribe("Joined", name="welcome", retry=TWICE, on_reject="TurnedAway")
def welcome(ctx):
    if ctx.event.payload.get("refuse"):
        raise Reject("refused")
    note(ctx, ctx.event.correlation, "welcome", ctx.event.payload)


@subscribe("TurnedAway", name="apologise", atomic=OTHER)
def apologise(ctx):
    note(ctx, ctx.event.correlation, "apologise", ctx.event.payload, OTHER)
