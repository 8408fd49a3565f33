"""The list, one saga's page, and the pages that confirm an action."""

from collections import Counter
from contextlib import suppress
from dataclasses import fields
from typing import Any
from uuid import UUID

from django.contrib import messages
from django.core.exceptions import BadRequest, PermissionDenied
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect, JsonResponse, QueryDict
from django.urls import URLPattern

from sagas import health
from sagas.admin import detail
from sagas.admin.base import ReadOnlyAdmin, bulk_actions
from sagas.admin.forms import FORMS, ReasonForm
from sagas.console import actions, listing, saga_data, words
from sagas.console.actions import ACTIONS, Action, Forecast
from sagas.core.progress import ENDED, State
from sagas.core.triggers import Request
from sagas.definition.registry import registry
from sagas.errors import InvalidValue, NotAllowed
from sagas.models import INPUT_COLUMNS, SagaInstance
from sagas.serialization.text import clean

MAX_BULK = 500


class SagaAdmin(ReadOnlyAdmin):
    def get_urls(self) -> list[URLPattern]:
        return [
            *super().get_urls(),
            self.route("bulk/", self.bulk, "bulk"),
            self.route("<path:object_id>/change/", self.show, "change"),
            self.route("<path:object_id>/download/", self.download, "download"),
            self.route("<path:object_id>/do/<name>/", self.act, "act"),
        ]

    def index(self, request: HttpRequest) -> HttpResponse:
        selection, page = _select(request.GET)
        counts = health.open_by_state()
        tabs: list[tuple[str, str, int | None]] = [
            ("", "All", None),
            (State.FAILED, State.FAILED, counts.pop(State.FAILED, 0)),
            (listing.OVERDUE, "Overdue", None),
            (listing.OPEN, "Open", None),
            *((state, state, count) for state, count in counts.items()),
            *((state, state, None) for state in ENDED),
        ]
        types = sorted({*registry, *(saga.type for saga in page.sagas), selection.type} - {""})
        bulk = bulk_actions(request)
        return self.render(
            request, "list", "Sagas", selection=selection, page=page, tabs=tabs, types=types, bulk=bulk, most=MAX_BULK
        )

    def show(self, request: HttpRequest, object_id: str) -> HttpResponse:
        saga = _find(object_id)
        if request.GET.get("known_version") == str(saga.version):  # the page is asking whether to redraw itself
            return HttpResponse(status=204)
        return self.render(request, "saga", str(saga), **detail.context(self, request, saga))

    def download(self, request: HttpRequest, object_id: str) -> HttpResponse:
        saga = _find(object_id)
        headers = {"Content-Disposition": f'attachment; filename="saga-{saga.id}.json"'}
        return JsonResponse(saga_data.as_dict(saga), json_dumps_params={"indent": 2}, headers=headers)

    def act(self, request: HttpRequest, object_id: str, name: str) -> HttpResponse:
        action, saga = _permitted(request, name), _find(object_id)
        back = HttpResponseRedirect(self.url("sagas_sagainstance_change", saga.id))
        forecast, posted = actions.forecasts(saga)[action], request.method == "POST"
        stale = posted and request.POST.get("stamp") != actions.stamp(saga)
        if forecast.refusal:
            messages.error(request, f"Nothing was done. {actions.MOVED_ON if stale else ''} {forecast.refusal}")
            return back
        form = FORMS.get(action, ReasonForm)(request.POST if posted else None, action, saga)
        if stale:
            form.add_error(None, f"Nothing was done. {actions.MOVED_ON} This is how it stands now.")
        elif form.is_valid():
            try:
                actions.perform(saga, form.request(request.user.get_username()), request.POST["stamp"])
            except NotAllowed as refusal:
                form.add_error(None, f"Nothing was done. {refusal}")
            else:
                messages.success(request, f"{action.title}: applied.")
                return back
        shown: dict[str, Any] = {"action": action, "effect": forecast.effect, "stamp": actions.stamp(saga)}
        return self.render(request, "confirm", f"{action.title}: {saga}", saga=saga, form=form, **shown)

    def bulk(self, request: HttpRequest) -> HttpResponse:
        """The first post shows what would happen to each saga. The second carries what it showed, and acts."""
        back = HttpResponseRedirect(self.url("sagas_sagainstance_changelist"))
        if request.method != "POST":
            return back
        action = _permitted(request, request.POST.get("action", ""))
        if not action.simple_request:
            raise BadRequest(f"{action.title} takes one saga at a time.")
        lines = (line.strip().partition(" ") for line in request.POST.get("seen", "").strip().splitlines())
        seen = {saga_id: stamp for saga_id, _, stamp in lines}
        if request.POST.get("all"):
            ids = [saga.id for saga in _select(request.GET, size=MAX_BULK)[1].sagas]
        else:
            ids = [id for text in seen or request.POST.getlist("saga") if (id := _uuid(text))]
        if not 0 < len(ids) <= MAX_BULK:
            messages.warning(request, f"Nothing was done. Select from 1 to {MAX_BULK} sagas first.")
            return back
        sagas = list(actions.with_latest_entry().filter(id__in=ids).defer(*INPUT_COLUMNS).order_by("id"))
        form = ReasonForm(request.POST if seen else None, action)
        if done := form.is_valid():
            outcomes = _apply(sagas, form.request(request.user.get_username()), seen)
        else:
            outcomes = {saga.id: actions.forecast(saga, action.simple_request()) for saga in sagas}
        rows = sorted(((saga, outcomes[saga.id]) for saga in sagas), key=lambda row: not row[1].refusal)
        skipped = Counter(outcome.refusal for _, outcome in rows if outcome.refusal)
        skipped += Counter({"It no longer exists.": len(set(ids)) - len(sagas)})
        shown: dict[str, Any] = {
            "seen": "\n".join(f"{saga.id} {actions.stamp(saga)}" for saga in sagas),
            "applied": sum(not outcome.refusal for _, outcome in rows),
            "skipped": skipped.total(),
            "reasons": skipped.most_common(5),
        }
        title = f"{action.title}: {words.counted(len(sagas), 'saga')}"
        return self.render(request, "bulk", title, action=action, form=form, rows=rows, done=done, **shown)


def _apply(sagas: list[SagaInstance], request: Request, seen: dict[str, str]) -> dict[UUID, Forecast]:
    """Parents go first. A child that is resumed with its parent is not asked again, and so not reported as skipped."""
    outcomes = dict.fromkeys((saga.id for saga in sagas), Forecast(effect="Applied."))
    affected_ids: set[UUID | None] = set()
    for saga in sorted(sagas, key=lambda saga: bool(saga.parent_id)):
        try:
            if saga.id in affected_ids:
                saga.refresh_from_db()
            else:
                affected_ids |= actions.perform(saga, request, seen.get(str(saga.id), ""))
        except (NotAllowed, SagaInstance.DoesNotExist) as refusal:
            outcomes[saga.id] = Forecast(str(refusal))
    return outcomes


def _select(query: QueryDict, size: int = listing.PAGE) -> tuple[listing.Selection, listing.Page]:
    given = {field.name: clean(query.get(field.name, ""), 1_000) for field in fields(listing.Selection)}
    selection = listing.Selection(**given)
    try:
        return selection, selection.page(clean(query.get("after", "")), size)
    except InvalidValue as error:
        raise BadRequest(str(error)) from None


def _uuid(text: str) -> UUID | None:
    with suppress(ValueError):
        return UUID(text.strip())
    return None


def _find(text: str) -> SagaInstance:
    if (id := _uuid(text)) and (saga := actions.with_latest_entry().filter(id=id).first()):
        return saga
    raise Http404("There is no such saga. If it ended, it may have been pruned.")


def _permitted(request: HttpRequest, name: str) -> Action:
    if name not in ACTIONS:
        raise Http404("There is no such action.")
    if not request.user.has_perm(ACTIONS[name].permission):
        raise PermissionDenied
    return ACTIONS[name]
