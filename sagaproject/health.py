"""`GET /healthz`. Only the databases decide the status: orders are accepted while the broker is away."""

from django.db import Error, connections
from django.http import HttpRequest, JsonResponse
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe

from sagas.health import broker_answers, sweep_age


def answers(alias: str) -> bool:
    try:
        with connections[alias].cursor() as cursor:
            cursor.execute("SELECT 1")
    except Error:
        return False
    return True


@require_safe
@never_cache
def healthz(request: HttpRequest) -> JsonResponse:
    databases = {alias: answers(alias) for alias in connections}
    healthy = all(databases.values())
    body = {"databases": databases, "broker": broker_answers(), "sweep_age": sweep_age() if healthy else None}
    return JsonResponse(body, status=200 if healthy else 503)
