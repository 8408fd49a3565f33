"""Test sagas on the real engine, with no broker and a clock of your own."""

from sagas.testing.faults import InjectedError
from sagas.testing.harness import Harness
from sagas.testing.search import Report, SearchCutShort, explore

__all__ = ["Harness", "InjectedError", "Report", "SearchCutShort", "explore"]
