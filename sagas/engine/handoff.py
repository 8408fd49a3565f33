"""Hand-off: a trip through the broker and the worker's parent costs more than a short step.

So a process may run its saga's next link itself, and behind a backlog it may take the queue's next links too. Each is
still a Celery task, run through Celery's tracer, with its own id, signals and events.
"""

import mmap
import threading
import time
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from celery.app.trace import trace_task
from celery.states import IGNORED
from celery.worker.request import Request

from sagas.core.happenings import Claim
from sagas.engine import backlog, broker, runtime, upkeep
from sagas.engine.attempts import Attempt, new_token
from sagas.engine.messages import Chain, Link
from sagas.engine.store import Row

BRIEFLY = 0.25  # seconds for which a worker may hold one message and still take on its saga's next link
TAKING = 0.15  # seconds of work that it aims for when it takes more. That overtakes what the worker has prefetched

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
    allowed: bool = False
    began: float = field(default_factory=time.monotonic)
    queue: str = ""
    owed: list[Chain] = field(default_factory=list)  # what a failure made due, for the errback to send
    next: dict[str, Any] | None = None  # the request of the link to run next
    claimed: Attempt | None = None  # its attempt, if that was claimed with the last checkpoint
    row: Row | None = None  # or its saga, if that was read ahead
    unsettled: bool = False  # a crash note for this message gives up all that runs under it, so nothing more may

    def is_brief(self) -> bool:
        return self.allowed and time.monotonic() - self.began < BRIEFLY and not stopping[0]

    def next_claim(self) -> list[Claim]:
        return [Claim(new_token(), self.request.id, broker.task_id(), queue=self.queue)] if self.is_brief() else []

    def hand_off(self, link: Link, task_id: str, parent: Any, remaining: list[dict[str, Any]]) -> None:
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
            "headers": {},
            "ignore_result": True,
            "errbacks": broker.ERRBACKS,
            "chain": remaining,
        }

    def send_owed(self, failed: Any) -> None:
        chains, self.owed = self.owed, []
        if len(chains) == 1 and chains[0][0].queue == self.queue and self.is_brief():
            self.hand_off(chains[0][0], broker.task_id(), failed, broker.remaining(chains[0]))
        else:
            runtime.current.send(chains)

    def run_handed_off(self, app: Any) -> None:
        self._finish_saga(app)
        route, spent = self.request.delivery_info, time.monotonic() - self.began
        count = int(TAKING / max(spent, 0.001)) - 1  # as many more as would fit, at this one's pace
        if not self._is_free() or count < 1 or route.get("exchange"):  # with none, the routing key names the queue
            return
        with closing(backlog.batch(route["routing_key"], count, BRIEFLY - spent)) as batch:
            for taken in batch:
                self.next, self.row = taken
                upkeep.freshen()
                self._finish_saga(app)
                if not self._is_free():
                    break

    def _is_free(self) -> bool:
        return self.is_brief() and not self.unsettled

    def _finish_saga(self, app: Any) -> None:
        """A loop, not recursion, so that each link's signals end before the next one's begin."""
        while request := self.next:
            self.next = None
            self._trace(app, request)

    def _trace(self, app: Any, request: dict[str, Any]) -> None:
        first, task_id = self.request, request["id"]
        request.update(hostname=first.hostname, delivery_info=first.delivery_info, is_eager=True)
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
        if not failure:
            event("task-succeeded", result=result, runtime=seconds)
        elif failure.state != IGNORED:
            event("task-failed", exception=repr(failure.retval))


class Holding(threading.local):
    hold: Hold | None = None


holding = Holding()
