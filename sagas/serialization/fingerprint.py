"""Tells whether two requests are the same, in any process."""

import hashlib
import json
from collections import deque
from collections.abc import Iterator, Mapping, Set
from datetime import UTC, datetime
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal
from enum import Enum

from sagas.serialization import records, values

EXACT = Context(prec=MAX_PREC, Emin=MIN_EMIN, Emax=MAX_EMAX, traps=[])
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def fingerprint(value: object) -> str:
    """A digest that ignores the order of keys and sets, and how a number is spelled.

    Raises `ValueError` for a value that JSON cannot describe, that is far too large, or that reading would use up.
    """
    if values.has_too_many_items(value):
        raise ValueError("It has no fingerprint.")
    return hashlib.sha256(_describe(value, 0).encode()).hexdigest()


def _describe(value: object, depth: int) -> str:
    if depth > 2 * values.MAX_DEPTH or isinstance(value, Iterator):
        raise ValueError("It has no fingerprint.")
    if isinstance(value, Enum):
        return f"{_name(value)}({value.value if value.name is None else value.name})"
    if value is None or isinstance(value, str | bool):
        return json.dumps(value)
    if isinstance(value, int | float | Decimal):
        return str(EXACT.normalize(value if isinstance(value, Decimal) else Decimal(json.dumps(value))))
    if isinstance(value, datetime) and value.utcoffset() is not None:
        return f"datetime({value - EPOCH})"
    name = ""
    if records.is_record(type(value)):
        parts = records.take_apart(value)
        name, value = _name(value), parts.fields | parts.attributes
    if isinstance(value, Mapping):
        pairs = [f"{_describe(key, depth + 1)}:{_describe(item, depth + 1)}" for key, item in value.items()]
        return f"{name}{{{','.join(sorted(pairs))}}}"
    if isinstance(value, list | tuple | deque | Set):
        items = [_describe(item, depth + 1) for item in value]
        return f"[{','.join(sorted(items) if isinstance(value, Set) else items)}]"
    return type(value).__name__ + values.dump(value, "It")


def _name(value: object) -> str:
    return f"{type(value).__module__}.{type(value).__qualname__}"
