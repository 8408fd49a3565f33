"""The `SAGAS` setting, with its defaults."""

from importlib.util import find_spec
from typing import Any

from django.conf import settings
from django.core import checks

from sagas.core.durations import seconds
from sagas.errors import DefinitionError

DEFAULTS: dict[str, Any] = {
    "HAND_OFF": True,
    "SWEEP_QUEUE": None,
    "RETENTION": None,
    "METRICS_TOKEN": None,
    "SITE_URL": None,
}


def setting(name: str) -> Any:
    return getattr(settings, "SAGAS", DEFAULTS).get(name, DEFAULTS[name])


def retention() -> float | None:
    """Seconds for which an ended saga is kept; None is for ever."""
    period = setting("RETENTION")
    return None if period is None else seconds(period, 'SAGAS["RETENTION"]')


@checks.register("sagas")
def check_values(**kwargs: Any) -> list[checks.CheckMessage]:
    found: list[checks.CheckMessage] = []
    try:
        retention()
    except DefinitionError as error:
        found.append(checks.Error(str(error), "Use timedelta(days=90), say, or None to keep all.", id="sagas.E010"))
    for name in ("METRICS_TOKEN", "SITE_URL", "SWEEP_QUEUE"):
        if not isinstance(setting(name), str | None):
            found.append(checks.Error(f'SAGAS["{name}"] must be a string or None.', id="sagas.E011"))
    if setting("METRICS_TOKEN") and not find_spec("prometheus_client"):
        hint = 'Install the "metrics" extra, or remove the token.'
        found.append(checks.Error("The metrics need prometheus-client.", hint, id="sagas.E012"))
    return found
