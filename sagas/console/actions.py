"""What an operator may ask of a saga now, and what would come of it. The engine's own `decide` says both."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from uuid import UUID

from django.db.models import Max, OuterRef, QuerySet, Subquery
from pydantic_core import from_json

from sagas import values
from sagas.console import report, words
from sagas.core import happenings as h
from sagas.core.decide import decide
from sagas.core.flow import Decision
from sagas.core.plan import Kind
from sagas.core.state import Phase
from sagas.engine import operations, runtime
from sagas.errors import InvalidValue, NotAllowed
from sagas.models import INPUT_COLUMNS, HistoryEntry, SagaInstance

MOVED_ON = "The saga has moved on since this page was drawn."
UNREADABLE = "The engine cannot read this saga's row."


@dataclass(frozen=True)
class Action:
    name: str
    title: str
    promise: str
    plain: type[h.Request] | None = None  # the request, if it needs no details and so can be made in bulk

    @property
    def permission(self) -> str:
        return f"sagas.{self.name}_sagainstance"


RESUME = Action("resume", "Resume", "Try the stuck call again, with a new budget and the same key.", h.Resume)
RESOLVE = Action("resolve", "Resolve", "Record whether the stuck call happened, once you have checked or done it.")
RETRY = Action("retry", "Retry now", "Make the next attempt without waiting out the backoff.", h.RetryNow)
SIGNAL = Action("signal", "Send a signal", "Give a wait its payload. Only the first signal counts.")
CANCEL = Action("cancel", "Cancel", "Stop the saga and undo what it has done. This cannot be taken back.", h.Cancel)
ACTIONS = {action.name: action for action in (RESUME, RESOLVE, RETRY, SIGNAL, CANCEL)}


@dataclass(frozen=True)
class Forecast:
    refusal: str = ""
    effect: str = ""


def read_json(text: str, what: str) -> str:
    """A value as a person typed it, ready to be stored. Nothing is null."""
    try:
        value = from_json(text.strip() or "null")
    except ValueError as error:
        raise InvalidValue(f'The {what} is not JSON: {error}. Text needs double quotes: "ch_123".') from None
    return values.dump(value, what)


def stamped() -> QuerySet[SagaInstance]:
    """Sagas that `stamp` can be asked about."""
    latest = HistoryEntry.objects.filter(saga=OuterRef("id")).values("saga").annotate(latest=Max("id"))
    return SagaInstance.objects.annotate(latest_entry=Subquery(latest.values("latest")))


def stamp(instance: SagaInstance) -> str:
    """Changes when the saga moves on. Its version would not do: a heartbeat changes that every second."""
    return f"{instance.state}:{instance.latest_entry}"  # type: ignore[attr-defined]


def perform(instance: SagaInstance, request: h.Request, seen: str | None = None) -> set[UUID | None]:
    """Apply the request as `operations.demand` does. With `seen`, only if that is still the saga's stamp."""
    while True:
        latest = stamped().defer(*INPUT_COLUMNS).get(id=instance.id)
        if seen is not None and seen != stamp(latest):
            raise NotAllowed(MOVED_ON)
        if not report.decoded(latest):
            raise NotAllowed(UNREADABLE)
        with suppress(operations.Overtaken):  # perhaps only by a heartbeat: the stamp will tell
            return operations.demand(instance, request, latest.version)


def forecast(instance: SagaInstance, request: h.Request) -> Forecast:
    """What `perform` would do."""
    if not (both := report.decoded(instance)):
        return Forecast(UNREADABLE)
    now = runtime.current.now()
    decision = decide(*both, [request], now)
    effects = [] if decision.refusal else [_effect(decision, request)]
    children = operations.held_up_by(instance.id, *both) if isinstance(request, h.Resume) else ()
    if any(not decide(child.plan, child.progress, [request], now).refusal for child in children):
        effects.append("Resumes each FAILED child that can be resumed.")
    return Forecast(effect=" ".join(effects)) if effects else Forecast(decision.refusal)


def stuck_steps(instance: SagaInstance) -> list[tuple[str, bool]]:
    """Each stuck call's step, and whether it is the compensation."""
    both = report.decoded(instance)
    calls = both[1].calls.items() if both else ()
    return [(both[0].nodes[at].name, call.undo) for at, call in calls if both and call.phase is Phase.STUCK]


def open_waits(instance: SagaInstance) -> dict[str, str]:
    """The waits that would take a signal, each with its effect. Those that the saga is at come first."""
    if instance.ended_at or not (both := report.decoded(instance)):
        return {}
    plan, progress = both
    waits = [at for at, node in enumerate(plan.nodes) if node.kind is Kind.WAIT and at not in progress.heard]
    names = [plan.nodes[at].name for at in sorted(waits, key=lambda at: at not in progress.calls)[:100]]
    return {name: told.effect for name in names if not (told := forecast(instance, h.Signal(name))).refusal}


def legal(instance: SagaInstance) -> dict[Action, Forecast]:
    """Every action, with why it is refused now or what it would do."""
    found = {}
    for action in ACTIONS.values():
        if action.plain:
            found[action] = forecast(instance, action.plain())
        elif action is RESOLVE:
            found[action] = Forecast("" if stuck_steps(instance) else "The saga has no stuck step of its own.")
        else:
            found[action] = Forecast("" if open_waits(instance) else "The saga has no wait that takes a signal.")
    return found


def _effect(decision: Decision, request: h.Request) -> str:
    nodes, progress = decision.plan.nodes, decision.progress
    if progress.ended:
        return f"The saga ends {progress.state}."
    if isinstance(request, h.Signal) and progress.heard.get(decision.plan.index[request.name]):
        return "The payload is kept until the saga reaches this wait."

    def labels(calls: Iterable[tuple[int, bool]]) -> str:
        return words.series(words.label(nodes[at].name, undo) for at, undo in calls)

    sent = [(at, progress.calls[at].undo) for at in decision.sends]
    later = ((at, True) for at in progress.to_undo() if progress.cause and nodes[at].undo)
    others = {at: call for at, call in progress.calls.items() if at not in decision.sends}
    running = labels((at, call.undo) for at, call in others.items() if call.phase is Phase.RUNNING)
    waiting = labels((at, call.undo) for at, call in others.items() if call.phase is not Phase.RUNNING)
    runs = labels(chain(sent, later))
    anew = isinstance(request, h.Resolve) and decision.plan.index[request.step] in decision.sends
    sentences = (
        running and f"Lets {running} finish{', and undoes what it did' if isinstance(request, h.Cancel) else ''}.",
        waiting and f"Waits for {waiting}.",
        runs and f"Runs {runs}{'; the stuck call gets a new key' if anew else ''}.",
        progress.cause and "If all goes well, it ends COMPENSATED.",
    )
    return " ".join(filter(None, sentences))
