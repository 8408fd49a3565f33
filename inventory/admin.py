from typing import Any

from django import forms
from django.contrib import admin
from django.http import HttpRequest

from inventory.models import Product, Reservation, check_sku


class ProductForm(forms.ModelForm[Product]):
    # A change, not a total: a total typed into a form would undo the sales made while the form was open.
    add_stock = forms.IntegerField(
        required=False, min_value=-(10**9), max_value=10**9, help_text="A negative number writes stock off."
    )

    def clean_sku(self) -> str:
        try:
            return check_sku(self.cleaned_data["sku"])
        except ValueError as error:
            raise forms.ValidationError(f"{error}.") from None

    def clean_add_stock(self) -> int:
        change: int = self.cleaned_data["add_stock"] or 0
        if self.instance.available + change < 0:
            raise forms.ValidationError(f"Only {self.instance.available} can be written off.")
        return change


@admin.register(Product)
class ProductAdmin(admin.ModelAdmin[Product]):
    form = ProductForm
    list_display = ["sku", "name", "price", "available"]
    search_fields = ["sku", "name"]
    fields = ["sku", "name", "price", "available", "stocked", "add_stock"]

    def get_readonly_fields(self, request: HttpRequest, obj: Product | None = None) -> list[str]:
        return ["available", "stocked", *(["sku"] if obj else [])]

    def get_object(self, request: HttpRequest, object_id: str, from_field: str | None = None) -> Product | None:
        # The admin saves a form inside a transaction, so this lock lasts from the check to the write.
        products = Product.objects.locked([object_id]) if request.method == "POST" else Product.objects.all()
        return products.filter(sku=object_id).first()

    def save_model(self, request: HttpRequest, obj: Product, form: Any, change: bool) -> None:
        obj.available += form.cleaned_data["add_stock"]
        obj.stocked += form.cleaned_data["add_stock"]
        obj.save(force_insert=not change)

    def has_delete_permission(self, request: HttpRequest, obj: Product | None = None) -> bool:
        return False  # reservations name products; write the stock off instead


@admin.register(Reservation)
class ReservationAdmin(admin.ModelAdmin[Reservation]):
    list_display = ["order", "state", "created_at"]
    list_filter = ["state"]
    search_fields = ["order__exact"]
    ordering = ["-created_at"]

    def has_add_permission(self, request: HttpRequest, obj: Reservation | None = None) -> bool:
        return False

    has_change_permission = has_delete_permission = has_add_permission
