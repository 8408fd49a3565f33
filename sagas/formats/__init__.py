"""How a saga's plan and progress are stored. Each row says which format it is in.

- An older row is converted as it is read, and is stored in today's format when it next changes.
- A newer row is left as it is, for a newer worker.

To change what `Node` or `Progress` stores after a release, raise `CURRENT` and add a module like `from_format_1`.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError

from sagas.core.plan import Node
from sagas.core.progress import Progress
from sagas.errors import NewerFormat, UnreadableSaga
from sagas.formats import from_format_1

CURRENT = 2

# Each takes the parsed JSON of its format to the next.
PLAN_UPGRADES: dict[int, Callable[[Any], Any]] = {1: from_format_1.plan}
PROGRESS_UPGRADES: dict[int, Callable[[Any], Any]] = {1: from_format_1.progress}

NODES = TypeAdapter(list[Node], config=ConfigDict(extra="forbid"))
PROGRESS = TypeAdapter(Progress)

UNKNOWN_NAME_ERRORS = {"unexpected_keyword_argument", "enum"}  # pydantic's, for a field and for a kind or a phase
NEWER = "A newer release of the engine wrote this saga, so only that release can read or change it."


def dump_plan(nodes: Sequence[Node]) -> str:
    return NODES.dump_json(list(nodes), exclude_defaults=True).decode()


def dump_progress(progress: Progress) -> str:
    return PROGRESS.dump_json(progress, exclude_defaults=True).decode()


def load_plan(text: str, format_version: int) -> list[Node]:
    with reading(format_version):
        return NODES.validate_json(_upgraded(text, format_version, PLAN_UPGRADES))


def load_progress(text: str, format_version: int) -> Progress:
    with reading(format_version):
        return PROGRESS.validate_json(_upgraded(text, format_version, PROGRESS_UPGRADES))


def _upgraded(text: str, format_version: int, upgrades: dict[int, Callable[[Any], Any]]) -> str:
    for older in range(format_version, CURRENT):
        text = json.dumps(upgrades[older](json.loads(text)))
    return text


@contextmanager
def reading(format_version: int) -> Iterator[None]:
    """Raises `NewerFormat` for a row that a newer release wrote, and `UnreadableSaga` for one that is damaged."""
    if format_version > CURRENT:
        raise NewerFormat(NEWER)
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        # A name that this code lacks is never dropped, even if its writer did not raise the format's number.
        if isinstance(error, ValidationError) and {each["type"] for each in error.errors()} <= UNKNOWN_NAME_ERRORS:
            raise NewerFormat(NEWER) from error
        raise UnreadableSaga(f"{type(error).__name__}: {error}") from error
