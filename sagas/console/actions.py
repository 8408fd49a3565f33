"""What an operator may ask of a saga now, and what would come of it. The engine's own `decide` says both."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from uuid import UUID

from django.db.models import Max, OuterRef, QuerySet, Subquery
from pydantic_core import from_json

from sagas.console import saga_data, words
from sagas.core import triggers
from sagas.core.calls import Call
from sagas.core.decision import Decision
from sagas.core.phases import ON_A_WORKER, Phase
from sagas.errors import InvalidValue, NewerFormat, NotAllowed, UnreadableSaga
from sagas.execution import operations
from sagas.execution.apply import decide_for
from sagas.models import INPUT_COLUMNS, HistoryEntry, SagaInstance
from sagas.serialization import values
from sagas.storage import store

MOVED_ON = "The saga has moved on since this page was drawn."
UNREADABLE = "The engine cannot read this saga's row."
MAX_WAITS = 100  # offered for one saga


@dataclass(frozen=True)
class Action:
    name: str
    title: str
    description: str
    simple_request: type[triggers.Request] | None = None  # if it needs no details, and so can be made in bulk

    @property
    def permission(self) -> str:
        return f"sagas.{self.name}_sagainstance"


RESUME = Action("resume", "Resume", "Try the stuck call again, with a new budget and the same key.", triggers.Resume)
RESOLVE = Action("resolve", "Resolve", "Record whether the stuck call happened, once you have checked or done it.")
RETRY = Action("retry", "Retry now", "Make the next attempt without waiting out the backoff.", triggers.RetryNow)
SIGNAL = Action("signal", "Send a signal", "Give a wait its payload. Only the first signal counts.")
CANCEL = Action(
    "cancel", "Cancel", "Stop the saga and undo what it has done. This cannot be taken back.", triggers.Cancel
)
ACTIONS = {action.name: action for action in (RESUME, RESOLVE, RETRY, SIGNAL, CANCEL)}


@dataclass(frozen=True)
class Forecast:
    refusal: str = ""
    effect: str = ""


def read_json(text: str, what: str) -> str:
    """A value as a person typed it, ready to be stored. Empty text means null."""
    try:
        value = from_json(text.strip() or "null")
    except ValueError as error:
        raise InvalidValue(f'The {what} is not JSON: {error}. Text needs double quotes: "ch_123".') from None
    return values.dump(value, what)


def with_latest_entry() -> QuerySet[SagaInstance]:
    """Sagas that `stamp` can be asked about."""
    latest = HistoryEntry.objects.filter(saga=OuterRef("id")).values("saga").annotate(latest=Max("id"))
    return SagaInstance.objects.annotate(latest_entry=Subquery(latest.values("latest")))


def stamp(instance: SagaInstance) -> str:
    """Changes when the saga moves on. Its version would not do: a heartbeat changes that every second."""
    return f"{instance.state}:{instance.latest_entry}"  # type: ignore[attr-defined]


def perform(instance: SagaInstance, request: triggers.Request, seen: str | None = None) -> set[UUID | None]:
    """Apply the request as `operations.ask_or_raise` does. With `seen`, only if that is still the saga's stamp."""
    while True:
        latest = with_latest_entry().defer(*INPUT_COLUMNS).get(id=instance.id)
        if seen is not None and seen != stamp(latest):
            raise NotAllowed(MOVED_ON)
        try:
            with suppress(operations.RowChanged):  # perhaps only by a heartbeat: the stamp will tell
                return operations.ask_or_raise(instance, request, store.row_of(latest))
        except UnreadableSaga as error:
            raise NotAllowed(_why_unreadable(error)) from None


def forecast(instance: SagaInstance, request: triggers.Request) -> Forecast:
    """What `perform` would do."""
    try:
        row, decision = decide_for(store.row_of(instance), request)
    except UnreadableSaga as error:
        return Forecast(_why_unreadable(error))
    effects = [] if decision.refusal else [_effect(decision, request)]
    children = operations.failed_children(row) if isinstance(request, triggers.Resume) else ()
    if any(not decide_for(child, request)[1].refusal for child in children):
        effects.append("Resumes each FAILED child that can be resumed.")
    return Forecast(effect=" ".join(effects)) if effects else Forecast(decision.refusal)


def _why_unreadable(error: UnreadableSaga) -> str:
    return str(error) if isinstance(error, NewerFormat) else UNREADABLE


def stuck_steps(instance: SagaInstance) -> list[tuple[str, bool]]:
    """Each stuck call's step, and whether it is the compensation."""
    if not (row := saga_data.readable_row(instance)):
        return []
    return [(row.plan.nodes[call.id.node].name, call.undo) for call in row.progress.calls if call.phase is Phase.STUCK]


def open_waits(instance: SagaInstance) -> dict[str, str]:
    """The waits that would take a signal, each with its effect. Those that the saga is at come first."""
    if instance.ended_at or not (row := saga_data.readable_row(instance)):
        return {}
    nodes, progress = row.plan.nodes, row.progress
    answered = {*progress.early_signals, *progress.finished_waits}
    waits = [index for index, node in enumerate(nodes) if node.rules.takes_signal and index not in answered]
    waits.sort(key=lambda index: progress.call_at(index) is None)
    forecasts = {
        nodes[index].name: forecast(instance, triggers.Signal(nodes[index].name)) for index in waits[:MAX_WAITS]
    }
    return {name: each.effect for name, each in forecasts.items() if not each.refusal}


def forecasts(instance: SagaInstance) -> dict[Action, Forecast]:
    """Every action, with why it is refused now or what it would do."""
    found = {}
    for action in ACTIONS.values():
        if action.simple_request:
            found[action] = forecast(instance, action.simple_request())
        elif action is RESOLVE:
            found[action] = Forecast("" if stuck_steps(instance) else "The saga has no stuck step of its own.")
        else:
            found[action] = Forecast("" if open_waits(instance) else "The saga has no wait that takes a signal.")
    return found


def _effect(decision: Decision, request: triggers.Request) -> str:
    plan, progress = decision.plan, decision.progress
    if progress.ended:
        return f"The saga ends {progress.state}."
    if isinstance(request, triggers.Signal) and plan.index[request.name] in progress.early_signals:
        return "The payload is kept until the saga reaches this wait."

    def labels(calls: Iterable[Call]) -> list[str]:
        return [words.label(decision.node(call).name, call.undo) for call in calls]

    others = [call for call in progress.calls if call not in decision.to_send]
    to_undo = [plan.nodes[node] for node, _ in progress.to_undo()] if progress.is_compensating else []
    sentences = []
    if running := labels(call for call in others if call.phase in ON_A_WORKER):
        then = ", and undoes what it did" if isinstance(request, triggers.Cancel) else ""
        sentences.append(f"Lets {words.comma_list(running)} finish{then}.")
    if waiting := labels(call for call in others if call.phase not in ON_A_WORKER):
        sentences.append(f"Waits for {words.comma_list(waiting)}.")
    if runs := labels(decision.to_send) + [words.label(node.name, undo=True) for node in to_undo if node.undo_policy]:
        sent = (decision.node(call).name for call in decision.to_send)
        has_new_key = isinstance(request, triggers.Resolve) and request.step in sent
        sentences.append(f"Runs {words.comma_list(runs)}{'; the stuck call gets a new key' if has_new_key else ''}.")
    if progress.is_compensating:
        sentences.append("If all goes well, it ends COMPENSATED.")
    return " ".join(sentences)
