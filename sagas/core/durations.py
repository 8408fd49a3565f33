"""Lengths of time, as users give them and as they read them."""

from datetime import timedelta

from sagas.errors import DefinitionError

Duration = float | timedelta

MAX_SECONDS = 100 * 365 * 86_400


def seconds(duration: Duration, what: str, *, zero: bool = False) -> float:
    """Raises `DefinitionError`, naming `what`, unless the duration is positive, or is 0 and `zero` allows that."""
    value = duration.total_seconds() if isinstance(duration, timedelta) else duration
    in_range = isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value <= MAX_SECONDS
    if not in_range or (value == 0 and not zero):
        raise DefinitionError(f"{what} must be a positive number of seconds or a timedelta, not {duration!r}.")
    return float(value)


def in_words(seconds: float) -> str:
    """To the precision that a person needs."""
    for size, unit in ((86_400, "d"), (3_600, "h"), (60, "min"), (1, "s")):
        if seconds >= size:
            return f"{round(seconds / size, 1 if seconds < 10 * size else 0):g} {unit}"
    return f"{max(seconds, 0) * 1000:.0f} ms"
