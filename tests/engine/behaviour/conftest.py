from unittest import mock

import pytest

from sagas.definition.registry import registry
from sagas.testing import Harness


@pytest.fixture(autouse=True)
def own_registry():
    """A subscriber that one test defines must not hear the next test's events."""
    with mock.patch.dict(registry, clear=True):
        yield


@pytest.fixture
def h(db):
    with Harness() as harness:
        yield harness
