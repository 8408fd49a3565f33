"""For the recorder only: a worker that can be stopped anywhere. It uses the engine's internals."""

import json
import math
import time
from contextlib import suppress
from dataclasses import fields
from unittest import mock
from uuid import UUID, uuid4

from celery import current_app
from celery.app.trace import trace_task
from django.test import override_settings

from sagas.core.calls import Call, Claim
from sagas.core.plan import Node, Policy
from sagas.core.progress import Progress
from sagas.core.retry import Retry
from sagas.core.triggers import Claimant, Tick
from sagas.execution import executor, remote, runtime
from sagas.execution.apply import apply_and_send
from sagas.execution.executor import Executor
from sagas.execution.handlers import handler_for
from sagas.models import PeriodicRun, SagaInstance
from sagas.monitoring.housekeeping import keep_house
from sagas.recovery import lost_messages
from sagas.transport.publishing import CeleryRuntime, send_task
from tests.upgrade.recording import from_redis


class WorkerDied(BaseException):
    """The engine does not catch it, so nothing more is written."""


def die():
    raise WorkerDied


def label(chain):
    return f"undo {chain[0].step}" if chain[0].undo else chain[0].step


class Stage(CeleryRuntime):
    """Holds back the messages of the case in hand. Those that the case does not use up go to Redis."""

    def __init__(self, redis):
        self.redis, self.chains, self.error, self.skipped = redis, [], None, 0
        runtime.current = self

    # What the engine asks of its runtime.

    def now(self):
        return time.time() + self.skipped

    def send(self, chains):
        self.chains += chains

    def call(self, function, argument):
        if self.error:
            raise self.error
        return function(argument)

    # What a case asks for. A call is named "STEP" or "undo STEP".

    def next_case(self):
        super().send(self.chains)
        self.chains = []

    def lose_messages(self):
        self.chains = []

    def claim(self, name):
        chain = next(chain for chain in self.chains if label(chain) == name)
        self.chains.remove(chain)
        link, message_id = chain[0], str(uuid4())
        claimant = Claimant(executor.new_token(), "celery@host", message_id, task_id=message_id)
        return executor.claim(UUID(link.saga_id), link.step, link.undo, claimant)

    def run_one(self, name):
        if attempt := self.claim(name):
            self.send(Executor(attempt).run().chains)

    def run(self, *, until=None):
        """Run all that is due, but for the calls named `until`."""
        while names := [label(chain) for chain in self.chains if label(chain) != until]:
            self.run_one(names[0])

    def fail(self, name, times=1, error=None):
        """Run up to this call, and make its next attempts raise."""
        self.run(until=name)
        saga_id = next(chain[0].saga_id for chain in self.chains if label(chain) == name)
        for attempt in range(times):
            if attempt:
                self.wait(saga_id)
            self.error = error or ConnectionError("The provider is down.")
            self.run_one(name)
            self.error = None

    def die_after_effect(self, name):
        """Run up to this call. It takes effect, and its worker dies before the checkpoint."""
        self.run(until=name)
        attempt = self.claim(name)
        with suppress(WorkerDied):
            Executor(attempt, claim_next=die).run()  # it asks for the next claim just before the checkpoint
        return attempt

    def die_after_barring(self, name):
        attempt = self.claim(name)
        handler_for(attempt.node).clean_up(attempt)

    def report_crash(self, attempt):
        send_task("sagas.crashed", attempt.call.claim.message_id, "WorkerLostError: signal 9 (SIGKILL)")

    def waking_nobody(self):
        return mock.patch("sagas.execution.executor.notify")

    def relaying_nothing(self):
        return mock.patch("sagas.execution.signals.events_committed.send")

    def wait(self, saga_id):
        """Move the clock to this saga's next timer. No other saga notices."""
        saga = SagaInstance.objects.get(id=saga_id)
        self.skipped += max(saga.due_at - self.now(), 0) + 0.001
        apply_and_send(saga.id, Tick())

    def send_again(self, saga):
        apply_and_send(saga.id, Tick({"": math.inf}))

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
        lost_messages.send_marker_if_due("")
        with override_settings(ADMINS=[("Operator", "operator@example.com")], SAGAS={"METRICS_TOKEN": "on"}):
            keep_house()
        current_app.tasks["sagas.sweep"].apply_async(queue="sweep")
        check_every_key_is_stored()
        return self.now()


def check_every_key_is_stored():
    """A value that equals its default is not stored, so each key needs a case that sets it."""
    stored = {kind: [] for kind in (Progress, Call, Claim, Node, Policy, Retry)}
    for saga in SagaInstance.objects.all():
        progress, nodes = json.loads(saga.progress), json.loads(saga.plan)
        policies = [node.get(direction, {}) for node in nodes for direction in ("action_policy", "undo_policy")]
        stored[Progress].append(progress)
        stored[Call] += progress["calls"]
        stored[Claim] += [call.get("claim", {}) for call in progress["calls"]]
        stored[Node] += nodes
        stored[Policy] += policies
        stored[Retry] += [policy.get("retry", {}) for policy in policies]
    missing = [
        f"{kind.__name__}.{field.name}"
        for kind, objects in stored.items()
        for field in fields(kind)
        if not any(field.name in each for each in objects)
    ]
    assert not missing, f"No case in cases.py stores {', '.join(missing)}."
