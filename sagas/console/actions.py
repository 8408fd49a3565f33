"""What an operator may ask of a saga now, and what would come of it. The engine's own `decide` says both."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from uuid import UUID

from django.db.models import Max, OuterRef, QuerySet, Subquery

from sagas import values
from sagas.console import report, words
from sagas.core import happenings as h
from sagas.core.decide import decide
from sagas.core.flow import Decision
from sagas.core.plan import Kind
from sagas.core.state import Phase
from sagas.engine import operations, runtime
from sagas.errors import InvalidValue, NotAllowed
from sagas.models import HistoryEntry, SagaInstance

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


def read_json(text: str, what: str) -> object:
    """A value as a person typed it. Nothing is None."""
    try:
        return values.load(text.strip() or "null")
    except ValueError as error:
        raise InvalidValue(f'The {what} is not JSON: {error}. Text needs double quotes: "ch_123".') from None


def stamped() -> QuerySet[SagaInstance]:
    """Sagas that `stamp` can be asked about."""
    latest = HistoryEntry.objects.filter(saga=OuterRef("id")).values("saga").annotate(latest=Max("id"))
    return SagaInstance.objects.annotate(latest_entry=Subquery(latest.values("latest")))


def stamp(instance: SagaInstance) -> str:
    """Changes when the saga moves on. Its version would not do: a heartbeat changes that every second."""
    return f"{instance.state}:{instance.latest_entry}"  # type: ignore[attr-defined]


def perform(instance: SagaInstance, request: h.Request, seen: str | None = None) -> None:
    """Apply the request or raise `NotAllowed`. With `seen`, only if that is still the saga's stamp."""
    if seen is not None and seen != stamp(instance):
        raise NotAllowed(MOVED_ON)
    if not report.decoded(instance):
        raise NotAllowed(UNREADABLE)
    if isinstance(request, h.Resume) and _blocked(instance):
        instance.resume(actor=request.actor, note=request.note)
    elif refusal := operations.ask(instance, request, None if seen is None else instance.version).decision.refusal:
        raise NotAllowed(refusal)


def forecasts(instances: Sequence[SagaInstance], request: h.Request) -> dict[UUID, Forecast]:
    """What the request would do to each saga. A parent is resumed through its children, so they are asked too."""
    found = {instance.id: forecast(instance, request) for instance in instances}
    if isinstance(request, h.Resume) and (parents := [each.id for each in instances if _blocked(each)]):
        children = list(SagaInstance.objects.failed().filter(parent__in=parents).defer("context")[:1_000])
        theirs = forecasts(children, request)
        for child in children:
            if child.parent_id and found[child.parent_id].refusal:
                refusal = theirs[child.id].refusal and f"Child {child.id}: {theirs[child.id].refusal}"
                found[child.parent_id] = Forecast(refusal, "Resumes each FAILED child that can be resumed.")
    return found


def forecast(instance: SagaInstance, request: h.Request) -> Forecast:
    if not (both := report.decoded(instance)):
        return Forecast(UNREADABLE)
    decision = decide(*both, [request], runtime.current.now())
    return Forecast(decision.refusal) if decision.refusal else Forecast(effect=_effect(decision, request))


def stuck_steps(instance: SagaInstance) -> list[tuple[str, bool]]:
    """Each stuck call's step, and whether it is the compensation."""
    both = report.decoded(instance)
    calls = both[1].calls.items() if both else ()
    return [(both[0].nodes[at].name, call.undo) for at, call in calls if both and call.phase is Phase.STUCK]


def open_waits(instance: SagaInstance) -> list[str]:
    """The waits that would take a signal, with those that the saga is at first."""
    if instance.ended_at or not (both := report.decoded(instance)):
        return []
    plan, progress = both
    waits = [at for at, node in enumerate(plan.nodes) if node.kind is Kind.WAIT and at not in progress.heard]
    names = [plan.nodes[at].name for at in sorted(waits, key=lambda at: at not in progress.calls)[:100]]
    return [name for name in names if not operations.refusal(instance, h.Signal(name))]


def legal(instance: SagaInstance) -> dict[Action, Forecast]:
    """Every action, with why it is refused now or what it would do."""
    found = {}
    for action in ACTIONS.values():
        if action.plain:
            found[action] = forecasts([instance], action.plain())[instance.id]
        elif action is RESOLVE:
            found[action] = Forecast("" if stuck_steps(instance) else "The saga has no stuck step of its own.")
        else:
            found[action] = Forecast("" if open_waits(instance) else "The saga has no wait that takes a signal.")
    return found


def _blocked(instance: SagaInstance) -> bool:
    both = report.decoded(instance)
    return bool(both) and any(call.blocked for call in (both[1].calls.values() if both else ()))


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
