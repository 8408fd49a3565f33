"""What the admin's pages share. Nothing can be added, edited or deleted: those views do not exist."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from django.urls import URLPattern, path, reverse

from sagas.console.actions import ACTIONS, Action

if TYPE_CHECKING:
    ModelAdmin = admin.ModelAdmin[Any]
else:
    ModelAdmin = admin.ModelAdmin


class ReadOnlyAdmin(ModelAdmin):
    def has_view_permission(self, request: HttpRequest, obj: object = None) -> bool:
        return request.user.has_perm("sagas.view_sagainstance")

    def has_add_permission(self, request: HttpRequest, obj: object = None) -> bool:
        return False

    has_change_permission = has_delete_permission = has_add_permission

    def get_urls(self) -> list[URLPattern]:
        return [self.route("", self.index, "changelist")]

    def index(self, request: HttpRequest) -> HttpResponse:
        raise NotImplementedError

    def route(self, pattern: str, view: Callable[..., HttpResponse], name: str) -> URLPattern:
        def guarded(request: HttpRequest, **kwargs: Any) -> HttpResponse:
            if not self.has_view_permission(request):
                raise PermissionDenied
            return view(request, **kwargs)

        return path(pattern, self.admin_site.admin_view(guarded), name=f"sagas_{self.opts.model_name}_{name}")

    def url(self, name: str, *args: object) -> str:
        return reverse(f"admin:{name}", args=args, current_app=self.admin_site.name)

    def render(self, request: HttpRequest, page: str, title: str, /, status: int = 200, **context: Any) -> HttpResponse:
        request.current_app = self.admin_site.name
        context |= {**self.admin_site.each_context(request), "title": title, "subtitle": None, "opts": self.opts}
        return TemplateResponse(request, f"sagas/{page}.html", context, status=status)


def bulk_actions(request: HttpRequest) -> list[Action]:
    return [action for action in ACTIONS.values() if action.simple_request and request.user.has_perm(action.permission)]
