"""Include these to serve the metrics: `path("sagas/", include("sagas.urls"))`."""

from django.contrib.auth.decorators import login_not_required
from django.db import transaction
from django.http import Http404, HttpRequest, HttpResponse
from django.urls import path
from django.utils.crypto import constant_time_compare
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe

from sagas.conf import setting


@transaction.non_atomic_requests
@login_not_required
@never_cache
@require_safe
def metrics(request: HttpRequest) -> HttpResponse:
    if not (token := (setting("METRICS_TOKEN") or "").strip()):
        raise Http404('The metrics are off until SAGAS["METRICS_TOKEN"] is set.')
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not constant_time_compare(given.strip(), token):
        challenge = {"WWW-Authenticate": "Bearer"}
        return HttpResponse("Send the metrics token as a bearer token.\n", "text/plain", 401, headers=challenge)

    from prometheus_client import generate_latest  # an optional extra

    from sagas.monitoring.metrics import SagaCollector

    return HttpResponse(generate_latest(SagaCollector()), "text/plain; version=0.0.4; charset=utf-8")


app_name = "sagas"
urlpatterns = [path("metrics", metrics, name="metrics")]
