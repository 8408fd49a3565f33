"""Makes a test's one long transaction behave like a worker's many short ones."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from typing import Any
from uuid import UUID

from django.core.exceptions import ImproperlyConfigured
from django.db import Error, connections, transaction

from sagas.core.plan import ENGINE
from sagas.engine import store
from sagas.engine.db import fetch, is_postgres

Hook = tuple[Callable[[], object], bool]  # an on_commit callback, and whether it is robust


class Databases:
    def __init__(self) -> None:
        # Hooks from before are not ours to run: those of `setUpTestData` would fire in a class's first test only.
        self._earlier = {id(hook): hook for each in connections.all() for hook in each.run_on_commit}

    @cached_property
    def connections(self) -> list[Any]:
        """Those that this test may query."""
        return [each for each in connections.all() if each.alias == ENGINE or _is_allowed(each)]

    def take_hooks(self) -> list[Hook]:
        """Remove and return the callbacks that wait for a commit which, in a test, never comes."""
        taken: list[Hook] = []
        for connection in self.connections:
            if hooks := connection.run_on_commit:
                taken += [hook[1:] for hook in hooks if id(hook) not in self._earlier]
                connection.run_on_commit = [hook for hook in hooks if id(hook) in self._earlier]
        return taken

    @contextmanager
    def as_in_autocommit(self) -> Iterator[None]:
        """A plain step's failed query fails alone, as on a worker, and does not spoil the test's transaction."""
        with ExitStack() as stack:
            for connection in self.connections:
                if connection.in_atomic_block:
                    stack.enter_context(connection.execute_wrapper(partial(_alone, len(connection.atomic_blocks))))
                    stack.callback(connection.set_rollback, False)
            yield

    @contextmanager
    def rolled_back(self) -> Iterator[None]:
        with ExitStack() as stack:
            for connection in self.connections:
                block: Any = transaction.atomic(connection.alias)
                block._from_testcase = True  # as Django's TestCase does, so that `durable=True` works inside it
                stack.enter_context(block)
                stack.callback(connection.set_rollback, True)
            yield


def _is_allowed(connection: Any) -> bool:
    if connection.settings_dict["TEST"].get("MIRROR"):
        return False
    try:
        connection.cursor().close()
    except (AssertionError, ImproperlyConfigured, Error):  # Django's test cases forbid a database with the first
        return False
    return True


def _alone(depth: int, execute: Callable[..., Any], sql: Any, params: Any, many: bool, context: dict[str, Any]) -> Any:
    connection = context["connection"]
    if len(connection.atomic_blocks) > depth or str(sql).startswith(("SAVEPOINT", "RELEASE", "ROLLBACK")):
        return execute(sql, params, many, context)
    connection.set_rollback(False)
    if not is_postgres(connection):
        return execute(sql, params, many, context)
    with transaction.atomic(connection.alias):
        return execute(sql, params, many, context)


# Raw SQL, because a search asks these many thousands of times, and the ORM takes ten times as long to.


def rows_where(condition: str) -> list[store.Row]:
    found = fetch(connections[ENGINE], f"SELECT id FROM saga_instance WHERE {condition} ORDER BY id")
    return [store.read(UUID(str(saga))) for (saga,) in found]


def next_timer() -> float | None:
    [(timer,)] = fetch(connections[ENGINE], "SELECT MIN(due_at) FROM saga_instance WHERE due_at IS NOT NULL")
    return None if timer is None else float(timer)


def has_leftovers(alias: str) -> bool:
    return bool(fetch(connections[alias], "SELECT 1 FROM saga_outbox WHERE NOT relayed LIMIT 1"))
