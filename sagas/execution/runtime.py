"""The engine's reach into the world: the clock, the broker and users' functions.

`current` is Celery's, from when the app is ready, and the test kit's inside a `Harness`.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from django.db import connections

from sagas.execution.links import Chain, Link
from sagas.models import SagaInstance


class RemoteTask(NamedTuple):
    """Another service's task, and the attempt that its reply is for."""

    name: str
    task: Any  # the task itself, or its name again
    kwargs: dict[str, Any]
    queue: str
    link: Link
    token: str


class Runtime(ABC):
    def now(self) -> float:
        return time.time()

    @abstractmethod
    def send(self, chains: Sequence[Chain]) -> None:
        """Publish, or fail quietly: the sweep sends again what never arrives."""

    @abstractmethod
    def send_remote(self, task: RemoteTask) -> None:
        """Publish, or raise if it may not have gone."""

    @abstractmethod
    def send_reply(self, link: Link, token: str, result: object) -> None:
        """Pass an attempt's result to any worker that can record it, or fail quietly."""

    def call(self, function: Callable[[Any], object], argument: object) -> object:
        """Call a step's function, a `when=` or an `on_end`."""
        return function(argument)

    def databases(self) -> list[str]:
        """The aliases that may be queried. A test allows only those that it names."""
        return list(connections)

    def started(self, instance: SagaInstance) -> None:  # noqa: B027 (only the test kit cares)
        """`start` is about to return this instance."""


current: Runtime
