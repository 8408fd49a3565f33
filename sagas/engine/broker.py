"""Publishes Celery messages on connections of the engine's own, which never block for long."""

import logging
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any, NamedTuple

from celery import current_app
from kombu.serialization import prepare_accept_content
from pydantic_core import from_json

from sagas.engine.messages import COMPENSATE, STEP, Chain, Link

logger = logging.getLogger("sagas")

PATIENCE = 0.4  # seconds for any one exchange with the broker
REST = 1.0  # after a failed publish, callers skip the broker for this long
BOUNDED = {"socket_timeout": PATIENCE, "socket_connect_timeout": PATIENCE, "max_retries": 0, "retry_on_timeout": False}

# One step, so that no task of the host's ever leaves the queue. The size spares Redis from parsing a huge one.
TAKE = """
local taken = {}
for at = 1, ARGV[1] do
    local message = redis.call('LINDEX', KEYS[1], -1)
    if not message or #message > 50000 then break end
    local _, task = pcall(function() return cjson.decode(message).headers.task end)
    if task ~= ARGV[2] and task ~= ARGV[3] then break end
    taken[at] = redis.call('RPOP', KEYS[1])
end
return taken
"""

_resting_until: dict[str, float] = {}


def task_id() -> str:
    """A random UUID, in a quarter of the time that `str(uuid4())` takes."""
    digits = os.urandom(16).hex()
    return f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-8{digits[17:20]}-{digits[20:]}"


def signature(task: str, args: Sequence[object] = (), immutable: bool = False, **options: object) -> dict[str, Any]:
    return {"task": task, "args": args, "kwargs": {}, "options": options, "immutable": immutable, "subtask_type": None}


ERRBACKS = [signature("sagas.failed")]


def link_signature(link: Link) -> dict[str, Any]:
    options = {"queue": queue_name(link.queue), "shadow": link.shadow, "link_error": ERRBACKS}
    return signature(link.task, [link.saga, link.step], immutable=True, **options)


def remaining(chain: Chain) -> list[dict[str, Any]]:
    """A chain's later links as Celery carries them: last first."""
    return [link_signature(link) for link in reversed(chain[1:])]


def queue_name(queue: str) -> str:
    return str(_route(_app(), STEP, queue)["queue"].name)


def send(chains: Sequence[Chain]) -> None:
    if not chains:
        return
    if _app().conf.task_always_eager:
        for chain in chains:
            current_app.signature(link_signature(chain[0])).apply(throw=False)
        return
    with _quietly() as available:
        if available:
            with _producer() as producer:
                for chain in chains:
                    link = chain[0]
                    options = {"chain": remaining(chain), "errbacks": ERRBACKS, "shadow": link.shadow}
                    route = _route(_app(), STEP, link.queue)
                    _publish(producer, link.task, (link.saga, link.step), {}, route, ignore_result=True, **options)


def send_task(task: str, *args: object, queue: str = "") -> None:
    """Send one of the engine's own tasks the way that steps go, or fail quietly."""
    with _quietly() as available:
        if available:
            with _producer() as producer:
                _publish(producer, task, args, {}, _route(_app(), STEP, queue), ignore_result=True)


def send_remote(task: str, kwargs: dict[str, Any], queue: str, link: Link, token: str) -> None:
    """Send another service's task. Raises if it may not have gone."""
    about, ours = [link.saga, link.step, link.undo, token], queue_name(link.queue)
    replies = {
        "callbacks": [signature("sagas.reply", about, queue=ours, ignore_result=True)],
        "errbacks": [signature("sagas.reply_error", about, queue=ours, ignore_result=True)],
    }
    with _producer() as producer:
        route = _app().amqp.router.route({"queue": queue} if queue else {}, task, (), kwargs)
        _publish(producer, task, (), kwargs, route, ignore_result=None, kwargsrepr="{...}", **replies)


def send_event(hostname: str, type: str, **fields: object) -> None:
    """Send a task event for monitors, or fail quietly."""
    with _quietly() as available:
        if available:
            with _producer() as producer:
                events = _app().events.Dispatcher(producer.connection, hostname, False, buffer_while_offline=False)
                events.publish(type, fields, producer)


def length(queue: str) -> int | None:
    """How many messages wait in the queue, or None if the broker does not say."""
    try:
        with _producer() as producer:
            return int(_route(_app(), STEP, queue)["queue"].bind(producer.channel).queue_declare().message_count)
    except Exception:
        return None


class Message(NamedTuple):
    raw: bytes
    request: dict[str, Any]  # for Celery's tracer


def take(queue: str, count: int) -> list[Message]:
    """Remove the queue's next messages, for as long as they are sagas' links. Only Redis gives any."""
    with _quietly("take messages") as available:
        if available:
            with _producer() as producer:
                found = producer.sagas_take([queue], (count, STEP, COMPENSATE)) if producer.sagas_take else ()
                return [Message(raw, _request(producer, raw)) for raw in found]
    return []


def _request(producer: Any, raw: bytes) -> dict[str, Any]:
    message = producer.channel.Message(from_json(raw), producer.channel, accept=producer.sagas_accept)
    args, _, canvas = message.decode()
    return {**message.headers, **canvas, "args": args, "properties": message.properties}


def put_back(queue: str, last_first: Sequence[Message]) -> None:
    with _quietly("put messages back") as available:
        if available and last_first:
            with _producer() as producer, producer.channel.conn_or_acquire() as client:
                client.rpush(queue, *(message.raw for message in last_first))


def answers() -> bool:
    return length("") is not None


def _app() -> Any:
    return current_app._get_current_object()  # type: ignore[attr-defined]


@cache
def _route(app: Any, task: str, queue: str) -> dict[str, Any]:
    route: dict[str, Any] = app.amqp.router.route({"queue": queue} if queue else {}, task)
    return route


@cache
def _idle_producers(app: Any, pid: int) -> list[Any]:
    """For each process, because a forked child must not share its parent's sockets."""
    return []


@contextmanager
def _producer() -> Iterator[Any]:
    """Not kombu's pool, which binds a producer anew on each use and so doubles the cost of a publish."""
    app = _app()
    idle = _idle_producers(app, os.getpid())
    try:
        producer = idle.pop()
    except IndexError:
        producer = _connect(app)
    try:
        yield producer
    except BaseException:
        producer.connection.collect()  # it may be dead, or halfway through a reply
        raise
    idle.append(producer)


def _connect(app: Any) -> Any:
    connection = app.connection_for_write(transport_options=BOUNDED, connect_timeout=PATIENCE)
    channel = connection.default_channel
    producer = app.amqp.Producer(channel, auto_declare=False)
    producer.sagas_declared, producer.sagas_take = set(), None
    producer.sagas_sent_event = app.conf.task_send_sent_event
    if connection.transport.driver_type == "redis":
        client = channel.Client(connection_pool=channel.pool)
        channel.conn_or_acquire = lambda given=None: nullcontext(given or client)  # kombu builds one for each publish
        producer.sagas_accept = prepare_accept_content(app.conf.accept_content)
        producer.sagas_take = client.register_script(TAKE)
    return producer


@contextmanager
def _quietly(doing: str = "publish") -> Iterator[bool]:
    try:
        yield time.monotonic() >= _resting_until.get(doing, 0)
    except Exception as error:
        _resting_until[doing] = time.monotonic() + REST
        logger.warning("Could not %s; the sweep sends again whatever is lost: %r", doing, error)


def _publish(
    producer: Any, task: str, args: Sequence[object], kwargs: dict[str, Any], route: dict[str, Any], **options: Any
) -> None:
    app = _app()
    if parent := app.current_worker_task:
        options.update(parent_id=parent.request.id, root_id=parent.request.root_id)
    options = {"argsrepr": repr(args), "kwargsrepr": "{}", **options}
    sent_event = producer.sagas_sent_event
    message = app.amqp.create_task_message(task_id(), task, args, kwargs, create_sent_event=sent_event, **options)
    queue = route.get("queue")
    declare = () if queue in producer.sagas_declared else None
    app.amqp.send_task_message(producer, task, message, **{**route, "retry": False, "declare": declare})
    producer.sagas_declared.add(queue)
