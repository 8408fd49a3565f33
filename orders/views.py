"""The customer's tracking page, and the demo's front page."""

from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBadRequest
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_http_methods, require_safe

from orders import demo, ordering, progress
from orders.models import Order, new_secret
from orders.schemas import OrderIn
from payments import public as payments
from shipping import public as shipping


def is_demo() -> bool:
    return payments.is_sandbox() and shipping.is_sandbox()


@require_safe
@never_cache
def tracking(request: HttpRequest, token: str) -> HttpResponse:
    order = get_object_or_404(Order.objects.with_saga().defer("lines"), tracking_token=token)
    template = "orders/progress.html" if "progress" in request.GET else "orders/tracking.html"
    return render(request, template, {"order": order, "story": progress.story(order), "demo": is_demo()})


@require_http_methods(["GET", "HEAD", "POST"])
def front(request: HttpRequest) -> HttpResponse:
    if not is_demo():
        raise Http404
    if request.method != "POST":
        return render(request, "orders/front.html", {"scenarios": demo.SCENARIOS, "demo": True})
    if (scenario := request.POST.get("scenario", "")) not in demo.SCENARIOS:
        return HttpResponseBadRequest("There is no such scenario.")
    demo.stock_catalogue()
    return redirect(ordering.place(demo.customer(), new_secret(), OrderIn(**demo.order_body(scenario))))
