"""Stripe's webhook. An event only says which payment to ask about; nothing in it is believed."""

from django.conf import settings
from django.http import Http404, HttpRequest, HttpResponse
from django.urls import path
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_POST

from payments.following import look
from payments.models import Payment
from payments.provider import ProviderError


@csrf_exempt
@require_POST
def stripe_webhook(request: HttpRequest) -> HttpResponse:
    if not settings.STRIPE_WEBHOOK_SECRET:
        raise Http404
    from payments.stripe import intent_in_event  # A shop without Stripe never pays for importing its SDK.

    try:
        reference = intent_in_event(request.body, request.headers.get("Stripe-Signature", ""))
    except ValueError as error:
        return HttpResponse(str(error), status=400, content_type="text/plain")
    if reference and (payment := Payment.objects.filter(provider="stripe", reference=reference).first()):
        try:
            look(payment)
        except ProviderError:
            return HttpResponse("Stripe did not answer. Send this again.", status=503, content_type="text/plain")
    return HttpResponse()


urlpatterns = [path("stripe", stripe_webhook, name="stripe-webhook")]
