"""How often a call is attempted, and how long it waits in between."""

import math
from dataclasses import dataclass
from typing import cast

from sagas.core.durations import Duration, seconds
from sagas.errors import DefinitionError

DEFAULT_MAX_DELAY = 600
MAX_JITTER = 300


@dataclass(frozen=True)
class Retry:
    """Make up to `attempts` attempts in all. The wait doubles from `delay` to `max_delay`, less a jitter.

    `max_delay` is ten minutes, or `delay` if that is longer. The jitter is up to half the wait, at most five minutes.
    """

    attempts: int
    delay: Duration = 1
    max_delay: Duration | None = None

    def __post_init__(self) -> None:
        if type(self.attempts) is not int or self.attempts < 1:
            raise DefinitionError(f"Retry counts the first attempt too: give 1 or more, not {self.attempts!r}.")
        delay = seconds(self.delay, "Retry's delay", zero=True)
        longest = max(delay, DEFAULT_MAX_DELAY) if self.max_delay is None else self.max_delay
        object.__setattr__(self, "delay", delay)
        object.__setattr__(self, "max_delay", seconds(longest, "Retry's max_delay", zero=True))

    def wait(self, failures: int, jitter: float) -> float:
        """Seconds until the next attempt. `jitter` is from 0 to 1."""
        delay, longest = cast(float, self.delay), cast(float, self.max_delay)
        full = min(math.ldexp(delay, min(failures - 1, 64)), longest)
        return full - jitter * min(full / 2, MAX_JITTER)


ONCE = Retry(1)
THREE_TIMES = Retry(3)
FOR_A_DAY = Retry(200)  # nearly all of its waits are 5 to 10 minutes
