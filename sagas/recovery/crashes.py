"""Gives up the attempts of a process that has died, without waiting for their timeouts."""

from contextlib import suppress

from sagas import formats
from sagas.core.phases import ON_A_WORKER
from sagas.core.triggers import Crashed
from sagas.errors import UnreadableSaga
from sagas.execution.apply import apply_and_send
from sagas.models import SagaInstance


def give_up_attempts_under(message_id: str, error: str) -> None:
    """Celery knows only the message that the process was given, and it may have moved on to another saga."""
    running = SagaInstance.objects.filter(is_running=True).values_list("id", "progress", "format_version")
    for saga_id, text, format_version in running:
        with suppress(UnreadableSaga):  # its timeout is still there, for a worker that can read it
            calls = formats.load_progress(text, format_version).calls
            if any(call.phase in ON_A_WORKER and call.claim.message_id == message_id for call in calls):
                apply_and_send(saga_id, Crashed(message_id, error))
