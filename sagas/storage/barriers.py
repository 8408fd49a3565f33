"""Exactly once in another database: a call's row in `saga_barrier` commits with its effect, or bars it."""

from sagas.storage.backends import backend_for

READ = "SELECT result_json FROM saga_barrier WHERE key = %s"
# It changes nothing once an attempt has committed, or if this attempt's number has been barred.
UPSERT = """INSERT INTO saga_barrier (key, result_json, barred_to) VALUES (%s, %s, %s) ON CONFLICT (key)
            DO UPDATE SET result_json = excluded.result_json, barred_to = excluded.barred_to
            WHERE saga_barrier.result_json IS NULL AND saga_barrier.barred_to < excluded.barred_to"""


def committed_result(alias: str, key: str) -> str | None:
    """The result of the attempt that committed, if one has."""
    return next((result for (result,) in backend_for(alias).fetch(READ, [key])), None)


def record_result(alias: str, key: str, attempt: int, result: str) -> bool:
    """In the attempt's transaction. False if that must not commit: another attempt has, or this one is barred."""
    return bool(backend_for(alias).execute(UPSERT, [key, result, attempt]))


def close(alias: str, key: str, attempt: int) -> str | None:
    """Bar every attempt up to this one, and return the result if one had committed after all."""
    backend_for(alias).execute(UPSERT, [key, None, attempt])
    return committed_result(alias, key)
