from typing import Any

from django.apps import AppConfig
from django.conf import settings
from django.core import checks

from shipping.carrier import CARRIERS

ADDRESS_FIELDS = ("name", "line1", "city", "postal_code", "country")


class ShippingConfig(AppConfig):
    name = "shipping"

    def ready(self) -> None:
        checks.register(check_carrier)


def check_carrier(**kwargs: Any) -> list[checks.CheckMessage]:
    errors: list[checks.CheckMessage] = []
    if settings.CARRIER not in CARRIERS:
        hint = 'Set it to "easypost", or to "sandbox" to confirm orders without buying labels.'
        errors.append(checks.Error(f"CARRIER is {settings.CARRIER!r}.", hint, id="shipping.E001"))
    if settings.CARRIER == "easypost":
        if not settings.EASYPOST_API_KEY.strip():
            hint = "Copy it from EasyPost's dashboard."
            errors.append(checks.Error("EASYPOST_API_KEY is not set.", hint, id="shipping.E002"))
        if missing := [name for name in ADDRESS_FIELDS if not settings.SHIP_FROM.get(name)]:
            hint = "Set it to the address that parcels leave from, as a JSON object."
            errors.append(checks.Error(f"SHIP_FROM has no {', '.join(missing)}.", hint, id="shipping.E003"))
    return errors
