"""One small class for each kind of database, which says what it can do and has all the SQL that is its own."""

from django.db import DEFAULT_DB_ALIAS, connections

from sagas.storage.backends.base import Backend
from sagas.storage.backends.postgresql import PostgreSQL
from sagas.storage.backends.sqlite import SQLite

BACKENDS: dict[str, type[Backend]] = {"postgresql": PostgreSQL, "sqlite": SQLite}


def backend_for(alias: str = DEFAULT_DB_ALIAS) -> Backend:
    """For this thread's connection. Sagas are stored in the default database."""
    connection = connections[alias]
    return BACKENDS.get(connection.vendor, Backend)(connection)


def backends_in_use() -> list[Backend]:
    """One for each database that this thread has touched."""
    return [BACKENDS.get(each.vendor, Backend)(each) for each in connections.all(initialized_only=True)]
