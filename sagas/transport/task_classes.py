"""The base classes of the engine's tasks."""

from sagas.errors import StepRejected
from sagas.models import SagaInstance
from sagas.transport.celery_internals import RequestThatKnowsOfEvents, TaskWithOwnRequest


class EngineTask(TaskWithOwnRequest):
    """Whatever the host's defaults: the row is the truth, so nothing is acked late or kept as a result."""

    acks_late = False
    ignore_result = True
    store_errors_even_if_ignored = False
    typing = False
    throws = (StepRejected, SagaInstance.DoesNotExist)


class LinkTask(EngineTask):
    """An action or a compensation."""

    Request = RequestThatKnowsOfEvents  # type: ignore[assignment]
