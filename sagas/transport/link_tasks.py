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
from sagas.execution.executor import Executor, NextActions
from sagas.serialization.text import error_summary
from sagas.transport import celery_internals, handoff, publishing, signatures
from sagas.transport.handoff import HeldMessage, ReadyLink, this_thread

Signatures = list[dict[str, Any]]


def run_link(request: Any, saga_id: UUID, step: str, undo: bool) -> None:
    message = this_thread.held_message or HeldMessage(request)  # there is none if the task is called as a function
    later_links = celery_internals.detach_chain(request)  # `_go_on` puts them back if the next one is due
    message.has_open_attempt = True
    if not (attempt := _claim(message, request, saga_id, step, undo)):
        message.has_open_attempt = False
        raise Ignore  # or one duplicate would run every later link twice

    message.queue = attempt.call.queue
    next_actions = Executor(attempt, message.claim_next).run()
    message.has_open_attempt = next_actions.is_still_running
    message.last_checkpointed_task_id = request.id
    if next_actions.failure:
        message.after_failure = next_actions
        _raise_for_celery(request, next_actions.failure)
    _go_on(message, request, next_actions, later_links)


def _claim(message: HeldMessage, request: Any, saga_id: UUID, step: str, undo: bool) -> Attempt | None:
    ready = message.handed_off_link or ReadyLink({})
    message.handed_off_link = None
    if ready.attempt or handoff.worker_is_stopping():
        return ready.attempt
    return executor.claim(saga_id, step, undo, message.claimant(request.id), ready.row)


def _go_on(message: HeldMessage, request: Any, next_actions: NextActions, later_links: Signatures) -> None:
    """Leave the next link for hand-off, or let Celery's chain send it, or else send new chains."""
    expected = later_links[-1] if later_links else None
    if attempt := next_actions.next_attempt:
        link = attempt.link
        is_as_expected = expected and (expected["task"], expected["args"][1]) == (signatures.task_name(link), link.step)
        after_it = (
            later_links[:-1] if is_as_expected else signatures.later_links(links.chain(attempt.row, attempt.call))
        )
        message.next = ReadyLink(handoff.request_for(link, attempt.call.claim.task_id, request, after_it), attempt)
    elif len(next_actions.chains) == 1 and expected == signatures.of_link(next_actions.chains[0][0]):
        celery_internals.attach_chain(request, later_links)
        return
    runtime.current.send(next_actions.chains)


def _raise_for_celery(request: Any, failure: Failed) -> NoReturn:
    if failure.entry_type is EntryType.REJECTED:
        raise StepRejected(failure.reason)
    celery_internals.store_this_result(request)  # an error is worth a row in the result backend
    error = StepFailed(failure.error)
    error.add_note(failure.traceback)
    raise error


def link_failed(request: Any, error: BaseException) -> None:
    """Send what the failure made due or, if it was never recorded, a crash report.

    When a process was killed, this runs in the worker's parent, which may publish but must never query.
    """
    message = this_thread.held_message
    if message and message.last_checkpointed_task_id == request.id:
        send_what_follows_failure(message, request)
    else:
        publishing.send_task("sagas.crashed", (message.request if message else request).id, error_summary(error))


def send_what_follows_failure(message: HeldMessage, failed_request: Any) -> None:
    """That is a retry, or the compensations as a chain in reverse."""
    next_actions, message.after_failure = message.after_failure, None
    if not next_actions:
        return
    chains = next_actions.chains
    if len(chains) == 1 and chains[0][0].queue == message.queue and message.can_take_more():
        request = handoff.request_for(chains[0][0], uuid(), failed_request, signatures.later_links(chains[0]))
        message.next = ReadyLink(request, row=next_actions.row)
    else:
        runtime.current.send(chains)
