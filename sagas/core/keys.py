"""The keys by which providers and other databases know a call. Sagas in flight depend on them, so they never change."""

from uuid import UUID, uuid5

from sagas.core.calls import CallId
from sagas.core.progress import Progress


def idempotency_key(saga_id: UUID, step: str, turn: int, undo: bool, version: int) -> str:
    return str(uuid5(saga_id, f"{_call_name(step, turn, undo)}:{version}"))


def action_key(saga_id: UUID, step: str, call_id: CallId, progress: Progress) -> str:
    """The idempotency key that the step's action had, or has."""
    return idempotency_key(saga_id, step, call_id.turn, False, progress.key_versions.get(call_id, 0))


def barrier_key(saga_id: UUID, step: str, turn: int, undo: bool) -> str:
    return f"{saga_id}:{_call_name(step, turn, undo)}"


def _call_name(step: str, turn: int, undo: bool) -> str:
    name = f"{step}#{turn}" if turn else step
    return f"{name}:{'undo' if undo else 'do'}"
