"""The engine's Celery tasks. Each parses a message and calls the engine; none trusts that the message is due."""

import threading
from typing import Any, NoReturn
from uuid import UUID

from celery import Task, shared_task, signals
from celery.exceptions import Ignore

from sagas import values
from sagas.conf import setting
from sagas.core.happenings import Event, Failed
from sagas.engine import attempts, broker, handoff, messages, remote, runtime, sweep, upkeep
from sagas.engine.handoff import Hold, holding
from sagas.errors import StepFailed, StepRejected
from sagas.models import SagaInstance


class EngineTask(Task):  # type: ignore[type-arg]
    """Whatever the host's defaults: the row is the truth, so nothing is acked late or kept as a result."""

    acks_late = False
    ignore_result = True
    store_errors_even_if_ignored = False
    typing = False
    throws = (StepRejected, SagaInstance.DoesNotExist)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # Celery's own gives a handed-off task a copy of its request, and then ignores our changes to the chain.
        return self.run(*args, **kwargs)


class LinkTask(EngineTask):
    Request = "sagas.engine.handoff:LinkRequest"


@shared_task(name=messages.STEP, base=LinkTask, bind=True)
def step(task: LinkTask, saga: str, name: str) -> None:
    _run_link(task.request, saga, name, undo=False)


@shared_task(name=messages.COMPENSATE, base=LinkTask, bind=True)
def compensate(task: LinkTask, saga: str, name: str) -> None:
    _run_link(task.request, saga, name, undo=True)


def _run_link(request: Any, saga: str, name: str, *, undo: bool) -> None:
    hold = holding.hold or Hold(request)
    links, request.chain = request.chain, None  # the chain goes on only if the row says that its next link is due
    attempt, row, hold.claimed, hold.row, hold.unsettled = hold.claimed, hold.row, None, None, True
    if not attempt and not handoff.stopping[0]:
        attempt = attempts.claim(UUID(saga), name, undo, hold.request.id, request.id, row=row)
    if not attempt:
        hold.unsettled = False
        raise Ignore  # or one duplicate would run every later link twice
    hold.queue = attempt.call.queue
    outcome = attempts.run(attempt, hold.next_claim)
    hold.unsettled, request.sagas_recorded = outcome.away, True

    if failure := outcome.failure:
        hold.owed, hold.row = outcome.chains, outcome.row
        _fail(request, failure)
    if following := outcome.next:
        link = following.link
        expected = links and links[-1]["task"] == link.task and links[-1]["args"][1] == link.step
        remaining = links[:-1] if expected else broker.remaining(messages.chain(following.row, following.at))
        hold.claimed = following
        hold.hand_off(link, following.call.task, request, remaining)
    elif links and len(outcome.chains) == 1 and links[-1] == broker.link_signature(outcome.chains[0][0]):
        request.chain = links
        return
    runtime.current.send(outcome.chains)


def _fail(request: Any, failure: Failed) -> NoReturn:
    if failure.event is Event.REJECTED:
        raise StepRejected(failure.reason)
    request.ignore_result = False  # an error is worth a row in the result backend
    error = StepFailed(failure.error)
    error.add_note(failure.traceback)
    raise error


@shared_task(name="sagas.failed", base=EngineTask)
def failed(request: Any, error: BaseException, traceback: object) -> None:
    """Every link's `link_error`: it enqueues the compensations, as a chain in reverse.

    When a process was killed, Celery calls this in the worker's parent, which may publish but must never query.
    """
    hold = holding.hold
    if not getattr(request, "sagas_recorded", False):
        broker.send_task("sagas.crashed", (hold.request if hold else request).id, values.summary(error))
    elif hold:
        hold.send_owed(request)


@shared_task(name="sagas.crashed", base=EngineTask)
def crashed(message: str, error: str) -> None:
    upkeep.persistently(lambda: sweep.give_up_attempts_under(message, error))


@shared_task(name="sagas.reply", base=EngineTask, bind=True, max_retries=100)
def reply(task: EngineTask, result: object, saga: str, name: str, undo: bool, token: str) -> None:
    if not upkeep.persistently(lambda: remote.reply(UUID(saga), name, undo, token, result)):
        task.request.is_eager = False
        raise task.retry(countdown=1)  # for a worker that knows the step


@shared_task(name="sagas.reply_error", base=EngineTask, bind=True)  # bound, so that Celery sends it as a message
def reply_error(task: EngineTask, remote_id: str, saga: str, name: str, undo: bool, token: str) -> None:
    upkeep.persistently(lambda: remote.reply_error(UUID(saga), token, remote_id))


@shared_task(name="sagas.sweep", base=EngineTask)
def run_sweep() -> None:
    sweep.sweep_in_turn()


@shared_task(name="sagas.marker", base=EngineTask)
def marker(queue: str, sent_at: float) -> None:
    sweep.marker_arrived(queue, sent_at)


@signals.task_prerun.connect
def before_task(task: Any, **kwargs: Any) -> None:
    if holding.hold or not isinstance(task, EngineTask):
        return
    if not task.request.is_eager:
        # Celery's Django fix-up reconnects around every task that is not eager, which costs more than a step.
        # So a process keeps its connections for the engine's tasks; a pool's threads keep theirs for one message.
        task.request.is_eager = threading.current_thread() is threading.main_thread()
        upkeep.freshen()
    if isinstance(task, LinkTask):
        holding.hold = Hold(task.request, allowed=setting("HAND_OFF") and not task.app.conf.task_always_eager)


@signals.task_postrun.connect
def after_task(task: Any, **kwargs: Any) -> None:
    if not (hold := holding.hold):
        return
    if hold.owed:  # Celery never called the errback: the result backend failed, or the task ran eagerly
        hold.send_owed(task.request)
    if hold.request is task.request:
        try:
            hold.run_handed_off(task.app)
        finally:
            holding.hold = None
