"""Turns users' values and errors into bounded text that every database can store."""

import dataclasses
import traceback
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel, Secret, SecretBytes, SecretStr
from pydantic_core import from_json, to_json

from sagas.errors import InvalidValue

MAX_BYTES = 1_000_000
MAX_DEPTH = 200  # the JSON parser's own limit
MAX_NAME = 255
MAX_SUMMARY = 500
MAX_TRACEBACK = 10_000
SUSPECT = (b"\\u0000", b'"**********"')  # NUL, which PostgreSQL refuses, and pydantic's mask over a secret


def dump(value: object, what: str) -> str:
    """Return the value as JSON, or raise `InvalidValue` naming the field that cannot be stored."""
    if value is None:
        return "null"
    try:
        encoded = to_json(value, inf_nan_mode="constants", round_trip=True, by_alias=True)
    except ValueError as error:
        raise InvalidValue(_fault(value, what) or f"{what} cannot be stored: {summary(error)}") from None
    return checked(encoded, value, what)


def checked(encoded: bytes, value: object, what: str) -> str:
    """Return a value's JSON as text, once it is certain to be stored and read back."""
    if len(encoded) > MAX_BYTES:
        raise InvalidValue(
            f"{what} is {len(encoded):,} bytes of JSON and the limit is {MAX_BYTES:,}. Store it elsewhere; pass its id."
        )
    try:
        from_json(encoded, allow_inf_nan=False)
    except ValueError as error:
        raise InvalidValue(_fault(value, what) or f"{what} cannot be stored: {error}") from None
    if any(mark in encoded for mark in SUSPECT) and (fault := _fault(value, what)):
        raise InvalidValue(fault)
    return encoded.decode()


def load(text: str) -> Any:
    return from_json(text)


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
    if isinstance(value, BaseModel):
        value = dict(value)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return ((f"{path}[{clean(repr(key), 60)}]", part) for key, item in value.items() for part in (key, item))
    if isinstance(value, list | tuple | set | frozenset):
        return ((f"{path}[{position}]", item) for position, item in enumerate(value))
    return None


def name(value: object, what: str) -> str:
    """Return a key, lock name or correlation as text. These identify things, so they are never trimmed."""
    text = "" if value is None else str(value)
    if not text or clean(text, MAX_NAME) != text:
        raise InvalidValue(
            f"{what} must be 1 to {MAX_NAME} characters, with no NUL or lone surrogate, not {clean(repr(value), 60)}."
        )
    return text


def clean(text: str, limit: int = MAX_SUMMARY) -> str:
    """Make any text storable and at most `limit` long, keeping both of its ends."""
    if len(text) > 2 * limit:
        text = text[:limit] + text[-limit:]
    text = text.replace("\0", "\\x00").encode(errors="backslashreplace").decode()
    half = (limit - 5) // 2
    return text if len(text) <= limit else f"{text[:half]} ... {text[-half:]}"


def summary(error: BaseException) -> str:
    try:
        return clean(f"{type(error).__name__}: {error}".removesuffix(": "))
    except Exception:  # the error's own __str__ is broken
        return type(error).__name__


def details(error: BaseException) -> str:
    return clean("".join(clean(part, 2_000) for part in traceback.format_exception(error)), MAX_TRACEBACK)
