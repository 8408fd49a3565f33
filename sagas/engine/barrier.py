"""Exactly once in another database: a unique row there commits with the call's effect, or bars it."""

from typing import TYPE_CHECKING
from uuid import UUID

from django.db import connections

from sagas.engine import db, upkeep
from sagas.errors import Abandoned

if TYPE_CHECKING:
    from sagas.engine.attempts import Attempt

READ = "SELECT result_json FROM saga_barrier WHERE key = %s"
UPSERT = """INSERT INTO saga_barrier (key, result_json, barred_to) VALUES (%s, %s, %s) ON CONFLICT (key)
            DO UPDATE SET result_json = excluded.result_json, barred_to = excluded.barred_to
            WHERE saga_barrier.result_json IS NULL AND saga_barrier.barred_to < excluded.barred_to"""


def run(attempt: "Attempt") -> str:
    """Return the call's result: the stored one if an earlier attempt landed, else this attempt's."""
    alias = attempt.call.mode

    def work() -> str:
        if attempt.call.attempt == 1 or (result := _landed(alias, attempt)) is None:
            result = attempt.call_in_transaction()
            # The row comes last, so that a hung action does not block whoever closes the barrier.
            if not db.execute(connections[alias], UPSERT, [_key(attempt), result, attempt.call.attempt]):
                raise Abandoned("Another attempt landed first, or this one was barred.")
        return result

    return attempt.in_transaction(work)


def close(attempt: "Attempt") -> str | None:
    """Bar every attempt so far, and return the result if one had landed after all."""
    alias = attempt.call.loose
    upkeep.persistently(lambda: db.execute(connections[alias], UPSERT, [_key(attempt), None, attempt.call.attempt]))
    return _landed(alias, attempt)


def _landed(alias: str, attempt: "Attempt") -> str | None:
    return next((result for (result,) in db.fetch(connections[alias], READ, [_key(attempt)])), None)


def _key(attempt: "Attempt") -> str:
    return key(attempt.row.id, attempt.node.name, attempt.call.undo)


def key(saga: UUID, step: str, undo: bool) -> str:
    return f"{saga}:{step}:{'undo' if undo else 'do'}"
