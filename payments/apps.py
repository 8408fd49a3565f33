from typing import Any

from django.apps import AppConfig
from django.conf import settings
from django.core import checks

from payments.provider import PROVIDERS


class PaymentsConfig(AppConfig):
    name = "payments"

    def ready(self) -> None:
        checks.register(check_provider)


def check_provider(**kwargs: Any) -> list[checks.CheckMessage]:
    if settings.PAYMENT_PROVIDER not in PROVIDERS:
        hint = 'Set it to "stripe", or to "sandbox" to confirm orders without taking money.'
        return [checks.Error(f"PAYMENT_PROVIDER is {settings.PAYMENT_PROVIDER!r}.", hint, id="payments.E001")]
    return [
        checks.Error(f"{name} is not set.", "Copy it from Stripe's dashboard.", id="payments.E002")
        for name in ("STRIPE_API_KEY", "STRIPE_WEBHOOK_SECRET")
        if settings.PAYMENT_PROVIDER == "stripe" and not getattr(settings, name).strip()
    ]
