from typing import Any

from django.contrib import admin
from django.http import HttpRequest

from shipping.models import SandboxLabel, Shipment


class Books(admin.ModelAdmin[Any]):
    """Read-only: editing a row here would neither buy nor void a label."""

    ordering = ["-pk"]
    show_full_result_count = False

    def has_add_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    has_change_permission = has_delete_permission = has_add_permission


@admin.register(Shipment)
class ShipmentAdmin(Books):
    list_display = ["order_id", "state", "tracking_number", "problem", "created_at"]
    list_filter = ["state"]
    search_fields = ["order_id__exact", "reference__exact", "tracking_number__exact"]


@admin.register(SandboxLabel)
class SandboxLabelAdmin(Books):
    list_display = ["reference", "order_id", "status", "created_at"]
    search_fields = ["order_id__exact", "reference__exact"]
