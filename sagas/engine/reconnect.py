"""Brings a worker and beat back soon after their broker. No Celery setting does that."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from celery import bootsteps

PAUSE = 2  # seconds between tries
STOCK_STEP, STOCK_LONGEST = 2, 30  # kombu's pauses: 2, 4, 6 and so on up to 30


def promptly(connection: Any) -> Any:
    """Have this connection try every `PAUSE`, for as long in all as the host's number of retries would have lasted."""
    ensure = connection.ensure_connection

    def ensure_connection(
        errback: Callable[..., object] | None = None, max_retries: int | None = None, **options: Any
    ) -> Any:
        if max_retries:
            growing = min(max_retries, STOCK_LONGEST // STOCK_STEP)
            seconds = STOCK_STEP * growing * (growing + 1) // 2 + STOCK_LONGEST * (max_retries - growing)
            max_retries = seconds // PAUSE
        return ensure(errback, max_retries, **{"interval_max": PAUSE, **options})

    connection.ensure_connection = ensure_connection
    return connection


def safely(connection: Any) -> Any:
    """Have this connection close quietly once it is lost.

    Celery 5.7.0 closes it twice. If it holds prefetched messages, the second time raises and ends the worker.
    """
    close = connection.close

    def close_quietly() -> None:
        with suppress(AttributeError):
            close()

    connection.close = close_quietly
    return connection


def watch_afresh(pool: Any) -> None:
    """Celery blanks its handle on a dying process, and ends the worker if it meets the blank on reconnecting."""
    for process in getattr(getattr(pool, "_pool", None), "_pool", ()):  # only prefork has any
        if getattr(process, "_sentinel_poll", 0) is None:
            del process._sentinel_poll


class Reconnect(bootsteps.Step):
    """Does all that whenever a worker's consumer opens a connection."""

    def __init__(self, consumer: Any, **options: Any) -> None:
        ensure_connected = consumer.ensure_connected

        def connect(connection: Any) -> Any:
            watch_afresh(consumer.pool)
            return ensure_connected(safely(promptly(connection)))

        consumer.ensure_connected = connect
