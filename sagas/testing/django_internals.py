"""What the test kit needs to know of a test's transaction, and Django has no public way to say.

Django's own `TestCase` and `captureOnCommitCallbacks` use the same attributes. Nothing that runs in production does.
`tests/engine/kit/test_django_internals.py` fails if a new version changes them.
"""

from collections.abc import Callable
from typing import Any

from django.db import transaction

Hook = tuple[Any, Callable[[], object], bool]  # its savepoints, an on_commit callback, and whether that is robust


def pending_hooks(connection: Any) -> list[Hook]:
    """The list itself, so that a hook which the kit has run can be removed. In a test, the commit never comes."""
    hooks: list[Hook] = connection.run_on_commit
    return hooks


def atomic_depth(connection: Any) -> int:
    """The test's own blocks are open too, so it is not enough to ask whether one is."""
    return len(connection.atomic_blocks)


def atomic_of_a_test(alias: str) -> transaction.Atomic:
    """A block inside which `atomic(durable=True)` is allowed."""
    block: Any = transaction.atomic(alias)
    block._from_testcase = True
    return block  # type: ignore[no-any-return]
