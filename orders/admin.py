from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest
from django.template.loader import render_to_string
from django.urls import reverse
from django.utils.html import format_html

from orders.models import Order, Token, correlation
from orders.schemas import Address


@admin.register(Order)
class OrderAdmin(admin.ModelAdmin[Order]):
    """Only the checkout changes an order. To stop one, cancel its saga."""

    list_display = ["__str__", "customer", "total", "currency", "status", "reason", "checkout", "created_at"]
    list_filter = ["status", "reason"]
    search_fields = ["id__istartswith", "customer__username__exact"]
    show_full_result_count = False
    fields = ["id", "status", "reason", "checkout", "customer", "email", "deliver_to", "basket", "created_at"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Order]:
        return Order.objects.with_saga().select_related("customer").defer("lines")

    @admin.display
    def checkout(self, order: Order) -> str:
        if order.choreographed:
            url = reverse("admin:sagas_outboxevent_changelist", query={"correlation": correlation(order.pk)})
            return format_html('<a href="{}">Flow of events</a>', url)
        if order.saga is None:
            return "-"
        url = reverse("admin:sagas_sagainstance_change", args=[order.saga.pk])
        return format_html('<a href="{}">Saga: {}</a>', url, order.saga.state)

    @admin.display
    def deliver_to(self, order: Order) -> str:
        return ", ".join(order.address[part] for part in Address.model_fields if part in order.address)

    @admin.display
    def basket(self, order: Order) -> str:
        return render_to_string("orders/basket.html", {"order": order})

    def has_add_permission(self, request: HttpRequest, obj: Order | None = None) -> bool:
        return False

    has_change_permission = has_delete_permission = has_add_permission


@admin.register(Token)
class TokenAdmin(admin.ModelAdmin[Token]):
    """`manage.py token` makes a token. Deleting it here revokes it."""

    list_display = ["user", "created_at"]
    fields = ["user", "created_at"]
    search_fields = ["user__username"]

    def has_add_permission(self, request: HttpRequest, obj: Token | None = None) -> bool:
        return False

    has_change_permission = has_add_permission
