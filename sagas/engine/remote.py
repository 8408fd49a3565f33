"""A `Remote` step: sent under a claim, and settled by the reply that carries the claim's token."""

from typing import TYPE_CHECKING, Any
from uuid import UUID

from sagas import functions, values
from sagas.core.happenings import Failed, Report, Succeeded
from sagas.engine import runtime, store
from sagas.engine.apply import submit
from sagas.engine.failures import failure
from sagas.errors import Reject
from sagas.steps import Remote

if TYPE_CHECKING:
    from sagas.engine.attempts import Attempt


def send(attempt: "Attempt", remote: Remote[Any]) -> Report | None:
    """Send the task. The attempt goes on running, in the other service, until its reply or its timeout."""
    given = dict(functions.call(remote.kwargs, attempt.context())) if remote.kwargs else {}
    kwargs = values.load(values.dump(given, "kwargs"))
    try:
        runtime.current.send_remote(attempt, remote, kwargs)
    except Exception as error:
        report = failure(attempt.call.token, error)
        report.lingers = True  # a publish that raised may still arrive
        return report
    return None


def reply(saga: UUID, step: str, undo: bool, token: str, result: object) -> bool:
    """Apply a reply. False if this process lacks the code to judge it."""
    plan = store.read(saga).plan
    if not plan.knows(plan.index[step], undo):
        return False
    reject_if = getattr(plan.functions[plan.index[step], undo], "reject_if", None)
    report: Report
    try:
        if verdict := reject_if and functions.call(reject_if, result):
            raise Reject(verdict if isinstance(verdict, str) else "rejected")
        report = Succeeded(token, values.dump(result, "result"))
    except Exception as error:
        report = failure(token, error)
    submit(saga, report)
    return True


def reply_error(saga: UUID, token: str, task_id: object) -> None:
    # It lingers: Celery also calls the errback when a task has succeeded and its reply was slow to go.
    submit(saga, Failed(token, values.clean(f"The remote task {task_id} failed."), lingers=True))
