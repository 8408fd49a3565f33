"""Turns users' names, notes and errors into bounded text that every database can store."""

import traceback
from collections.abc import Set

from sagas.errors import InvalidValue

MAX_NAME = 255
MAX_SUMMARY = 500
MAX_TRACEBACK = 10_000


def identifier(value: object, what: str) -> str:
    """Return a key, lock name or correlation as text. These identify things, so they are never trimmed."""
    text = "" if value is None else str(value)
    if not isinstance(value, str) and (isinstance(value, Set) or " at 0x" in text):
        raise InvalidValue(f"{what} is a {type(value).__name__}, whose text differs between processes. Give a string.")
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


def error_summary(error: BaseException) -> str:
    try:
        return clean(f"{type(error).__name__}: {error}".removesuffix(": "))
    except Exception:  # the error's own __str__ is broken
        return type(error).__name__


def error_details(error: BaseException) -> str:
    return clean("".join(clean(part, 2_000) for part in traceback.format_exception(error)), MAX_TRACEBACK)
