"""The nodes that call a function of the user's: a step, a `when=` and an `on_end`."""

from django.db import DEFAULT_DB_ALIAS

from sagas.core.plan import Node
from sagas.core.triggers import AttemptReport, CleanedUp, Succeeded
from sagas.definition.steps import Remote
from sagas.execution import remote
from sagas.execution.attempt import Attempt
from sagas.execution.handlers.base import Handler
from sagas.models import SagaInstance
from sagas.serialization import values
from sagas.storage import barriers
from sagas.storage.connections import retry_through_outage


class StepHandler(Handler):
    def run(self, attempt: Attempt) -> AttemptReport | None:
        if isinstance(attempt.function, Remote):
            return remote.send(attempt, attempt.function)
        if attempt.call.undo:
            attempt.call_function(attempt.context())
            return Succeeded(attempt.token)  # no later step reads what it returned, so that must not fail it
        result = attempt.call_function(attempt.context(), is_action=True)
        return Succeeded(attempt.token, values.dump(result, "result"))

    def clean_up(self, attempt: Attempt) -> AttemptReport:
        """Close the barrier. If an attempt had committed after all, the call has succeeded."""
        alias = attempt.call.open_barrier
        result = retry_through_outage(lambda: barriers.close(alias, attempt.barrier_key, attempt.number))
        return CleanedUp(attempt.token) if result is None else Succeeded(attempt.token, result)

    def describe(self, node: Node, action: object) -> str:
        database = node.action_policy.database
        if isinstance(action, Remote):
            return f"remote {action.name}"
        return "atomic" if database == DEFAULT_DB_ALIAS else f"atomic in {database}" if database else "plain"

    def describe_undo(self, undo: object) -> str:
        return undo.name if isinstance(undo, Remote) else getattr(undo, "__name__", "undo")


class ConditionHandler(Handler):
    mermaid_shape = "{%s}"

    def run(self, attempt: Attempt) -> AttemptReport:
        return Succeeded(attempt.token, "true" if attempt.call_function(attempt.context()) else "false")


class OnEndHandler(Handler):
    mermaid_shape = "(%s)"

    def run(self, attempt: Attempt) -> AttemptReport:
        instance = SagaInstance.objects.get(id=attempt.row.id)
        instance.state = attempt.row.progress.outcome  # which commits with this call
        attempt.call_function(instance)
        return Succeeded(attempt.token)
