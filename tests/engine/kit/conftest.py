from django.db import connection

from tests.engine.behaviour.conftest import h, own_registry

__all__ = ["DEEP", "h", "own_registry"]

DEEP = 2 if connection.vendor == "sqlite" else 1  # the search is the same on both, and far quicker on SQLite
