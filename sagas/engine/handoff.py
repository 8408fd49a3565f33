"""Hand-off: a trip through the broker costs more than a short step, so the next link may run in this process.

It is still a Celery task, run through Celery's tracer, with its own id, signals and events.
"""

import mmap
import threading
import time
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from uuid import uuid4

from celery.app.trace import trace_task
from celery.worker.request import Request

from sagas.conf import setting
from sagas.core.happenings import Claim
from sagas.engine import broker, runtime
from sagas.engine.attempts import Attempt, new_token
from sagas.engine.messages import Chain

BRIEFLY = 0.25  # seconds for which a worker may hold one message and still take on another link

stopping = mmap.mmap(-1, 1)  # shared with forked children, which otherwise never hear of a warm shutdown


class LinkRequest(Request):
    """Runs in the worker's parent, the only process that knows whether anyone has asked for task events."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        eventer: Any = self.eventer
        if eventer and eventer.enabled and "task" in (eventer.groups or ("task",)):
            self.request_dict["sagas_events"] = True


@dataclass
class Hold:
    """One message from the broker, and the links that run under it."""

    request: Any
    began: float = field(default_factory=time.monotonic)
    queue: str = ""
    owed: list[Chain] = field(default_factory=list)  # what a failure made due, for the errback to send
    next: Chain | None = None
    claimed: Attempt | None = None

    def is_brief(self) -> bool:
        return time.monotonic() - self.began < BRIEFLY and not stopping[0] and setting("HAND_OFF")

    def next_claim(self) -> list[Claim]:
        return [Claim(new_token(), self.request.id, str(uuid4()), queue=self.queue)] if self.is_brief() else []

    def send_owed(self) -> None:
        chains, self.owed = self.owed, []
        if len(chains) == 1 and chains[0][0].queue == self.queue and self.is_brief():
            self.next = chains[0]
        else:
            runtime.current.send(chains)

    def run_handed_off(self, app: Any) -> None:
        """A loop, not recursion, so that each link's signals end before the next one's begin."""
        parent = self.request.id
        self.send_owed()  # if the result backend failed, Celery never called the errback
        while self.next:
            chain, self.next = self.next, None
            task_id = self.claimed.call.task if self.claimed else str(uuid4())
            self._trace(app, chain, task_id, parent)
            parent = task_id
            self.send_owed()

    def _trace(self, app: Any, chain: Chain, task_id: str, parent: str) -> None:
        first, link = self.request, chain[0]
        name, args = broker.COMPENSATE if link.undo else broker.STEP, (link.saga, link.step)
        request = {
            "id": task_id,
            "task": name,
            "shadow": f"{link.type}.{link.step}",
            "root_id": first.root_id,
            "parent_id": parent,
            "hostname": first.hostname,
            "delivery_info": first.delivery_info,
            "argsrepr": repr(args),
            "kwargsrepr": "{}",
            "ignore_result": True,
            "errbacks": broker.ERRBACKS,
            "chain": broker.remaining(chain),
        }
        if not first.get("sagas_events"):
            trace_task(app.tasks[name], task_id, args, {}, request, app=app)
            return
        # Not through Celery's own connection: the link may be claimed already, and must not wait for the broker.
        event = partial(broker.send_event, first.hostname, uuid=task_id)
        family = {"root_id": first.root_id, "parent_id": parent}
        event("task-received", name=request["shadow"], args=repr(args), kwargs="{}", **family)
        event("task-started")
        _, failure, seconds, result = trace_task(app.tasks[name], task_id, args, {}, request, app=app)
        if failure:
            event("task-failed", exception=repr(failure.retval))
        else:
            event("task-succeeded", result=result, runtime=seconds)


class Holding(threading.local):
    hold: Hold | None = None


holding = Holding()
