"""Every error under /api/ is an RFC 9457 problem document, and names the field at fault."""

from collections.abc import Callable, Iterable, Sequence
from http import HTTPStatus

from django.conf import settings
from django.core.exceptions import RequestDataTooBig
from django.http import HttpRequest, HttpResponse, JsonResponse
from ninja import NinjaAPI
from ninja.errors import HttpError, ValidationError

from orders.schemas import FieldError, Problem

CONTENT_TYPE = "application/problem+json"
MAX_ERRORS = 20


class Invalid(Exception):
    """The request is well formed, but these (field, message) pairs make it impossible."""

    def __init__(self, errors: Iterable[tuple[str, str]]) -> None:
        self.errors = list(errors)
        super().__init__(self.errors)


def problem(status: int, detail: str = "", errors: Sequence[tuple[str, str]] = ()) -> HttpResponse:
    shown = [FieldError(field=field, message=message) for field, message in errors[:MAX_ERRORS]]
    detail = detail or "; ".join(f"{error.field}: {error.message}" for error in shown)
    document = Problem(title=HTTPStatus(status).phrase, status=status, detail=detail, errors=shown)
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else {}
    return JsonResponse(document.model_dump(), status=status, content_type=CONTENT_TYPE, headers=headers)


def field_name(location: Sequence[str | int]) -> str:
    source, *path = location
    if source == "body":
        path = path[1:]  # the view's name for the body
    name = "".join(f"[{part}]" if isinstance(part, int) else f".{part[:80]}" for part in path)
    return name.removeprefix(".") or str(source)


def install(api: NinjaAPI) -> None:
    @api.exception_handler(ValidationError)
    def malformed(request: HttpRequest, error: ValidationError) -> HttpResponse:
        status = {"path": 404, "header": 400}.get(error.errors[0]["loc"][0], 422)
        errors = [(field_name(each["loc"]), each["msg"].removeprefix("Value error, ")) for each in error.errors]
        return problem(status, errors=errors)

    @api.exception_handler(Invalid)
    def impossible(request: HttpRequest, error: Invalid) -> HttpResponse:
        return problem(422, errors=error.errors)

    @api.exception_handler(RequestDataTooBig)
    def oversized(request: HttpRequest, error: RequestDataTooBig) -> HttpResponse:
        return problem(413, errors=[("body", f"Must be at most {settings.DATA_UPLOAD_MAX_MEMORY_SIZE} bytes")])

    @api.exception_handler(HttpError)
    def refused(request: HttpRequest, error: HttpError) -> HttpResponse:
        if error.status_code == 400:  # only the JSON parser raises it
            why = "it is nested too deeply" if isinstance(error.__cause__, RecursionError) else error.__cause__
            return problem(400, errors=[("body", f"Cannot be read as JSON: {why}")])
        if error.status_code == 401:
            return problem(401, errors=[("Authorization", "Must be `Bearer` and a valid token")])
        return problem(error.status_code, error.message)


def middleware(get_response: Callable[[HttpRequest], HttpResponse]) -> Callable[[HttpRequest], HttpResponse]:
    """Covers what never reaches a view, or escapes one: unknown paths, wrong methods, crashes."""

    def handle(request: HttpRequest) -> HttpResponse:
        if not request.path_info.startswith("/api/"):
            return get_response(request)
        if "Transfer-Encoding" in request.headers:  # Django would take such a body for an empty one
            return problem(411, errors=[("Content-Length", "Field required")])
        response = get_response(request)
        if response.status_code < 400 or response["Content-Type"] == CONTENT_TYPE:
            return response
        document = problem(response.status_code, f"{HTTPStatus(response.status_code).description}.")
        response.content, response["Content-Type"] = document.content, CONTENT_TYPE
        return response

    return handle
