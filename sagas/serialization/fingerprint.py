"""Tells whether two requests are the same, in any process."""

import hashlib
import json
from collections import deque
from collections.abc import Iterator, Mapping, Set
from datetime import UTC, datetime
from decimal import Context, Decimal

from sagas import values
from sagas.serialization import records


def fingerprint(value: object) -> str:
    """A digest that ignores the order of keys and sets, and how a number is spelled.

    Raises `ValueError` for a value that JSON cannot describe, or that would be used up by reading it.
    """
    return hashlib.sha256(_describe(value, 0).encode()).hexdigest()


def _describe(value: object, depth: int) -> str:
    if depth > 2 * values.MAX_DEPTH or isinstance(value, Iterator):
        raise ValueError("It has no fingerprint.")
    if value is None or isinstance(value, str | bool):
        return json.dumps(value)
    if isinstance(value, int | float | Decimal):
        number = Decimal(float.__repr__(value) if isinstance(value, float) else value)
        return str(number.normalize(Context(prec=len(number.as_tuple().digits) or 1)))
    if isinstance(value, datetime) and value.tzinfo:
        return value.astimezone(UTC).isoformat()
    name = ""
    if records.is_record(type(value)):
        parts = records.take_apart(value)
        name, value = type(value).__name__, parts.fields | parts.attributes
    if isinstance(value, Mapping):
        pairs = [f"{_describe(key, depth + 1)}:{_describe(item, depth + 1)}" for key, item in value.items()]
        return f"{name}{{{','.join(sorted(pairs))}}}"
    if isinstance(value, list | tuple | deque | Set):
        items = [_describe(item, depth + 1) for item in value]
        return f"[{','.join(sorted(items) if isinstance(value, Set) else items)}]"
    return type(value).__name__ + values.dump(value, "It")
