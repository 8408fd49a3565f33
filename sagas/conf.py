"""The `SAGAS` setting, with its defaults."""

from typing import Any

from django.conf import settings

DEFAULTS: dict[str, Any] = {
    "HAND_OFF": True,
    "SWEEP_QUEUE": None,
    "RETENTION": None,
    "METRICS_TOKEN": None,
}


def setting(name: str) -> Any:
    return getattr(settings, "SAGAS", DEFAULTS).get(name, DEFAULTS[name])
