"""Hand-off: a trip through the broker and the worker's parent costs more than a short step.

So a process may run its saga's next link itself, and behind a backlog it may take the queue's next link too. Each is
still a Celery task, run through Celery's tracer, with its own id, signals and events.
"""

import mmap
import threading
import time
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from celery.app.trace import trace_task
from celery.worker.request import Request

from sagas.conf import setting
from sagas.core.happenings import Claim
from sagas.engine import broker, runtime
from sagas.engine.attempts import Attempt, new_token
from sagas.engine.messages import Chain

BRIEFLY = 0.25  # seconds for which a worker may hold one message and still take on its saga's next link
TAKING = 0.05  # and another saga's. Less, because this overtakes the messages that the worker has prefetched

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
    """One message from the worker's parent, and the links that run under it."""

    request: Any
    began: float = field(default_factory=time.monotonic)
    allowed: bool = field(default_factory=lambda: setting("HAND_OFF"))
    queue: str = ""
    owed: list[Chain] = field(default_factory=list)  # what a failure made due, for the errback to send
    next: dict[str, Any] | None = None  # the request of the link to run next
    claimed: Attempt | None = None
    unsettled: bool = False  # an attempt was left running under this message, so no other saga may share its id

    def is_brief(self, seconds: float = BRIEFLY) -> bool:
        return self.allowed and time.monotonic() - self.began < seconds and not stopping[0]

    def next_claim(self) -> list[Claim]:
        return [Claim(new_token(), self.request.id, broker.task_id(), queue=self.queue)] if self.is_brief() else []

    def hand_off(self, chain: Chain, task_id: str, parent: Any) -> None:
        link = chain[0]
        args = (link.saga, link.step)
        self.next = {
            "id": task_id,
            "task": link.task,
            "args": args,
            "shadow": link.shadow,
            "root_id": parent.root_id,
            "parent_id": parent.id,
            "argsrepr": repr(args),
            "kwargsrepr": "{}",
            "ignore_result": True,
            "errbacks": broker.ERRBACKS,
            "chain": broker.remaining(chain),
        }

    def send_owed(self, failed: Any) -> None:
        chains, self.owed = self.owed, []
        if len(chains) == 1 and chains[0][0].queue == self.queue and self.is_brief():
            self.hand_off(chains[0], broker.task_id(), failed)
        else:
            runtime.current.send(chains)

    def run_handed_off(self, app: Any) -> None:
        """A loop, not recursion, so that each link's signals end before the next one's begin."""
        while request := self.next or self._take(app):
            self.next = None
            self._trace(app, request)

    def _take(self, app: Any) -> dict[str, Any] | None:
        route = self.request.delivery_info  # with no exchange, the routing key is the name of the queue
        if self.unsettled or route.get("exchange") or not self.is_brief(TAKING):
            return None
        return broker.take(route["routing_key"])

    def _trace(self, app: Any, request: dict[str, Any]) -> None:
        first, task_id = self.request, request["id"]
        request.update(hostname=first.hostname, delivery_info=first.delivery_info)
        trace = partial(trace_task, app.tasks[request["task"]], task_id, request["args"], {}, request, app=app)
        if not first.get("sagas_events"):
            trace()
            return
        # Not through Celery's own connection: the link may be claimed already, and must not wait for the broker.
        event = partial(broker.send_event, first.hostname, uuid=task_id)
        family = {"root_id": request["root_id"], "parent_id": request["parent_id"]}
        event("task-received", name=request["shadow"], args=request["argsrepr"], kwargs="{}", **family)
        event("task-started")
        _, failure, seconds, result = trace()
        if failure:
            event("task-failed", exception=repr(failure.retval))
        else:
            event("task-succeeded", result=result, runtime=seconds)


class Holding(threading.local):
    hold: Hold | None = None


holding = Holding()
