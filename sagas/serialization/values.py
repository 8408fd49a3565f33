"""Inputs, results and payloads as plain JSON, within the limits, or a refusal that names the field."""

import dataclasses
import json
from collections import deque
from collections.abc import Iterator, Mapping, Set
from typing import TYPE_CHECKING, Any, TypeGuard

from pydantic import BaseModel, RootModel, Secret, SecretBytes, SecretStr
from pydantic_core import from_json, to_json

from sagas.errors import InvalidValue
from sagas.serialization.text import clean, error_summary

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

MAX_BYTES = 1_000_000
MAX_DEPTH = 200  # the limit of pydantic's parser, which checks it
UNSTORABLE_MARKERS = (b"\\u0000", b'"**********"')  # NUL, which PostgreSQL refuses, and pydantic's mask over a secret


def dump(value: object, what: str) -> str:
    """Return the value as JSON, or raise `InvalidValue` naming the field that cannot be stored."""
    if value is None:
        return "null"
    try:
        encoded = to_json(value, inf_nan_mode="constants", round_trip=True, by_alias=True)
    except ValueError as error:
        raise InvalidValue(_fault(value, what) or f"{what} cannot be stored: {error_summary(error)}") from None
    return checked(encoded, value, what)


def checked(encoded: bytes, value: object, what: str) -> str:
    """Return a value's JSON as text, once it is certain to be stored and read back."""
    if len(encoded) > MAX_BYTES:
        raise InvalidValue(
            f"{what} is {len(encoded):,} bytes of JSON and the limit is {MAX_BYTES:,}. Store it elsewhere; pass its id."
        )
    try:
        parsed = from_json(encoded, allow_inf_nan=False)
    except ValueError as error:
        raise InvalidValue(_fault(value, what) or f"{what} cannot be stored: {error}") from None
    if any(mark in encoded for mark in UNSTORABLE_MARKERS) and (fault := _fault(value, what)):
        raise InvalidValue(fault)
    if type(value) in (dict, list) and value == parsed:  # it is plain JSON already
        return encoded.decode()
    if isinstance(parsed, dict | list):
        _check_keys_and_sort_sets(value, parsed, what)
        encoded = to_json(parsed)
    return encoded.decode()


def has_too_many_items(value: object) -> bool:
    """Whether its plain lists and dicts alone are past the limit of size. The time that this takes is bounded."""
    level, count = [value], 0
    for _ in range(MAX_DEPTH):
        holders: list[Any] = [each for each in level if type(each) in (list, tuple, dict)]
        if (count := count + sum(map(len, holders))) > MAX_BYTES or not holders:
            break
        level = [item for each in holders for item in (each.values() if type(each) is dict else each)]
    return count > MAX_BYTES


def load(text: str) -> Any:
    """Not with pydantic's parser: the engine wraps values in its own lists and objects, past that parser's depth."""
    return json.loads(text)


def dump_unchecked(envelope: object) -> str:
    """Return the JSON of values that were accepted before, in the engine's own lists and objects. No limit applies."""
    return json.dumps(envelope, ensure_ascii=False, separators=(",", ":"))


def _check_keys_and_sort_sets(value: object, parsed: Any, path: str) -> None:
    """Compare a value with its JSON. Refuse keys that have merged, and sort sets, whose order differs by process."""
    if isinstance(value, RootModel):
        value = value.root
    pairs: Any = ()
    if isinstance(parsed, list) and isinstance(value, list | tuple | deque | Set) and len(value) == len(parsed):
        pairs = zip(range(len(parsed)), value, parsed, strict=True)
    elif isinstance(parsed, dict) and isinstance(value, Mapping) and len(value) == len(parsed):
        pairs = zip(parsed, value.values(), parsed.values(), strict=True)
    elif isinstance(parsed, dict) and isinstance(value, Mapping):
        _refuse_merged_keys(value, path)
    elif isinstance(parsed, dict):
        pairs = ((key, part, parsed[key]) for key, part in _fields(value).items() if key in parsed)
    for key, part, parsed_part in pairs:
        if isinstance(parsed_part, dict | list):
            _check_keys_and_sort_sets(part, parsed_part, f"{path}[{clean(repr(key), 60)}]")
    if isinstance(parsed, list) and isinstance(value, Set):
        parsed.sort(key=lambda item: (item, b"") if isinstance(item, int | float) else (float("inf"), to_json(item)))


def _refuse_merged_keys(mapping: Mapping[Any, Any], path: str) -> None:
    seen: dict[bytes, object] = {}
    for key in mapping:
        if (other := seen.setdefault(to_json({key: None}, fallback=str), key)) is not key:
            raise InvalidValue(clean(f"{path} has the keys {other!r} and {key!r}, which are one key in JSON."))


def _fields(value: object) -> dict[str, Any]:
    """A model's or a dataclass's fields, by their names in JSON."""
    if isinstance(value, BaseModel):
        aliases = {name: field.serialization_alias for name, field in type(value).model_fields.items()}
        return {aliases.get(name) or name: part for name, part in value}
    if _is_dataclass(value):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return {}


def _is_dataclass(value: object) -> TypeGuard["DataclassInstance"]:
    return dataclasses.is_dataclass(value) and not isinstance(value, type)


def _fault(value: object, path: str, depth: int = 0) -> str | None:
    """Say which part of a value cannot be stored, if one can be found."""
    if depth > MAX_DEPTH:
        return f"{clean(path, 100)} contains itself, or is nested more than {MAX_DEPTH} deep."
    if isinstance(value, Secret | SecretStr | SecretBytes):
        return f"{path} is a pydantic secret, which would be stored as asterisks. Pass a reference to it."
    if (parts := _parts(value, path)) is not None:
        for where, part in parts:
            if fault := _fault(part, where, depth + 1):
                return fault
        return None
    if isinstance(value, str | bytes) and "\0" in (value if isinstance(value, str) else value.decode("latin-1")):
        return f"{path} contains a NUL character, which cannot be stored."
    try:
        from_json(to_json(value, inf_nan_mode="constants"), allow_inf_nan=False)
    except ValueError:
        return f"{path} cannot be stored: this {type(value).__name__} has no JSON form."
    return None


def _parts(value: object, path: str) -> Iterator[tuple[str, object]] | None:
    if isinstance(value, BaseModel) or _is_dataclass(value):
        value = _fields(value)
    if isinstance(value, Mapping):
        return ((f"{path}[{clean(repr(key), 60)}]", part) for key, item in value.items() for part in (key, item))
    if isinstance(value, list | tuple | set | frozenset):
        return ((f"{path}[{position}]", item) for position, item in enumerate(value))
    return None
