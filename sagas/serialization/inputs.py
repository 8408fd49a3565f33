"""A saga's input, from what `start` is given to what its steps see."""

import dataclasses
import json
from contextlib import suppress
from typing import Any, NamedTuple

from pydantic import BaseModel, TypeAdapter, ValidationError

from sagas.errors import InvalidValue
from sagas.serialization import values
from sagas.serialization.annotations import allowed_types
from sagas.serialization.codec import Codec, Unstorable, without_tags
from sagas.serialization.fingerprint import fingerprint
from sagas.serialization.instances import invalid_value, with_instances_validated
from sagas.serialization.text import clean, error_summary

MAX_WHOLE_BYTES = 10 * values.MAX_BYTES  # of a typed input, counting what `Field(exclude=True)` or a serializer drops


class StoredInput(NamedTuple):
    """An input in its two columns. PostgreSQL reorders the keys and respells the numbers of the first."""

    context: str  # for people and queries
    exact: str | None  # for steps: {"json": ...} or {"typed": ...}; None in a row that release 0.1.0 started

    @classmethod
    def of_json(cls, text: str) -> "StoredInput":
        return cls(text, f'{{"json":{text}}}')


class InputType:
    """The input of a saga with no `input=`: any JSON."""

    type: Any = None

    def dump(self, given: object) -> StoredInput:
        """Raises `InvalidValue`, naming the field, unless `load` is sure to give the value back."""
        return StoredInput.of_json(values.dump(given, "input"))

    def load(self, text: str, *, exact: bool = True) -> Any:
        """`text` is the `exact` column, or else `context`."""
        return _plain(values.load(text)) if exact else values.load(text)

    def digest(self, given: object) -> str | None:
        """What recognises a repeat of this request, if the stored input might not."""
        return None

    def inherit(self, parent: "InputType", stored: StoredInput) -> StoredInput:
        """The input of a child that takes its parent's."""
        return self.dump(values.load(parent.as_json(stored)))

    def as_json(self, stored: StoredInput) -> str:
        return values.dump_unchecked(self.read(stored))

    def read(self, stored: StoredInput) -> Any:
        return self.load(stored.exact or stored.context, exact=stored.exact is not None)


class TypedInput(InputType):
    """The input of a saga with `input=`. It is validated once, by `start`."""

    def __init__(self, type: Any) -> None:
        self.type, self._adapter, self._codec = type, TypeAdapter(type), Codec(allowed_types(type))

    def dump(self, given: object, *, by_name: bool | None = None) -> StoredInput:
        if values.has_too_many_items(given):
            raise InvalidValue(f"input contains itself, or is over the limit of {values.MAX_BYTES:,} bytes of JSON.")
        is_instance = self._is_instance(given)
        if not (is_instance and isinstance(given, BaseModel)):
            given = with_instances_validated(given, "input")
        try:
            # An instance is taken as it is: pydantic would run its "after" validators a second time.
            valid = given if is_instance else self._adapter.validate_python(given, by_name=by_name)
            context = self._write_json(valid)
            if is_instance:  # only as a check, of fields that were assigned after it was made
                self._adapter.validate_json(context, by_name=True)
            typed = self._codec.dump(valid)
            exact = json.dumps({"typed": typed}, separators=(",", ":"))
        except ValidationError as error:
            raise invalid_value(error, "input") from None
        except Unstorable as error:
            raise InvalidValue(clean(f"input{error.path} {error}")) from None
        if len(exact) > MAX_WHOLE_BYTES and len(json.dumps(without_tags(typed))) > MAX_WHOLE_BYTES:
            raise InvalidValue(
                f"input, with the fields that its type leaves out of JSON, is over the limit of {MAX_WHOLE_BYTES:,} "
                "bytes. Store it elsewhere; pass its id."
            )
        try:
            self._codec.load(values.load(exact)["typed"])
        except (ValueError, TypeError, RecursionError) as error:
            raise InvalidValue(f"input could not be read back: {error_summary(error)}") from None
        return StoredInput(context, exact)

    def _is_instance(self, given: object) -> bool:
        declared = (allowed_type.cls for allowed_type in self._codec.allowed if not allowed_type.has_validator)
        return type(given) in declared and (isinstance(given, BaseModel) or dataclasses.is_dataclass(given))

    def _write_json(self, valid: object) -> str:
        try:
            encoded = self._adapter.dump_json(valid, by_alias=True, round_trip=True, warnings=False)
        except ValueError:
            return values.dump(valid, "input")  # raises, and names the field
        return values.checked(encoded, valid, "input")

    def load(self, text: str, *, exact: bool = True) -> Any:
        if not exact:
            try:  # as the release that stored it did, so that a saga's steps all see one value
                return self._adapter.validate_json(text)
            except ValidationError:
                stored = {"typed": values.load(text)}
        else:
            stored = values.load(text)
        with suppress(KeyError, ValueError):
            return self._codec.load(stored["typed"])
        # A deploy has added the type or changed it, and it is for the new one to read the old shape.
        return self._adapter.validate_json(values.dump_unchecked(_plain(stored)), by_name=True)

    def digest(self, given: object) -> str | None:
        # A default or a validator may make something new of it each time, or no longer accept it.
        with suppress(ValueError):
            return fingerprint(given)
        return None

    def inherit(self, parent: InputType, stored: StoredInput) -> StoredInput:
        if parent.type == self.type:
            return stored
        if self._is_instance(value := parent.read(stored)):  # its JSON would not say which member of a union it is
            return self.dump(value)
        text = parent.as_json(stored)
        own = self.dump(values.load(text), by_name=True)
        already_converted = parent._changed_by_validating(text) if isinstance(parent, TypedInput) else set()
        if twice := _changed(text, own.context) & already_converted:
            raise InvalidValue(f"input.{min(twice)} would be converted a second time. Give the Child an input=.")
        return own

    def as_json(self, stored: StoredInput) -> str:
        return self._write_json(self.read(stored))

    def _changed_by_validating(self, text: str) -> set[str]:
        try:
            return _changed(text, self._write_json(self._adapter.validate_json(text, by_name=True)))
        except Exception:  # users' validators expect what a caller gives, so they may raise anything at this
            return _changed(text, "null")


def _plain(stored: dict[str, Any]) -> Any:
    """An exact input as plain JSON, though it may have been stored by a definition that had a type."""
    return stored["json"] if "json" in stored else without_tags(stored["typed"])


def _changed(before: str, after: str) -> set[str]:
    """The fields that differ between two JSON values."""
    old, new = values.load(before), values.load(after)
    if not isinstance(old, dict):
        return set() if old == new else {"value"}
    return {name for name in old if not isinstance(new, dict) or new.get(name, old[name]) != old[name]}
