"""Hand-off: a trip through the broker and the worker's parent costs more than a short step.

So a process may run its saga's next link itself, and behind a backlog it may take the queue's next links too. Each is
still a Celery task, run through Celery's tracer, with its own id, signals and events.

`lifecycle.before_task` makes the `HeldMessage`, `link_tasks` leaves the next link in it, and `lifecycle.after_task`
runs that link once Celery has finished with the first.
"""

import mmap
import threading
import time
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from celery import uuid
from celery.states import IGNORED, SUCCESS

from sagas.core.triggers import Claimant, ClaimNext
from sagas.execution.attempt import Attempt
from sagas.execution.executor import NextActions, new_token
from sagas.execution.links import Link
from sagas.storage.connections import close_stale
from sagas.storage.rows import SagaRow
from sagas.transport import backlog, celery_internals, publishing, signatures

MAX_HOLD_SECONDS = 0.25  # for which a process may have held one message, and still take on another link
BATCH_SECONDS = 0.15  # of work that it aims for when it takes from a backlog

_stopping = mmap.mmap(-1, 1)  # shared with forked children, which otherwise never hear of a warm shutdown


def set_worker_is_stopping(stopping: bool) -> None:
    _stopping[0] = stopping


def worker_is_stopping() -> bool:
    return bool(_stopping[0])


@dataclass
class ReadyLink:
    """A link that this process will run itself, with whatever it already has for it."""

    request: dict[str, Any]  # for Celery's tracer
    attempt: Attempt | None = None  # if it was claimed with the last checkpoint
    row: SagaRow | None = None  # if its saga has been read


@dataclass
class HeldMessage:
    """The message that this process has from the worker's parent, and the state of the links that run under it."""

    request: Any
    may_hand_off: bool = False
    received_at: float = field(default_factory=time.monotonic)

    handed_off_link: ReadyLink | None = None  # from when its task begins until `link_tasks` takes it
    next: ReadyLink | None = None
    queue: str = ""  # that of the latest attempt
    has_open_attempt: bool = False  # then take no other saga: a crash report names only the message, so would fail both
    last_checkpointed_task_id: str = ""  # the latest task whose attempt was recorded, however it went
    after_failure: NextActions | None = None  # until the errback has sent what that failure made due

    def can_take_more(self) -> bool:
        in_time = time.monotonic() - self.received_at < MAX_HOLD_SECONDS
        return self.may_hand_off and in_time and not worker_is_stopping()

    def claimant(self, task_id: str) -> Claimant:
        return Claimant(new_token(), self.request.hostname or "", self.request.id, task_id)

    def claim_next(self) -> ClaimNext | None:
        return ClaimNext(self.claimant(uuid()), self.queue) if self.can_take_more() else None

    def run_remaining_links(self, app: Any) -> None:
        """The rest of the message's own saga, then a batch from the backlog."""
        self._run_until_saga_pauses(app)
        queue, spent = celery_internals.queue_of(self.request), time.monotonic() - self.received_at
        count = int(BATCH_SECONDS / max(spent, 0.001)) - 1  # as many more as would fit, at this one's pace
        if not (self._can_take_another_saga() and count > 0 and queue):
            return
        with closing(backlog.batch(queue, count, MAX_HOLD_SECONDS - spent)) as batch:
            for request, row in batch:
                self.next = ReadyLink(request, row=row)
                close_stale()
                self._run_until_saga_pauses(app)
                if not self._can_take_another_saga():
                    break

    def _can_take_another_saga(self) -> bool:
        return self.can_take_more() and not self.has_open_attempt

    def _run_until_saga_pauses(self, app: Any) -> None:
        """A loop, not recursion, so that each link's signals end before the next one's begin."""
        while self.next:
            self.handed_off_link, self.next = self.next, None
            request = self.handed_off_link.request
            request.update(hostname=self.request.hostname, delivery_info=self.request.delivery_info)
            if celery_internals.are_events_on(self.request):
                _run_with_events(app, request)
            else:
                celery_internals.run_task(app, request)


class _PerThread(threading.local):
    held_message: HeldMessage | None = None


this_thread = _PerThread()


def request_for(link: Link, task_id: str, parent: Any, later_links: list[dict[str, Any]]) -> dict[str, Any]:
    """What the link's message would have held. `parent` is the request of the link before it."""
    return celery_internals.new_request(
        signatures.task_name(link),
        task_id,
        (link.saga_id, link.step),
        parent,
        shadow=signatures.shadow_name(link),
        ignore_result=True,
        errbacks=signatures.ERRBACKS,
        chain=later_links,
    )


def _run_with_events(app: Any, request: dict[str, Any]) -> None:
    """Send the events that the worker's parent would, on the engine's connection, which gives up quickly."""
    send = partial(publishing.send_event, request["hostname"], uuid=request["id"])
    family = {"root_id": request["root_id"], "parent_id": request["parent_id"]}
    send("task-received", name=request["shadow"], args=request["argsrepr"], kwargs="{}", **family)
    send("task-started")
    state, seconds, result = celery_internals.run_task(app, request)
    if state == SUCCESS:
        send("task-succeeded", result=result, runtime=seconds)
    elif state != IGNORED:
        send("task-failed", exception=result)
