"""Who waits for a saga: its parent, and those next in line for its locks."""

from uuid import UUID

from sagas.core.plan import LOCK
from sagas.core.progress import State
from sagas.models import SagaInstance
from sagas.storage import locks
from sagas.storage.rows import SagaRow


def release_locks_and_find_waiters(row: SagaRow) -> list[tuple[UUID, str]]:
    """Give back an ended saga's locks. Return each saga that should now be woken, with the step at which it waits."""
    progress = row.progress
    waiters = [(saga_id, LOCK) for saga_id in locks.release(row)] if progress.locks and progress.ended else []
    if progress.parent_waits and row.parent_id and _matters_to(row.parent_id, row):
        waiters.append((row.parent_id, row.parent_step))
    return waiters


def _matters_to(parent_id: UUID, child: SagaRow) -> bool:
    """On a normal end only the last child wakes its parent, which keeps a large family's cost linear."""
    expected_end = State.COMPENSATED if child.progress.undone_by_parent else State.COMPLETED
    if child.state != expected_end:
        return True
    sagas = SagaInstance.objects
    open_siblings = sagas.filter(parent=parent_id, parent_step=child.parent_step, ended_at=None)
    return not open_siblings.exists() or sagas.failed().filter(id=parent_id).exists()
