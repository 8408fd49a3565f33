"""What the engine asks of a broker."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from sagas.transport import celery_internals

TIMEOUT = 0.4  # seconds for any one exchange with the broker


class TakenMessage(NamedTuple):
    raw: bytes  # to put it back
    request: dict[str, Any]  # to run it


class Broker:
    """One connection of the engine's own, to any broker. It gives up quickly, whatever the host's settings."""

    can_take_from_backlog = False
    transport_options: dict[str, Any] = {"max_retries": 0}

    def __init__(self, app: Any, failover_url: str | None = None) -> None:
        self.app = app
        self.connection = app.connection_for_write(transport_options=self.transport_options, connect_timeout=TIMEOUT)
        if failover_url:
            self.connection.switch(failover_url)
        self.channel = self.connection.default_channel
        self.producer = app.amqp.Producer(self.channel, auto_declare=False)
        self._sends_events = app.conf.task_send_sent_event
        self._declared_queues: set[object] = set()

    def publish(
        self, task: str, args: Sequence[object], kwargs: dict[str, Any], route: dict[str, Any], **options: Any
    ) -> None:
        if parent := self.app.current_worker_task:
            options.update(parent_id=parent.request.id, root_id=parent.request.root_id)
        options = {"argsrepr": repr(args), "kwargsrepr": "{}", "create_sent_event": self._sends_events, **options}
        queue = route.get("queue")
        route = {**route, "retry": False, "declare": () if queue in self._declared_queues else None}
        celery_internals.publish(self.app, self.producer, task, args, kwargs, route, **options)
        self._declared_queues.add(queue)

    def send_event(self, hostname: str, type: str, fields: dict[str, object]) -> None:
        dispatcher = self.app.events.Dispatcher(self.connection, hostname, False, buffer_while_offline=False)
        dispatcher.publish(type, fields, self.producer)

    def length(self, route: dict[str, Any]) -> int:
        return int(route["queue"].bind(self.channel).queue_declare().message_count)

    def discard(self) -> None:
        """Drop the connection without a word to the broker, which may be frozen."""
        self.connection.collect()

    def take(self, queue: str, tasks: Collection[str], count: int) -> list[TakenMessage]:
        """Remove up to `count` messages from the front of the queue, stopping at the first for any other task."""
        raise NotImplementedError

    def put_back(self, queue: str, raw_messages: Sequence[bytes]) -> None:
        """Return them to the front of the queue, in their order."""
        raise NotImplementedError
