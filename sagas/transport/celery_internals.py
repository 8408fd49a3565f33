"""All that the engine needs of Celery's and kombu's internals, each with its reason.

`tests/engine/test_celery_internals.py` has a test for each, which fails if a new version changes what it relies on.
None of it changes a class of Celery's, or how any task of the host's is sent or run.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from celery import Task, bootsteps, uuid
from celery.app.trace import trace_task
from celery.worker.request import Request
from kombu.serialization import prepare_accept_content
from pydantic_core import from_json

# Running a link in this process.


class Traced(NamedTuple):
    failure: Any  # None, or an object with the task's `state` and its exception as `retval`
    seconds: float | None
    result: str | None


def run_task(app: Any, request: dict[str, Any]) -> Traced:
    """Run a task through the worker's tracer. The public `apply()` would skip its errbacks and its chain."""
    task = app.tasks[request["task"]]
    request["is_eager"] = True  # see `keep_database_connections`
    _, failure, seconds, result = trace_task(task, request["id"], request["args"], {}, request, app=app)
    return Traced(failure, seconds, result)


class TaskWithOwnRequest(Task):  # type: ignore[type-arg]
    """Celery gives a task that runs under another a copy of its request, and so would not see it end its chain."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.run(*args, **kwargs)


def keep_database_connections(request: Any, keep: bool = True) -> None:
    """Celery's Django fix-up reconnects around every task that is not marked eager, which costs more than a step."""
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


def publish(
    app: Any, producer: Any, task: str, args: Sequence[object], kwargs: dict[str, Any], route: Any, **options: Any
) -> None:
    """The two halves of `send_task`. It also calls the result backend, which may be the very Redis that is frozen."""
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
STOCK_STEP, STOCK_LONGEST = 2, 30  # kombu's pauses: 2, 4, 6 and so on up to 30


def reconnect_promptly(connection: Any) -> None:
    """Have this connection try every 2 s, for as long in all as the host's number of retries would have lasted."""
    ensure = connection.ensure_connection

    def ensure_connection(
        errback: Callable[..., object] | None = None, max_retries: int | None = None, **options: Any
    ) -> Any:
        if max_retries:
            growing = min(max_retries, STOCK_LONGEST // STOCK_STEP)
            seconds = STOCK_STEP * growing * (growing + 1) // 2 + STOCK_LONGEST * (max_retries - growing)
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
    """Does those three whenever a worker's consumer opens a connection."""

    def __init__(self, consumer: Any, **options: Any) -> None:
        ensure_connected = consumer.ensure_connected

        def connect(connection: Any) -> Any:
            forget_dying_processes(consumer.pool)
            reconnect_promptly(connection)
            close_quietly(connection)
            return ensure_connected(connection)

        consumer.ensure_connected = connect


def beats_connection(beat: Any) -> Any:
    return beat.scheduler.connection
