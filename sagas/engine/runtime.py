"""The engine's reach into the world: the clock, the broker and users' functions. The test kit brings its own."""

import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from django.conf import settings
from django.db import connections
from django.utils import timezone

from sagas.engine import broker
from sagas.engine.messages import Chain

if TYPE_CHECKING:
    from sagas.engine.attempts import Attempt
    from sagas.models import SagaInstance
    from sagas.steps import Remote


class Runtime:
    def now(self) -> float:
        return time.time()

    def send(self, chains: Sequence[Chain]) -> None:
        """Publish, or fail quietly: the sweep sends again what never arrives."""
        broker.send(chains)

    def send_remote(self, attempt: "Attempt", remote: "Remote[Any]", kwargs: dict[str, Any]) -> None:
        broker.send_remote(remote.task, kwargs, remote.queue or "", attempt.link, attempt.call.token)

    def call(self, attempt: "Attempt", function: Callable[[Any], object], argument: object) -> object:
        return function(argument)

    def databases(self) -> list[str]:
        """The aliases that may be queried. A test allows only those that it names."""
        return list(connections)

    def started(self, instance: "SagaInstance") -> None:
        """`start` is about to return this instance."""


current = Runtime()


def moment(seconds: float) -> datetime:
    """A time as the host's `DateTimeField`s hold it."""
    aware = datetime.fromtimestamp(seconds, UTC)
    return aware if settings.USE_TZ else timezone.make_naive(aware, timezone.get_default_timezone())
