import re
from typing import Any

from django.apps import AppConfig
from django.conf import settings
from django.core import checks


def check_settings(**options: Any) -> list[checks.CheckMessage]:
    errors: list[checks.CheckMessage] = []
    if settings.CHECKOUT not in ("orchestrated", "choreographed"):
        hint = 'Set it to "orchestrated" or "choreographed".'
        errors.append(checks.Error(f"CHECKOUT is {settings.CHECKOUT!r}.", hint, id="orders.E001"))
    if not re.fullmatch("[A-Z]{3}", settings.CURRENCY):
        errors.append(checks.Error(f"CURRENCY is {settings.CURRENCY!r}.", "Use a code such as GBP.", id="orders.E002"))
    return errors


class OrdersConfig(AppConfig):
    name = "orders"

    def ready(self) -> None:
        checks.register(check_settings)
