"""Takes pydantic models, dataclasses and named tuples apart, and puts them together without calling their code."""

import dataclasses
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from copy import deepcopy
from functools import cached_property
from typing import Any, NamedTuple

from pydantic import BaseModel
from pydantic_core import PydanticUndefined

from sagas.serialization.annotations import AllowedType, allowed_types

EXTRA = "*"  # stands for the name of any attribute that a model with `extra="allow"` was given


class Parts(NamedTuple):
    fields: dict[str, Any]
    unset: list[str]  # a model's fields that were left to their defaults
    attributes: dict[str, Any]  # what is no field: private and extra attributes, and those set by `__post_init__`


def is_record(cls: Any) -> bool:
    return issubclass(cls, BaseModel) or dataclasses.is_dataclass(cls) or _is_named_tuple(cls)


def _is_named_tuple(cls: type) -> bool:
    return issubclass(cls, tuple) and hasattr(cls, "_fields")


def has_validators(cls: Any) -> bool:
    """Whether the class has code of its own that may put a value of another type in a field."""
    decorators = getattr(cls, "__pydantic_decorators__", None)
    kinds = ("field_validators", "model_validators", "validators", "root_validators")
    config = getattr(cls, "model_config", None) or getattr(cls, "__pydantic_config__", {})
    hooks = (getattr(cls, "__post_init__", None), getattr(cls, "__pydantic_post_init__", None))
    return any((*(getattr(decorators, kind, None) for kind in kinds), *hooks, config.get("use_enum_values")))


def validates_defaults(cls: Any) -> bool:
    infos = getattr(cls, "model_fields", {}).values()
    return getattr(cls, "model_config", {}).get("validate_default") or any(info.validate_default for info in infos)


def _field_names(cls: Any) -> list[str]:
    if issubclass(cls, BaseModel):
        return list(cls.model_fields)
    return list(cls._fields) if _is_named_tuple(cls) else [field.name for field in dataclasses.fields(cls)]


def fields(declared: list[AllowedType]) -> dict[str, list[AllowedType]]:
    """What each field allows. A generic class may be declared several times, with other arguments."""
    cls = declared[0].cls
    if issubclass(cls, BaseModel):
        cls.model_rebuild(raise_errors=False)  # it may name a class that was defined after it
        return {name: allowed_types(field.rebuild_annotation()) for name, field in cls.model_fields.items()}
    allowed: dict[str, list[AllowedType]] = defaultdict(list)
    for allowed_type in declared:
        hints = allowed_type.attributes()
        for name in _field_names(cls):
            allowed[name] += hints.get(name) or allowed_types(Any)
    return dict(allowed)


def attributes(declared: list[AllowedType]) -> dict[str, list[AllowedType]]:
    allowed = {}
    with suppress(NameError):  # a name that is imported only for the type checker
        allowed = declared[0].attributes()
    if issubclass(declared[0].cls, BaseModel) and declared[0].cls.model_config.get("extra") == "allow":
        extra = allowed.get("__pydantic_extra__")
        allowed[EXTRA] = extra[0].argument(1) if extra else allowed_types(Any)
    return allowed


def take_apart(record: Any) -> Parts:
    cls = type(record)
    names = [name for name in _field_names(cls) if hasattr(record, name)]
    fields = {name: getattr(record, name) for name in names}
    if isinstance(record, BaseModel):
        unset = [name for name in names if name not in record.model_fields_set]
        return Parts(fields, unset, (record.model_extra or {}) | (record.__pydantic_private__ or {}))
    attributes = {
        name: value
        for name, value in getattr(record, "__dict__", {}).items()
        if name not in fields
        and not name.startswith("__")
        and not isinstance(getattr(cls, name, None), cached_property)
    }
    return Parts(fields, [], attributes)


def put_together(cls: Any, parts: Parts) -> Any:
    if _is_named_tuple(cls):
        return tuple.__new__(cls, parts.fields.values())
    record = object.__new__(cls)
    if issubclass(cls, BaseModel):  # as unpickling does
        private = {name: value for name, value in parts.attributes.items() if name in cls.__private_attributes__}
        extra = {name: value for name, value in parts.attributes.items() if name not in private}
        for name, info in cls.__private_attributes__.items():  # a deploy may have added it
            if name not in private and (info.default_factory or info.default is not PydanticUndefined):
                private[name] = info.default_factory() if info.default_factory else deepcopy(info.default)
        state = {
            "__dict__": parts.fields,
            "__pydantic_fields_set__": (parts.fields.keys() - parts.unset) | extra.keys(),
            "__pydantic_extra__": extra if cls.model_config.get("extra") == "allow" else None,
            "__pydantic_private__": private if cls.__private_attributes__ else None,
        }
        record.__setstate__(state)
    else:
        for name, value in (parts.fields | parts.attributes).items():
            object.__setattr__(record, name, value)
    return record


def defaults(cls: Any, names: Collection[str], others: dict[str, Any]) -> dict[str, Any] | None:
    """The default of each of these fields, or None if one has none."""
    found: dict[str, Any] = {}
    if issubclass(cls, BaseModel):
        for name, info in cls.model_fields.items():
            if name in names and not info.is_required():
                found[name] = info.get_default(call_default_factory=True, validated_data=others)
    elif _is_named_tuple(cls):
        found = {name: value for name, value in cls._field_defaults.items() if name in names}
    else:
        for field in dataclasses.fields(cls):
            if field.name in names and field.default_factory is not dataclasses.MISSING:
                found[field.name] = field.default_factory()
            elif field.name in names and field.default is not dataclasses.MISSING:
                found[field.name] = field.default
    return found if len(found) == len(names) else None
