"""The one place that applies a decision, and what follows its commit."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from uuid import UUID

from django.db import transaction

from sagas import observe
from sagas.core import plan
from sagas.core.decide import decide
from sagas.core.flow import Decision
from sagas.core.happenings import Begin, Event, Happening, Told, Wake
from sagas.core.plan import ENGINE, LOCK
from sagas.core.state import Progress, State
from sagas.engine import db, locks, messages, runtime, store
from sagas.engine.messages import Chain
from sagas.engine.store import Row
from sagas.models import SagaInstance
from sagas.saga import plan_for
from sagas.serialization.inputs import StoredInput

logger = logging.getLogger("sagas")


@dataclass(slots=True)
class Change:
    row: Row
    decision: Decision
    state_before: str

    @property
    def chains(self) -> list[Chain]:
        return [messages.chain(self.row, at) for at in self.decision.sends]


def apply(row: Row, *happenings: Happening) -> Change:
    """Decide and write, again on a fresh read for as long as others write first. Sends nothing."""
    while not (change := apply_once(row, *happenings)):
        row = replace(store.read(row.id), input=row.input, results=row.results)
    return change


def apply_once(row: Row, *happenings: Happening, sweeping: bool = False) -> Change | None:
    decision = decide(row.plan, row.progress, happenings, runtime.current.now())
    for alias, token in decision.evictions:  # before the write: the hung session may hold this very row
        db.evict(alias, token)
    if decision.follow_ups:
        after = db.atomically(ENGINE, partial(_write_with_follow_ups, row, decision))
    else:
        after = store.write(row, decision, sweeping=sweeping)
    if not after:
        return None
    for entry in decision.entries:
        if entry.event is Event.SUCCEEDED and not entry.compensation:
            # A copy: this write may yet be rolled back, and then the row from before it is used again.
            after.results = {**after.results, entry.step: entry.result_json or "null"}
    return Change(after, decision, row.state)


def submit(saga: UUID, happening: Happening) -> Change:
    """Apply something from outside, in the caller's transaction, and act on it once that commits."""
    change = apply(store.read(saga), happening)
    after_commit(announce, change)
    return change


def create(row: Row, input: StoredInput, stuck: str = "") -> tuple[Change, dict[str, Any]] | None:
    """Store a new saga, unless its key is taken. The caller announces the change."""
    decision = decide(row.plan, row.progress, [Begin(stuck)], runtime.current.now())
    derived = store.insert(row, input, decision)
    return None if derived is None else (Change(row, decision, ""), derived)


def after_commit(function: Callable[..., object], *args: object, using: str = ENGINE) -> None:
    """Whatever goes wrong there is logged, never raised: the row says what is owed, and the sweep sees to it."""
    transaction.on_commit(lambda: function(*args), using, robust=True)


def announce(*changes: Change) -> None:
    """Do all that follows a commit."""
    runtime.current.send([chain for change in changes for chain in change.chains])
    for change in changes:
        spread(change)


def spread(change: Change) -> None:
    """Tell whoever watches this saga, leaving its own messages to the caller."""
    observe.changed(change)
    if change.row.progress.news:
        try:
            _tell(change.row)
        except Exception:
            logger.exception("Saga %s could not pass on its news, so the sweep will.", change.row.id)


def _tell(row: Row) -> None:
    """Wake the sagas that wait for this one. Each changes in a transaction of its own."""
    progress = row.progress
    waiters = [(saga, LOCK) for saga in locks.release(row)] if progress.locks and progress.ended else []
    if progress.watched and row.parent and _matters_to(row.parent, row):
        waiters.append((row.parent, row.parent_step))
    for saga, step in waiters:
        with suppress(SagaInstance.DoesNotExist):
            submit(saga, Wake(step))
    apply(row, Told(progress.news))


def _matters_to(parent: UUID, row: Row) -> bool:
    """An expected end matters only in the last child, which keeps a large family's cost linear."""
    if row.state != (State.COMPENSATED if row.progress.recalled else State.COMPLETED):
        return True
    sagas = SagaInstance.objects
    siblings = sagas.filter(parent=parent, parent_step=row.parent_step, ended_at=None)
    return not siblings.exists() or sagas.failed().filter(id=parent).exists()


def _write_with_follow_ups(row: Row, decision: Decision) -> Row | None:
    """An ended saga never changes state, so a late effect is undone by a one-step saga linked to it."""
    after = store.write(row, decision)
    for at, epoch, repeated in decision.follow_ups if after else ():
        node = replace(row.plan.nodes[at], after=None, branch=(), pivot=False, optional=False, reaches="")
        stuck = "" if node.undo else "It may have taken effect after the saga was undone, and has no compensation."
        if repeated:  # not compensated: that could undo the effect which the saga means to keep
            node, stuck = (
                replace(node, undo=None),
                "It answered after it was resolved as not happened, so may be doubled.",
            )
        type, done = f"{row.type}:late", [(0, 0)] if node.undo else []
        progress = Progress(cause="late_effect", origin=str(row.id), epochs={0: epoch}, done=done)
        own = Row(store.new_id(), type, plan_for(type, plan.dump([node])), progress, parent=row.id)
        if created := create(own, store.read_input(row.id), stuck):
            after_commit(announce, created[0])
    return after
