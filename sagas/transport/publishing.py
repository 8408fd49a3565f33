"""Publishes the engine's messages as Celery tasks and chains."""

from collections import deque
from collections.abc import Sequence
from contextvars import ContextVar

from sagas.execution.links import Chain, Link
from sagas.execution.runtime import RemoteTask, Runtime
from sagas.transport import celery_internals, connections, signatures
from sagas.transport.brokers.base import Broker
from sagas.transport.connections import current_app
from sagas.transport.signatures import route, signature

_eager_links: ContextVar[deque[Link] | None] = ContextVar("sagas.eager_links", default=None)


class CeleryRuntime(Runtime):
    def send(self, chains: Sequence[Chain]) -> None:
        if not chains:
            return
        if current_app().conf.task_always_eager:
            _run_eagerly([chain[0] for chain in chains])
        else:
            connections.with_broker_or_log("publish", lambda broker: _publish_chains(broker, chains))

    def send_remote(self, task: RemoteTask) -> None:
        link, our_queue = task.link, signatures.queue_name(task.link.queue)
        about = [link.saga_id, link.step, link.undo, task.token]
        options = {
            "callbacks": [signature("sagas.reply", about, queue=our_queue, ignore_result=True)],
            "errbacks": [signature("sagas.reply_error", about, queue=our_queue, ignore_result=True)],
            "ignore_result": None,  # that is for the task to say
            "kwargsrepr": "{...}",  # they may be private, and monitors would show them
        }
        their_route = celery_internals.route(current_app(), task.task, task.queue, task.kwargs)
        connections.with_broker(lambda broker: broker.publish(task.name, (), task.kwargs, their_route, **options))

    def send_reply(self, link: Link, token: str, result: object) -> None:
        args, hidden = (result, link.saga_id, link.step, link.undo, token), {"argsrepr": "(...)"}
        connections.with_broker_or_log(
            "publish", lambda broker: broker.publish("sagas.reply", args, {}, route(link.queue), **hidden)
        )


def _publish_chains(broker: Broker, chains: Sequence[Chain]) -> None:
    for chain in chains:
        link = chain[0]
        broker.publish(
            signatures.task_name(link),
            (link.saga_id, link.step),
            {},
            route(link.queue),
            chain=signatures.later_links(chain),
            errbacks=signatures.ERRBACKS,
            shadow=signatures.shadow_name(link),
            ignore_result=True,
        )


def _run_eagerly(links: list[Link]) -> None:
    """The outermost call runs them all, so that a long saga does not overflow the stack."""
    if (due := _eager_links.get()) is not None:
        due.extend(links)
        return
    before = _eager_links.set(due := deque(links))
    try:
        while due:
            link = due.popleft()
            current_app().tasks[signatures.task_name(link)].apply((link.saga_id, link.step), throw=False)
    finally:
        _eager_links.reset(before)


def send_task(task: str, *args: object, queue: str = "") -> None:
    """Send one of the engine's own tasks the way that steps go, or fail quietly."""
    connections.with_broker_or_log(
        "publish", lambda broker: broker.publish(task, args, {}, route(queue), ignore_result=True)
    )


def send_event(hostname: str, type: str, **fields: object) -> None:
    """Send a task event for monitors, or fail quietly."""
    connections.with_broker_or_log("publish", lambda broker: broker.send_event(hostname, type, fields))


def queue_length(queue: str) -> int | None:
    """How many messages wait in the queue, or None if the broker does not say."""
    try:
        return connections.with_broker(lambda broker: broker.length(route(queue)))
    except Exception:
        return None
