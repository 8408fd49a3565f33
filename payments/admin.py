from typing import Any

from django.contrib import admin
from django.http import HttpRequest

from payments.models import Payment, SandboxCharge


class Books(admin.ModelAdmin[Any]):
    """Read-only: editing a row here would move no money."""

    search_fields = ["order_id__exact", "reference__exact"]
    ordering = ["-pk"]
    show_full_result_count = False

    def has_add_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    has_change_permission = has_delete_permission = has_add_permission


@admin.register(Payment)
class PaymentAdmin(Books):
    list_display = ["order_id", "state", "amount", "currency", "reference", "problem", "created_at"]
    list_filter = ["state"]


@admin.register(SandboxCharge)
class SandboxChargeAdmin(Books):
    list_display = ["reference", "order_id", "status", "amount", "refunded", "currency", "created_at"]
