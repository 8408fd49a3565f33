"""Quick answers for a health check."""

from sagas.engine import broker, runtime
from sagas.models import Chore


def sweep_age() -> float | None:
    """Seconds since a sweep last began, or None if none has."""
    began = Chore.objects.filter(name="sweep").values_list("at", flat=True).first()
    return None if began is None else max(runtime.current.now() - began, 0)


def broker_answers() -> bool:
    """Whether the broker answers now. Takes about a second at most."""
    return broker.answers()
