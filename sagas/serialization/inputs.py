"""A saga's input, from what `start` is given to what its steps see."""

import dataclasses
import inspect
import json
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from pydantic import BaseModel, PydanticUserError, TypeAdapter, ValidationError
from pydantic.dataclasses import is_pydantic_dataclass
from pydantic_core import PydanticSerializationError, to_jsonable_python

from sagas import values
from sagas.errors import InvalidValue
from sagas.serialization import records
from sagas.serialization.annotations import members
from sagas.serialization.codec import Codec, Unstorable, without_tags
from sagas.serialization.fingerprint import fingerprint

CHANGES = "changes each time that it is validated. Give a dict, not an instance."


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
        if values.has_too_many_items(given):
            raise InvalidValue(f"input contains itself, or is over the limit of {values.MAX_BYTES:,} bytes of JSON.")
        is_instance = self._is_instance(given)
        if not (is_instance and isinstance(given, BaseModel)):
            given = _with_instances_validated(given, "input")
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

    def _is_instance(self, given: object) -> bool:
        declared = (member.cls for member in self._codec.allowed if not member.has_validator)
        return type(given) in declared and (isinstance(given, BaseModel) or dataclasses.is_dataclass(given))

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
        if self._is_instance(value := parent.read(stored)):  # its JSON would not say which member of a union it is
            return self.dump(value)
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


def _with_instances_validated(given: Any, path: str, depth: int = 0) -> Any:
    """Pydantic trusts any instance, but nothing has validated an ordinary dataclass's fields."""
    cls = type(given)
    if cls in (str, int, float):
        return given
    if depth > values.MAX_DEPTH:
        raise InvalidValue(
            f"{values.clean(path, 100)} contains itself, or is nested more than {values.MAX_DEPTH} deep."
        )
    if cls in (list, tuple):
        return cls(_with_instances_validated(item, f"{path}.{at}", depth + 1) for at, item in enumerate(given))
    if cls is dict:
        return {key: _with_instances_validated(item, f"{path}.{key}", depth + 1) for key, item in given.items()}
    if isinstance(given, BaseModel) and _changes_again(given):
        raise InvalidValue(values.clean(f"{path} {CHANGES}"))
    if not (dataclasses.is_dataclass(cls) and (adapter := _dataclass_adapter(cls))):
        return given
    parts = records.take_apart(given)
    try:
        if hasattr(cls, "__post_init__"):
            return records.put_together(cls, parts._replace(fields=_with_scalars_converted(given, adapter)))
        fields = _with_instances_validated(parts.fields, path, depth)
        once = records.take_apart(adapter.validate_python(fields, by_name=True)).fields
        twice = records.take_apart(adapter.validate_python(once, by_name=True)).fields
    except ValidationError as error:
        raise _invalid(error, path) from None
    except PydanticSerializationError:  # writing the whole input will name the field
        return given
    for name in once:
        if once[name] != twice[name]:  # it may have come from `ctx.input`, and so have been validated already
            raise InvalidValue(values.clean(f"{path}.{name} {CHANGES}"))
    return records.put_together(cls, parts._replace(fields=once))


def _changes_again(model: BaseModel) -> bool:
    """Pydantic runs a model's own validators again when it meets an instance inside another value."""
    if model.__pydantic_decorators__.model_validators or model.model_config.get("revalidate_instances") == "always":
        with suppress(Exception):  # validating the whole input will raise it, if it matters
            return fingerprint(type(model).model_validate(model.model_copy(deep=True))) != fingerprint(model)
    return False


def _with_scalars_converted(given: Any, adapter: TypeAdapter[Any]) -> dict[str, Any]:
    """A dataclass's fields, once checked. `__post_init__` has run again, so only a change of spelling is taken."""
    fields = records.take_apart(given).fields
    checked = adapter.validate_json(adapter.dump_json(given, round_trip=True, warnings=False), by_name=True)
    for name, new in records.take_apart(checked).fields.items():
        old = fields[name]
        if type(old) in (str, int, float) and (old == new or str(old) == to_jsonable_python(new, fallback=repr)):
            fields[name] = new
    return fields


@lru_cache(maxsize=256)
def _dataclass_adapter(cls: Any) -> TypeAdapter[Any] | None:
    """None for a class that validates itself, or that could not be made again from its fields."""
    takes_its_fields = list(inspect.signature(cls).parameters) == [field.name for field in dataclasses.fields(cls)]
    if takes_its_fields and not is_pydantic_dataclass(cls):
        with suppress(PydanticUserError):
            adapter = TypeAdapter(cls)
            return adapter if adapter.pydantic_complete else None
    return None


def _changed(before: str, after: str) -> set[str]:
    """The fields of one JSON value that the other has otherwise."""
    old, new = values.load(before), values.load(after)
    if not isinstance(old, dict):
        return set() if old == new else {"value"}
    return {name for name in old if not isinstance(new, dict) or new.get(name, old[name]) != old[name]}
