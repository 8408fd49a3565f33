"""Workers that take turns, on the real tasks and real commits, in an order that a seed decides.

Messages go through Celery's in-memory broker and its tracer, so links are handed off as on a worker. Each worker is a
thread with its own connections. Only one runs at a time, and it may stall between two queries while the next one works.
"""

import logging
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from unittest import mock
from uuid import uuid4

from celery import Celery, current_app
from celery.app.trace import trace_task
from django.db import connections

WORKERS = 3


@contextmanager
def engine_internals():
    """All that these tests know of the engine's inside: its registry, and two limits that go by real time."""
    with (
        mock.patch.dict("sagas.definition.registry.registry", clear=True),
        mock.patch("sagas.transport.handoff.MAX_HOLD_SECONDS", 3600),  # hand off however slow the machine is
        mock.patch("sagas.recovery.sweep.EVERY", 0),  # sweep whenever asked
    ):
        yield


@contextmanager
def own_celery_app():
    before = current_app._get_current_object()
    app = Celery("deployment", broker="memory://", fixups=[])
    app.conf.task_default_queue = f"deployment-{uuid4()}"  # the in-memory broker is shared by the whole process
    try:
        yield app
    finally:
        before.set_current()
        app.close()


@contextmanager
def deployed():
    with ExitStack() as stack:
        stack.enter_context(engine_internals())
        app = stack.enter_context(own_celery_app())
        channel = stack.enter_context(app.connection_for_read()).default_channel
        workers = [stack.enter_context(ThreadPoolExecutor(1, initializer=app.set_current)) for _ in range(WORKERS)]
        for worker in workers:
            stack.callback(worker.submit, connections.close_all)
        deployment = Deployment(app, channel, workers)
        stack.enter_context(mock.patch("time.time", lambda: deployment.now))
        logging.disable()  # formatting each planted error would take most of the time
        stack.callback(logging.disable, logging.NOTSET)
        yield deployment


class Deployment:
    def __init__(self, app, channel, workers):
        self.app, self.channel, self.workers = app, channel, workers
        self.now = time.time()
        self.busy = 0  # workers that are running or stalled
        self._messages = []

    @property
    def messages(self):
        """What has been published and not yet taken. Take any of them, in any order."""
        arrived = []
        while message := self.channel.basic_get(self.app.conf.task_default_queue, no_ack=True):
            args, kwargs, canvas = message.decode()
            arrived.append({**message.headers, **canvas, "args": args, "kwargs": kwargs})
        # A sweep sends in an order that depends on jitter. Sagas' ids sort by start, so this order repeats.
        self._messages += sorted(arrived, key=lambda message: str(message["args"]))
        return self._messages

    def run_task(self, message):
        route = {"exchange": "", "routing_key": self.app.conf.task_default_queue}
        request = {**message, "hostname": "worker", "delivery_info": route}
        task = self.app.tasks[message["task"]]
        trace_task(task, message["id"], message["args"], message["kwargs"], request, app=self.app)

    def sweep(self, after_seconds):
        self.now += after_seconds
        self.run_task({"task": "sagas.sweep", "id": str(uuid4()), "args": (), "kwargs": {}})

    def on_a_worker(self, work, between_queries=None):
        """Do the work on the next free worker, and wait for it. `between_queries` may give the others work."""

        def watched():
            with ExitStack() as stack:
                if between_queries and self.busy < WORKERS:
                    wrapper = Pausing(between_queries)
                    for connection in connections.all():
                        stack.enter_context(connection.execute_wrapper(wrapper))
                return work()

        worker = self.workers[self.busy]
        self.busy += 1
        try:
            return worker.submit(watched).result()
        finally:
            self.busy -= 1


class Pausing:
    """A query wrapper that calls `pause(the last query)` wherever this thread holds no lock that others could need."""

    def __init__(self, pause):
        self.pause, self.last_query = pause, ""

    def __call__(self, execute, sql, params, many, context):
        may_pause = not any(connection.in_atomic_block for connection in connections.all())
        # SQLite is still reading after `execute` returns. PostgreSQL begins a transaction without a query to pause at.
        is_sqlite = context["connection"].vendor == "sqlite"
        if may_pause and is_sqlite:
            self.pause(self.last_query)
        self.last_query = sql
        result = execute(sql, params, many, context)
        if may_pause and not is_sqlite:
            self.pause(self.last_query)
        return result
