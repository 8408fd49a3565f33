"""All that the engine needs of Celery's and kombu's internals, each with its reason.

`tests/engine/test_celery_internals.py` has a test for each, which fails if a new version changes what it relies on.
None of it changes a class of Celery's, or how any task of the host's is sent or run.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from celery import Task, bootsteps, uuid
from celery.app.trace import trace_task
from celery.states import SUCCESS
from celery.worker.request import Request
from kombu.serialization import prepare_accept_content
from pydantic_core import from_json

# Running a link in this process.


class TaskRun(NamedTuple):
    state: str  # SUCCESS, FAILURE or IGNORED
    seconds: float | None
    result: str | None  # the repr of what it returned or raised


def run_task(app: Any, request: dict[str, Any]) -> TaskRun:
    """Run a task through the worker's tracer. The public `apply()` would skip its errbacks and its chain."""
    task = app.tasks[request["task"]]
    request["is_eager"] = True  # see `keep_db_connections`
    _, failure, seconds, result = trace_task(task, request["id"], request["args"], {}, request, app=app)
    return TaskRun(failure.state, seconds, repr(failure.retval)) if failure else TaskRun(SUCCESS, seconds, result)


def new_request(task: str, task_id: str, args: Sequence[object], parent: Any, **options: Any) -> dict[str, Any]:
    """What the tracer would have been given, had the task with the request `parent` sent this one as a message."""
    family = {"root_id": parent.root_id, "parent_id": parent.id}
    arguments = {"args": args, "argsrepr": repr(args), "kwargsrepr": "{}"}
    return {"id": task_id, "task": task, "headers": {}, **family, **arguments, **options}


def detach_chain(request: Any) -> list[dict[str, Any]]:
    """Return the links that follow this task, last first. The tracer reads them after it returns, so now sends none."""
    links, request.chain = request.chain or [], None
    return links


def attach_chain(request: Any, links: list[dict[str, Any]]) -> None:
    request.chain = links


def store_this_result(request: Any) -> None:
    """The backend reads this flag after the task has raised, so a task that ignores results can store one error."""
    request.ignore_result = False


def queue_of(request: Any) -> str | None:
    """The queue that a message came from. With no exchange, its routing key is the queue's name."""
    delivery = request.delivery_info or {}
    return None if delivery.get("exchange") else delivery.get("routing_key")


class TaskWithOwnRequest(Task):  # type: ignore[type-arg]
    """Skips the copy of its request that Celery gives a task which runs under another, so `detach_chain` works."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.run(*args, **kwargs)


def keep_db_connections(request: Any, keep: bool = True) -> None:
    """Celery's Django fix-up reconnects around every task that is not eager, which costs more than a step.

    So the request is marked as eager. Take the mark off before `retry()`, which would otherwise run the task again
    at once.
    """
    request.is_eager = keep


class RequestThatKnowsOfEvents(Request):
    """It is made in the worker's parent, the only process that knows whether a monitor has asked for task events."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        eventer: Any = self.eventer
        if eventer and eventer.enabled and "task" in (eventer.groups or ("task",)):
            self.request_dict["sagas_events"] = True


def are_events_on(request: Any) -> bool:
    return bool(request.get("sagas_events"))


# Publishing, and taking from Redis.

ROUTING_OPTIONS = ("queue", "exchange", "routing_key", "priority", "serializer", "compression", "delivery_mode")


def route(app: Any, task: Any, queue: str, kwargs: dict[str, Any]) -> dict[str, Any]:
    """The options for `publish`, as `apply_async` would find them: `queue`, then the task's own, then the routes'.

    `task` is a task or its name.
    """
    name, known = (task, app.tasks.get(task)) if isinstance(task, str) else (task.name, task)
    own = {option: getattr(known, option, None) for option in ROUTING_OPTIONS} | ({"queue": queue} if queue else {})
    options = {option: value for option, value in own.items() if value is not None}
    return {"priority": app.conf.task_default_priority, **app.amqp.router.route(options, name, (), kwargs, known)}


def publish(
    app: Any, producer: Any, task: str, args: Sequence[object], kwargs: dict[str, Any], route: Any, **options: Any
) -> None:
    """`send_task` without its call to the result backend, which may be the very Redis that is frozen."""
    message = app.amqp.create_task_message(uuid(), task, args, kwargs, **options)
    app.amqp.send_task_message(producer, task, message, **route)


def redis_client(channel: Any) -> Any:
    """A client with the channel's address, timeouts and key prefix."""
    return channel.Client(connection_pool=channel.pool)


def request_from_redis(app: Any, channel: Any, raw: bytes) -> dict[str, Any]:
    """What the worker's parent would make of this item of a Redis queue. Raises if it would refuse it."""
    message = channel.Message(from_json(raw), channel, accept=prepare_accept_content(app.conf.accept_content))
    args, _, canvas = message.decode()
    return {**message.headers, **canvas, "args": args, "properties": message.properties}


# Coming back after the broker has been away. No setting does these.

RECONNECT_EVERY = 2  # seconds
KOMBU_STEP, KOMBU_LONGEST = 2, 30  # kombu's pauses: 2, 4, 6 and so on up to 30


def reconnect_promptly(connection: Any) -> None:
    """Have this connection try every 2 s, for as long in all as the host's number of retries would have lasted."""
    ensure = connection.ensure_connection

    def ensure_connection(
        errback: Callable[..., object] | None = None, max_retries: int | None = None, **options: Any
    ) -> Any:
        if max_retries:
            growing = min(max_retries, KOMBU_LONGEST // KOMBU_STEP)
            seconds = KOMBU_STEP * growing * (growing + 1) // 2 + KOMBU_LONGEST * (max_retries - growing)
            max_retries = seconds // RECONNECT_EVERY
        return ensure(errback, max_retries, **{"interval_max": RECONNECT_EVERY, **options})

    connection.ensure_connection = ensure_connection


def close_quietly(connection: Any) -> None:
    """Celery 5.7.0 closes a lost connection twice. If it holds prefetched messages, that raises and ends the worker."""
    close = connection.close

    def close_without_raising() -> None:
        with suppress(AttributeError):
            close()

    connection.close = close_without_raising


def forget_dying_processes(pool: Any) -> None:
    """Celery blanks its handle on a dying process, and ends the worker if it meets the blank on reconnecting."""
    for process in getattr(getattr(pool, "_pool", None), "_pool", ()):  # only prefork has any
        if getattr(process, "_sentinel_poll", 0) is None:
            del process._sentinel_poll


class Reconnect(bootsteps.Step):
    """Applies the three functions above whenever a worker's consumer opens a connection."""

    def __init__(self, consumer: Any, **options: Any) -> None:
        ensure_connected = consumer.ensure_connected

        def connect(connection: Any) -> Any:
            forget_dying_processes(consumer.pool)
            reconnect_promptly(connection)
            close_quietly(connection)
            return ensure_connected(connection)

        consumer.ensure_connected = connect


def connection_of_beat(beat: Any) -> Any:
    return beat.scheduler.connection
