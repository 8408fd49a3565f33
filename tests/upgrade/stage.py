"""For the recorder only: a worker that can be stopped anywhere. It is written against the internals of 91bb731."""

import json
import math
import time
from dataclasses import fields
from unittest import mock
from uuid import UUID, uuid4

from celery import current_app
from celery.app.trace import trace_task
from django.test import override_settings

from sagas.core.plan import Node, Policy, Retry
from sagas.core.state import Call, Progress
from sagas.core.triggers import Tick
from sagas.engine import attempts, barrier, broker, remote, runtime, sweep
from sagas.engine.apply import submit
from sagas.models import PeriodicRun, QueueMark, SagaInstance
from sagas.monitoring.housekeeping import do_chores
from tests.upgrade.recording import from_redis


def label(chain):
    return f"undo {chain[0].step}" if chain[0].undo else chain[0].step


class Stage(runtime.Runtime):
    """Holds back the messages of the case in hand. Those that the case does not use up go to Redis."""

    def __init__(self, redis):
        self.redis, self.chains, self.error, self.skipped = redis, [], None, 0
        runtime.current = self

    # What the engine asks of its runtime.

    def now(self):
        return time.time() + self.skipped

    def send(self, chains):
        self.chains += chains

    def call(self, attempt, function, argument):
        if self.error:
            raise self.error
        return function(argument)

    # What a case asks for. A call is named "STEP" or "undo STEP".

    def next_case(self):
        broker.send(self.chains)
        self.chains = []

    def lose_messages(self):
        self.chains = []

    def claim(self, name):
        chain = next(chain for chain in self.chains if label(chain) == name)
        self.chains.remove(chain)
        link, message = chain[0], str(uuid4())
        return attempts.claim(UUID(link.saga), link.step, link.undo, message, message)

    def run_one(self, name):
        if attempt := self.claim(name):
            self.send(attempts.run(attempt).chains)

    def run(self, *, until=None):
        """Run all that is due, but for the calls named `until`."""
        while names := [label(chain) for chain in self.chains if label(chain) != until]:
            self.run_one(names[0])

    def fail(self, name, times=1, error=None):
        """Run up to this call, and make its next attempts raise."""
        self.run(until=name)
        saga = next(chain[0].saga for chain in self.chains if label(chain) == name)
        for attempt in range(times):
            if attempt:
                self.wait(saga)
            self.error = error or ConnectionError("The provider is down.")
            self.run_one(name)
            self.error = None

    def die_after_effect(self, name):
        """Run up to this call. It takes effect, and its worker dies before the checkpoint."""
        self.run(until=name)
        attempt = self.claim(name)
        if attempt.call.mode:
            barrier.run(attempt)
        else:
            attempt.call_function()
        return attempt

    def die_after_barring(self, name):
        barrier.close(self.claim(name))

    def report_crash(self, attempt):
        broker.send_task("sagas.crashed", attempt.call.message, "WorkerLostError: signal 9 (SIGKILL)")

    def waking_nobody(self):
        return mock.patch("sagas.engine.attempts.spread")

    def relaying_nothing(self):
        return mock.patch("sagas.engine.outbox.relay")

    def wait(self, saga_id):
        """Move the clock to this saga's next timer. No other saga notices."""
        saga = SagaInstance.objects.get(id=saga_id)
        self.skipped += max(saga.due_at - self.now(), 0) + 0.001
        submit(saga.id, Tick({}))

    def send_again(self, saga):
        submit(saga.id, Tick({"": math.inf}))

    def serve_remote_task(self):
        """Be the other service's worker, so that Celery itself sends the reply."""
        message = from_redis(self.redis.lpop("billing"))
        (args, kwargs, links), headers = message["body"], message["headers"]
        request = {**headers, **links, "delivery_info": {}}
        trace_task(current_app.tasks[headers["task"]], headers["id"], args, kwargs, request, app=current_app)

    def take_reply(self):
        result, saga, step, undo, token = from_redis(self.redis.lpop("celery"))["body"][0]
        remote.reply(UUID(saga), step, undo, token, result)

    def stop(self):
        """Leave what beat and the sweep leave, check that no key is missing, and return the time."""
        self.next_case()
        self.skipped += 5  # so that the marker is clearly later than every message
        PeriodicRun.take_turn("sweep", 1, self.now())
        sweep._probe(QueueMark.objects.create(name=""))
        with override_settings(ADMINS=[("Operator", "operator@example.com")], SAGAS={"METRICS_TOKEN": "on"}):
            do_chores()
        current_app.tasks["sagas.sweep"].apply_async(queue="sweep")
        check_every_key_is_stored()
        return self.now()


def check_every_key_is_stored():
    """A value that equals its default is not stored, so each key needs a case that sets it."""
    stored = {kind: [] for kind in (Progress, Call, Node, Policy, Retry)}
    for saga in SagaInstance.objects.all():
        progress, nodes = json.loads(saga.progress), json.loads(saga.plan)
        policies = [node.get(direction, {}) for node in nodes for direction in ("action", "undo")]
        stored[Progress].append(progress)
        stored[Call] += progress.get("calls", {}).values()
        stored[Node] += nodes
        stored[Policy] += policies
        stored[Retry] += [policy.get("retry", {}) for policy in policies]
    for kind, objects in stored.items():
        missing = {field.name for field in fields(kind)}.difference(*objects)
        assert not missing, f"No case stores these fields of {kind.__name__}: {missing}"
