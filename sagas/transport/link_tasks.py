"""What a worker does with one link of a chain, and what the link's errback does."""

from typing import Any, NoReturn
from uuid import UUID

from celery import uuid
from celery.exceptions import Ignore

from sagas.core.history import EntryType
from sagas.core.triggers import Failed
from sagas.errors import StepFailed, StepRejected
from sagas.execution import executor, links, runtime
from sagas.execution.attempt import Attempt
from sagas.execution.executor import Executor, Outcome
from sagas.serialization.text import error_summary
from sagas.transport import handoff, publishing, signatures
from sagas.transport.handoff import HeldMessage, ReadyLink, held

Signatures = list[dict[str, Any]]


def run_link(request: Any, saga_id: UUID, step: str, undo: bool) -> None:
    message = held.message or HeldMessage(request)
    later_links, request.chain = request.chain or [], None  # it goes on only if the row says that its next link is due
    message.has_open_attempt = True
    if not (attempt := _claim(message, request, saga_id, step, undo)):
        message.has_open_attempt = False
        raise Ignore  # or one duplicate would run every later link twice

    message.queue = attempt.call.queue
    outcome = Executor(attempt, message.claim_next).run()
    message.has_open_attempt, message.recorded_task_id = outcome.is_still_running, request.id
    if outcome.failure:
        message.after_failure = outcome
        _raise_for_celery(request, outcome.failure)
    _go_on(message, request, outcome, later_links)


def _claim(message: HeldMessage, request: Any, saga_id: UUID, step: str, undo: bool) -> Attempt | None:
    ready = message.running or ReadyLink({})
    message.running = None
    if ready.attempt or handoff.worker_is_stopping():
        return ready.attempt
    return executor.claim(saga_id, step, undo, message.claimant(request.id), ready.row)


def _go_on(message: HeldMessage, request: Any, outcome: Outcome, later_links: Signatures) -> None:
    """Hand the next link off, or let Celery's chain send it, or else send new chains."""
    expected = later_links[-1] if later_links else None
    if attempt := outcome.next_attempt:
        link = attempt.link
        is_as_expected = expected and (expected["task"], expected["args"][1]) == (signatures.task_name(link), link.step)
        after_it = (
            later_links[:-1] if is_as_expected else signatures.later_links(links.chain(attempt.row, attempt.call))
        )
        message.next = ReadyLink(handoff.request_for(link, attempt.call.claim.task_id, request, after_it), attempt)
    elif len(outcome.chains) == 1 and expected == signatures.of_link(outcome.chains[0][0]):
        request.chain = later_links
        return
    runtime.current.send(outcome.chains)


def _raise_for_celery(request: Any, failure: Failed) -> NoReturn:
    if failure.event is EntryType.REJECTED:
        raise StepRejected(failure.reason)
    request.ignore_result = False  # an error is worth a row in the result backend
    error = StepFailed(failure.error)
    error.add_note(failure.traceback)
    raise error


def link_failed(request: Any, error: BaseException) -> None:
    """When a process was killed, this runs in the worker's parent, which may publish but must never query."""
    message = held.message
    if message and message.recorded_task_id == request.id:
        send_what_follows_failure(message, request)
    else:
        publishing.send_task("sagas.crashed", (message.request if message else request).id, error_summary(error))


def send_what_follows_failure(message: HeldMessage, failed_request: Any) -> None:
    """That is a retry, or the compensations as a chain in reverse."""
    outcome, message.after_failure = message.after_failure, None
    if not outcome:
        return
    chains = outcome.chains
    if len(chains) == 1 and chains[0][0].queue == message.queue and message.can_take_more():
        request = handoff.request_for(chains[0][0], uuid(), failed_request, signatures.later_links(chains[0]))
        message.next = ReadyLink(request, row=outcome.row)
    else:
        runtime.current.send(chains)
