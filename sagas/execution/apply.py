"""The one place that applies a decision, and what follows its commit."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any
from uuid import UUID

from django.db import DEFAULT_DB_ALIAS, connections, transaction

from sagas.core.decide import decide
from sagas.core.decision import Decision
from sagas.core.triggers import Begin, Notified, Trigger, Wake
from sagas.execution import links, new_sagas, runtime, signals, waiters
from sagas.execution.links import Chain
from sagas.execution.new_sagas import NewSaga
from sagas.models import SagaInstance
from sagas.storage import store
from sagas.storage.backends import backend_for
from sagas.storage.rows import SagaRow

logger = logging.getLogger("sagas")

RowAndDecision = tuple[SagaRow, Decision]


@dataclass(slots=True)
class Change:
    """A decision that has been written."""

    row: SagaRow
    decision: Decision
    state_before: str

    @property
    def chains(self) -> list[Chain]:
        """What it has made due."""
        return [links.chain(self.row, call) for call in self.decision.to_send]


# Deciding and writing. None of these sends anything.


def apply(row: SagaRow, *triggers: Trigger) -> Change:
    """Decide and write, again on a fresh read for as long as others write first."""
    while not (change := try_to_apply(row, *triggers)):
        row = replace(store.read(row.id), input=row.input, results=row.results)
    return change


def try_to_apply(row: SagaRow, *triggers: Trigger) -> Change | None:
    """None if the row has changed since it was read."""
    return write([decide_for(row, *triggers)])[0]


def decide_for(row: SagaRow, *triggers: Trigger) -> RowAndDecision:
    return row, decide(row.plan, row.progress, triggers, runtime.current.now())


def write(decided: Sequence[RowAndDecision], *, by_sweep: bool = False) -> list[Change | None]:
    """Store decisions about any number of different sagas in one write, as `store.write` does."""
    for _, decision in decided:
        for claim in decision.abandoned_claims:  # before the write: the hung transaction may hold this very row
            if (alias := claim.database or DEFAULT_DB_ALIAS) in connections:
                backend_for(alias).terminate_session_of(claim.token)

    def write_all() -> list[Change | None]:
        changes: list[Change | None] = []
        for (before, decision), row in zip(decided, store.write(decided, by_sweep=by_sweep), strict=True):
            changes.append(Change(row, decision, before.state) if row else None)
            for late_effect in decision.late_effects if row else ():
                create_and_send([new_sagas.for_late_effect(before, late_effect)])
        return changes

    creates_sagas = any(decision.late_effects for _, decision in decided)
    return backend_for().atomically(write_all) if creates_sagas else write_all()


def create(saga: NewSaga) -> tuple[Change, dict[str, Any]] | None:
    """Store a new saga, and return its columns too, unless its key is taken."""
    _, decision = decide_for(saga.row, Begin(saga.error))
    if not (inserted := store.insert(saga.row, decision, saga.written_once)):
        return None
    row, columns = inserted
    return Change(row, decision, state_before=""), columns


# The same, and all that follows once the caller's transaction commits.


def apply_and_send(saga_id: UUID, trigger: Trigger) -> Change:
    change = apply(store.read(saga_id), trigger)
    after_commit(send_and_notify, change)
    return change


def create_and_send(sagas: Sequence[NewSaga]) -> None:
    after_commit(send_and_notify, *(created[0] for created in map(create, sagas) if created))


def after_commit(function: Callable[..., object], *args: object, using: str = DEFAULT_DB_ALIAS) -> None:
    """Call it once the transaction commits. An error is only logged: the sweep finds in the row what is left to do."""
    transaction.on_commit(lambda: function(*args), using, robust=True)  # a lambda has the name that Django logs


def send_and_notify(*changes: Change) -> None:
    """Do all that follows a commit: send what is due, then notify."""
    runtime.current.send([chain for change in changes for chain in change.chains])
    for change in changes:
        notify(change)


def notify(change: Change) -> None:
    """Tell monitoring, and wake the sagas that wait for this one. Never raises."""
    signals.saga_changed.send_robust(None, change=change)
    if change.row.progress.pending_notification:
        try:
            _wake_waiters(change.row)
        except Exception:
            logger.exception("Saga %s could not wake those that wait for it, so the sweep will.", change.row.id)


def _wake_waiters(row: SagaRow) -> None:
    """Each changes in a transaction of its own."""
    for saga_id, step in waiters.release_locks_and_find_waiters(row):
        with suppress(SagaInstance.DoesNotExist):
            apply_and_send(saga_id, Wake(step))
    apply(row, Notified(row.progress.pending_notification))
