"""A saga's input, from what `start` is given to what its steps see."""

import dataclasses
import inspect
import json
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from pydantic import BaseModel, PydanticUserError, TypeAdapter, ValidationError
from pydantic.dataclasses import is_pydantic_dataclass

from sagas import values
from sagas.errors import InvalidValue
from sagas.serialization import records
from sagas.serialization.annotations import members
from sagas.serialization.codec import Codec, Unstorable, without_tags
from sagas.serialization.fingerprint import fingerprint


class StoredInput(NamedTuple):
    """An input in its two columns. PostgreSQL reorders the keys and respells the numbers of the first."""

    context: str  # for people and queries
    exact: str | None  # for steps; None in a row of format 1


class UntypedInput:
    """Any JSON."""

    type: Any = None

    def dump(self, given: object) -> StoredInput:
        """Raises `InvalidValue`, naming the field, unless `load` is sure to give the value back."""
        text = values.dump(given, "input")
        return StoredInput(text, text)

    def load(self, text: str, *, exact: bool = True) -> Any:
        return values.load(text)

    def digest(self, given: object) -> str | None:
        """What recognises a repeat of this request, if the stored input might not."""
        return None

    def inherit(self, parent: "UntypedInput", stored: StoredInput) -> StoredInput:
        """The input of a child that takes its parent's."""
        return self.dump(values.load(parent.as_json(stored)))

    def as_json(self, stored: StoredInput) -> str:
        return stored.exact or stored.context

    def read(self, stored: StoredInput) -> Any:
        return self.load(stored.exact or stored.context, exact=stored.exact is not None)


class TypedInput(UntypedInput):
    """It is validated once, by `start`."""

    def __init__(self, type: Any) -> None:
        self.type, self._adapter, self._codec = type, TypeAdapter(type), Codec(members(type))

    def dump(self, given: object, *, by_name: bool | None = None) -> StoredInput:
        declared = (member.cls for member in self._codec.allowed if not member.annotated)
        is_instance = type(given) in declared and (isinstance(given, BaseModel) or dataclasses.is_dataclass(given))
        given = _with_dataclasses_validated(given, "input")
        try:
            # An instance is taken as it is: pydantic would run its "after" validators a second time.
            valid = given if is_instance else self._adapter.validate_python(given, by_name=by_name)
            context = self._write_json(valid)
            if is_instance:  # only as a check, of fields that were assigned after it was made
                self._adapter.validate_json(context, by_name=True)
            exact = json.dumps(self._codec.dump(valid), separators=(",", ":"))
        except ValidationError as error:
            raise _invalid(error, "input") from None
        except Unstorable as error:
            raise InvalidValue(values.clean(f"input{error.path} {error}")) from None
        try:
            self._codec.load(values.load(exact))
        except (ValueError, TypeError, RecursionError) as error:
            raise InvalidValue(f"input could not be read back: {values.summary(error)}") from None
        return StoredInput(context, exact)

    def _write_json(self, valid: object) -> str:
        try:
            encoded = self._adapter.dump_json(valid, by_alias=True, round_trip=True, warnings=False)
        except ValueError:
            return values.dump(valid, "input")  # raises, and names the field
        return values.checked(encoded, valid, "input")

    def load(self, text: str, *, exact: bool = True) -> Any:
        if not exact:  # as the release that stored it did, so that a saga's steps all see one value
            with suppress(ValidationError):
                return self._adapter.validate_json(text)
        data = values.load(text)
        try:
            return self._codec.load(data)
        except ValueError:  # a deploy has changed the type, and it is for the new one to read the old shape
            return self._adapter.validate_python(without_tags(data), by_name=True)

    def digest(self, given: object) -> str | None:
        # A default or a validator may make something new of it each time, or no longer accept it.
        with suppress(ValueError):
            return fingerprint(given)
        return None

    def inherit(self, parent: UntypedInput, stored: StoredInput) -> StoredInput:
        if parent.type == self.type:
            return stored
        text = parent.as_json(stored)
        own = self.dump(values.load(text), by_name=True)
        if isinstance(parent, TypedInput):
            for field in _changed(text, own.context) & parent._changed_by_validating(text):
                raise InvalidValue(f"input.{field} would be converted a second time. Give the Child an input=.")
        return own

    def as_json(self, stored: StoredInput) -> str:
        return self._write_json(self.read(stored))

    def _changed_by_validating(self, text: str) -> set[str]:
        try:
            return _changed(text, self._write_json(self._adapter.validate_json(text, by_name=True)))
        except Exception:  # users' validators expect what a caller gives, so they may raise anything at this
            return _changed(text, "null")


def _invalid(error: ValidationError, path: str) -> InvalidValue:
    faults = (f"{'.'.join(map(str, (path, *each['loc'])))}: {each['msg']}" for each in error.errors()[:10])
    return InvalidValue(values.clean("; ".join(faults)))


def _with_dataclasses_validated(given: Any, path: str, depth: int = 0) -> Any:
    """Pydantic trusts any instance, but nothing has validated an ordinary dataclass's fields."""
    cls = type(given)
    if cls in (str, int):
        return given
    if depth > values.MAX_DEPTH:
        raise InvalidValue(
            f"{values.clean(path, 100)} contains itself, or is nested more than {values.MAX_DEPTH} deep."
        )
    if cls in (list, tuple):
        return cls(_with_dataclasses_validated(item, f"{path}.{at}", depth + 1) for at, item in enumerate(given))
    if cls is dict:
        return {key: _with_dataclasses_validated(item, f"{path}.{key}", depth + 1) for key, item in given.items()}
    if not (dataclasses.is_dataclass(cls) and (adapter := _dataclass_adapter(cls))):
        return given
    parts = records.take_apart(given)
    fields = _with_dataclasses_validated(parts.fields, path, depth)
    try:
        once = records.take_apart(adapter.validate_python(fields, by_name=True)).fields
        twice = records.take_apart(adapter.validate_python(once, by_name=True)).fields
    except ValidationError as error:
        raise _invalid(error, path) from None
    for name in once:
        if once[name] != twice[name]:  # it may have come from `ctx.input`, and so have been validated already
            raise InvalidValue(f"{path}.{name} changes each time that it is validated. Give a dict, not an instance.")
    return records.put_together(cls, parts._replace(fields=once))


@lru_cache(maxsize=256)
def _dataclass_adapter(cls: Any) -> TypeAdapter[Any] | None:
    """None for a class that validates itself, or that could not be made again from its fields."""
    takes_its_fields = list(inspect.signature(cls).parameters) == [field.name for field in dataclasses.fields(cls)]
    if takes_its_fields and not (is_pydantic_dataclass(cls) or hasattr(cls, "__post_init__")):
        with suppress(PydanticUserError):
            return TypeAdapter(cls)
    return None


def _changed(before: str, after: str) -> set[str]:
    """The fields of one JSON value that the other has otherwise."""
    old, new = values.load(before), values.load(after)
    if not isinstance(old, dict):
        return set() if old == new else {"value"}
    return {name for name in old if not isinstance(new, dict) or new.get(name, old[name]) != old[name]}
