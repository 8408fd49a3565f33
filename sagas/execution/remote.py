"""A `Remote` step: sent under a claim, and settled by the reply that carries the claim's token."""

from typing import Any
from uuid import UUID

from sagas.core.triggers import AttemptReport, Failed, Succeeded
from sagas.definition import functions
from sagas.definition.steps import Remote
from sagas.errors import NewerFormat, Reject
from sagas.execution import runtime
from sagas.execution.apply import apply_and_send
from sagas.execution.attempt import Attempt
from sagas.execution.failures import failure_from
from sagas.execution.runtime import RemoteTask
from sagas.serialization import values
from sagas.serialization.text import clean
from sagas.storage import store


def send(attempt: Attempt, remote: Remote[Any]) -> Failed | None:
    """Send the task. The attempt goes on running, in the other service, until its reply or its timeout."""
    given = dict(functions.call(remote.kwargs, attempt.context())) if remote.kwargs else {}
    kwargs = values.load(values.dump(given, "kwargs"))
    try:
        runtime.current.send_remote(
            RemoteTask(remote.name, remote.task, kwargs, remote.queue or "", attempt.link, attempt.token)
        )
    except Exception as error:
        report = failure_from(attempt.token, error)
        report.may_still_run = True  # a publish that raised may still arrive
        return report
    return None


def reply(saga_id: UUID, step: str, undo: bool, token: str, result: object) -> bool:
    """Apply a reply. False if it is for another worker: one that has the step, or can read the row."""
    try:
        plan = store.read(saga_id).plan
        if not plan.has_function(plan.index[step], undo):
            return False
        apply_and_send(saga_id, _report_for(plan.functions[plan.index[step], undo], token, result))
    except NewerFormat:
        return False
    return True


def _report_for(remote: object, token: str, result: object) -> AttemptReport:
    reject_if = getattr(remote, "reject_if", None)  # a deploy may have made it a function of our own
    try:
        if verdict := reject_if and functions.call(reject_if, result):
            raise Reject(verdict if isinstance(verdict, str) else "rejected")
        return Succeeded(token, values.dump(result, "result"))
    except Exception as error:
        return failure_from(token, error)


def reply_error(saga_id: UUID, token: str, task_id: object) -> bool:
    """Record that the task failed. False if the row is a newer worker's."""
    # Celery also calls the errback when a task has succeeded and its reply was slow to go, so that may still come.
    failure = Failed(token, clean(f"The remote task {task_id} failed."), may_still_run=True)
    try:
        apply_and_send(saga_id, failure)
    except NewerFormat:
        return False
    return True
