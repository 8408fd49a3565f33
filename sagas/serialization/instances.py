"""Prepares the dataclass and model instances in what `start` was given, so that each is validated just once."""

import dataclasses
import inspect
from contextlib import suppress
from functools import lru_cache
from typing import Any

from pydantic import BaseModel, PydanticUserError, TypeAdapter, ValidationError
from pydantic.dataclasses import is_pydantic_dataclass
from pydantic_core import PydanticSerializationError, to_jsonable_python

from sagas.errors import InvalidValue
from sagas.serialization import records, values
from sagas.serialization.fingerprint import fingerprint
from sagas.serialization.text import clean

CHANGES_EACH_TIME = "changes each time that it is validated. Give a dict, not an instance."


def invalid_value(error: ValidationError, path: str) -> InvalidValue:
    faults = (f"{'.'.join(map(str, (path, *each['loc'])))}: {each['msg']}" for each in error.errors()[:10])
    return InvalidValue(clean("; ".join(faults)))


def with_instances_validated(given: Any, path: str, depth: int = 0) -> Any:
    """Pydantic trusts any instance, but nothing has validated an ordinary dataclass's fields."""
    cls = type(given)
    if cls in (str, int, float):
        return given
    if depth > values.MAX_DEPTH:
        raise InvalidValue(f"{clean(path, 100)} contains itself, or is nested more than {values.MAX_DEPTH} deep.")
    if cls in (list, tuple):
        return cls(with_instances_validated(item, f"{path}.{at}", depth + 1) for at, item in enumerate(given))
    if cls is dict:
        return {key: with_instances_validated(item, f"{path}.{key}", depth + 1) for key, item in given.items()}
    if isinstance(given, BaseModel) and _changes_again(given):
        raise InvalidValue(clean(f"{path} {CHANGES_EACH_TIME}"))
    if not (dataclasses.is_dataclass(cls) and (adapter := _dataclass_adapter(cls))):
        return given
    parts = records.take_apart(given)
    try:
        if hasattr(cls, "__post_init__"):
            return records.put_together(cls, parts._replace(fields=_with_scalars_converted(given, adapter)))
        fields = with_instances_validated(parts.fields, path, depth)
        once = records.take_apart(adapter.validate_python(fields, by_name=True)).fields
        twice = records.take_apart(adapter.validate_python(once, by_name=True)).fields
    except ValidationError as error:
        raise invalid_value(error, path) from None
    except PydanticSerializationError:  # writing the whole input will name the field
        return given
    for name in once:
        if once[name] != twice[name]:  # it may have come from `ctx.input`, and so have been validated already
            raise InvalidValue(clean(f"{path}.{name} {CHANGES_EACH_TIME}"))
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
