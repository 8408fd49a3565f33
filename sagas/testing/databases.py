"""Makes a test's one long transaction behave like a worker's many short ones."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from typing import Any
from uuid import UUID

from django.core.exceptions import ImproperlyConfigured
from django.db import DEFAULT_DB_ALIAS, Error, connections, transaction

from sagas.execution.outbox import is_mirror
from sagas.storage import store
from sagas.storage.backends import backend_for
from sagas.storage.connections import left_open_error, roll_back_innermost_block
from sagas.storage.rows import SagaRow
from sagas.testing.django_internals import Hook, atomic_depth, atomic_of_a_test, pending_hooks


class Databases:
    """The databases that a test may use."""

    def __init__(self) -> None:
        # Hooks from before are not ours to run: those of `setUpTestData` would fire in a class's first test only.
        self._earlier = {id(hook): hook for each in connections.all() for hook in pending_hooks(each)}

    @cached_property
    def connections(self) -> list[Any]:
        """Those that this test may query."""
        return [each for each in connections.all() if each.alias == DEFAULT_DB_ALIAS or _is_allowed(each)]

    def take_hooks(self) -> list[Hook]:
        """Remove and return the callbacks that wait for a commit which, in a test, never comes."""
        taken: list[Hook] = []
        for connection in self.connections:
            if hooks := pending_hooks(connection):
                taken += [hook for hook in hooks if id(hook) not in self._earlier]
                hooks[:] = [hook for hook in hooks if id(hook) in self._earlier]
        return taken

    @contextmanager
    def as_in_autocommit(self) -> Iterator[None]:
        """A plain step's failed query fails alone, as on a worker, and does not spoil the test's transaction."""
        with ExitStack() as stack:
            for connection in self.connections:
                if depth := atomic_depth(connection):
                    stack.enter_context(connection.execute_wrapper(partial(_execute_alone, depth)))
                    stack.callback(transaction.set_rollback, False, connection.alias)
            yield

    @contextmanager
    def leaving_no_block_open(self) -> Iterator[None]:
        """The engine sees for itself that a step left a transaction open, but not a block inside the test's."""
        depths = [(connection, atomic_depth(connection)) for connection in self.connections]
        try:
            yield
        finally:
            left_open = [each.alias for each, depth in depths for _ in range(atomic_depth(each) - depth)]
            for alias in left_open:
                roll_back_innermost_block(alias)
        if left_open:
            raise left_open_error(left_open[0])

    @contextmanager
    def rolled_back(self) -> Iterator[None]:
        with ExitStack() as stack:
            for connection in self.connections:
                stack.enter_context(atomic_of_a_test(connection.alias))
                stack.callback(transaction.set_rollback, True, connection.alias)
            yield


def _is_allowed(connection: Any) -> bool:
    if is_mirror(connection.alias):
        return False
    try:
        connection.cursor().close()
    except (AssertionError, ImproperlyConfigured, Error):  # a test case forbids one by raising AssertionError
        return False
    return True


def _execute_alone(
    depth: int, execute: Callable[..., Any], sql: Any, params: Any, many: bool, context: dict[str, Any]
) -> Any:
    connection = context["connection"]
    if atomic_depth(connection) > depth or str(sql).startswith(("SAVEPOINT", "RELEASE", "ROLLBACK")):
        return execute(sql, params, many, context)
    transaction.set_rollback(False, connection.alias)
    if not backend_for(connection.alias).an_error_aborts_the_transaction:
        return execute(sql, params, many, context)
    with transaction.atomic(connection.alias):
        return execute(sql, params, many, context)


# Raw SQL, because a search asks these many thousands of times, and the ORM takes ten times as long.


def rows_where(condition: str) -> list[SagaRow]:
    found = backend_for().fetch(f"SELECT id FROM saga_instance WHERE {condition} ORDER BY id")
    return [store.read(UUID(str(saga_id))) for (saga_id,) in found]


def next_timer() -> float | None:
    [(timer,)] = backend_for().fetch("SELECT MIN(due_at) FROM saga_instance WHERE due_at IS NOT NULL")
    return None if timer is None else float(timer)


def has_leftovers(alias: str) -> bool:
    return bool(backend_for(alias).fetch("SELECT 1 FROM saga_outbox WHERE NOT relayed LIMIT 1"))
