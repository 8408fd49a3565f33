"""What steps do. A job is {"number": 7}, and may name an effect to `refuse`, or one that will `stumble` once."""

from collections.abc import Mapping
from typing import Any

from django.db import connections

from benchmarks.chaos import provider
from sagas import Reject

Job = Mapping[str, Any]
OUTSIDE = ""  # where an effect lands: at the provider, or in the database with this alias


def make(where: str, job: Job, effect: str, key: str = "", *, attempt: int = 0, idempotent: bool = True) -> None:
    if job.get("refuse") == effect:
        raise Reject("refused")
    if where != OUTSIDE:
        query(where, "INSERT INTO books (job, effect, made) VALUES (%s, %s, 1)", job["number"], effect)
    elif not provider.make(job["number"], effect, key, idempotent=idempotent):
        raise Reject("barred")
    if job.get("stumble") == effect and attempt == 1:
        raise ConnectionError("The effect was made, but the answer was lost.")


def undo(where: str, job: Job, effect: str, key: str = "") -> None:
    if where != OUTSIDE:
        query(where, "INSERT INTO books (job, effect, undone) VALUES (%s, %s, 1)", job["number"], effect)
    else:
        provider.bar(job["number"], effect, key, undo=True)


def query(alias: str, sql: str, *params: Any) -> list[Any]:
    with connections[alias].cursor() as cursor:
        cursor.execute(sql, params)
        return list(cursor.fetchall()) if cursor.description else []
