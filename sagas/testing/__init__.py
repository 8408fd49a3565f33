"""Test sagas on the real engine, with no broker and a clock of your own.

harness    `Harness`, which a test holds
world      `World`, the engine's runtime under a harness: its broker, clock, workers and beat
attempts   runs one attempt in a world, with a fault if one is meant for it
search     `explore`, which makes a `Trial` (a world that places faults) for each run
operator   the person who mends what the faults of a trial left FAILED
"""

from sagas.testing.faults import InjectedError
from sagas.testing.harness import Harness
from sagas.testing.search import Report, SearchCutShort, explore

__all__ = ["Harness", "InjectedError", "Report", "SearchCutShort", "explore"]
