"""Choreography made visible: who listens to what, and one correlation's tree of cause and effect."""

from collections.abc import Iterator
from dataclasses import dataclass

from django.db import Error
from django.http import HttpRequest, HttpResponse

from sagas.admin.base import ReadOnlyAdmin
from sagas.admin.sagas import MAX_BULK
from sagas.console import actions, recent_events, saga_data
from sagas.core.progress import State
from sagas.core.triggers import Resume
from sagas.definition.registry import subscribers
from sagas.errors import InvalidValue
from sagas.events import Delivery, Occurrence, trace
from sagas.models import INPUT_COLUMNS, SagaInstance
from sagas.serialization.text import clean

ROWS = 400


@dataclass
class TreeLine:
    """The tree is drawn from a flat list, since a cycle is deeper than templates may recurse."""

    depth: int
    event: Occurrence | None = None
    payload: object = None
    saga: SagaInstance | None = None

    @property
    def indents(self) -> range:
        return range(min(self.depth, 24))


class EventAdmin(ReadOnlyAdmin):
    def index(self, request: HttpRequest) -> HttpResponse:
        correlation = clean(request.GET.get("correlation", ""), 1_000)
        try:
            return self._flow(request, correlation) if correlation.strip() else self._listeners(request)
        except InvalidValue as error:
            return self.render(request, "events", "Events", 400, trouble=str(error))
        except Error as error:
            return self.render(request, "events", "Events", 503, trouble=f"A database does not answer. {error}")

    def _listeners(self, request: HttpRequest) -> HttpResponse:
        events = recent_events.latest_events()
        published = recent_events.seen_publishing(events)
        listeners = sorted(
            (event, saga.name, getattr(saga, "on_reject", None), published.get(saga.name, ()))
            for saga in subscribers()
            for event in saga.listens_to
        )
        return self.render(request, "events", "Events", listeners=listeners, events=events[:30])

    def _flow(self, request: HttpRequest, correlation: str) -> HttpResponse:
        if not (roots := trace(correlation)) and correlation != correlation.strip():
            roots = trace(correlation := correlation.strip())
        rows = list(_flatten(roots, 0))
        failed = [row.saga for row in rows if row.saga and row.saga.state == State.FAILED]
        resumable = [saga for saga in failed[:MAX_BULK] if not actions.forecast(saga, Resume()).refusal]
        for row in rows[:ROWS]:
            row.payload = row.event and saga_data.mask(row.event.payload)
        return self.render(
            request,
            "flow",
            f"Flow {correlation}",
            correlation=correlation,
            rows=rows[:ROWS],
            more=len(rows[ROWS:]),
            failed=len(failed),
            resumable=resumable if request.user.has_perm(actions.RESUME.permission) else [],
            keyed=SagaInstance.objects.filter(key=correlation).defer(*INPUT_COLUMNS),
        )


def _flatten(parts: list[Occurrence] | list[Delivery], depth: int) -> Iterator[TreeLine]:
    for part in parts:
        if isinstance(part, Occurrence):
            yield TreeLine(depth, event=part)
            yield from _flatten(part.deliveries, depth + 1)
        else:
            yield TreeLine(depth, saga=part.instance)
            yield from _flatten(part.events, depth + 1)
