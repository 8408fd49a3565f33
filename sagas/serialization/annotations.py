"""Reduces a type annotation to the classes that it allows."""

from collections import abc
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from types import NoneType, UnionType
from typing import Annotated, Any, Final, Literal, NewType, NotRequired, Required, TypeVar, Union, get_args, get_origin

import pydantic
from typing_extensions import ReadOnly, get_type_hints, is_typeddict

QUALIFIERS = (Required, NotRequired, ReadOnly, Final)
STANDS_FOR: dict[Any, tuple[type, ...]] = {
    abc.Sequence: (list, tuple),
    abc.MutableSequence: (list,),
    abc.Set: (frozenset, set),
    abc.MutableSet: (set,),
    abc.Mapping: (dict,),
    abc.MutableMapping: (dict,),
    pydantic.FutureDatetime: (datetime,),
    pydantic.PastDatetime: (datetime,),
    pydantic.FutureDate: (date,),
    pydantic.PastDate: (date,),
}

Variables = Mapping[Any, list["AllowedType"]]  # what each TypeVar stands for


@dataclass(frozen=True)
class AllowedType:
    """One of the classes that an annotation allows. A union has several."""

    cls: Any
    annotation: Any  # with its arguments: list[int]
    variables: Variables = field(default_factory=dict)
    with_metadata: Any = None  # with its metadata too, if it has any: Annotated[list[int], ...]
    has_validator: bool = False  # in that metadata, as opposed to a constraint or a description

    def argument(self, position: int) -> list["AllowedType"]:
        arguments = get_args(self.annotation)
        return allowed_types(arguments[position] if position < len(arguments) else Any, self.variables)

    def all_arguments(self) -> list["AllowedType"]:
        return [
            each for argument in get_args(self.annotation) or (Any,) for each in allowed_types(argument, self.variables)
        ]

    def attributes(self) -> dict[str, list["AllowedType"]]:
        """What a dataclass, a NamedTuple or a TypedDict declares, by name."""
        cls = get_origin(self.annotation) or self.annotation
        variables = _bind(getattr(cls, "__parameters__", ()), get_args(self.annotation), self.variables)
        hints = get_type_hints(cls, localns={cls.__name__: cls}, include_extras=True)
        return {name: allowed_types(hint, variables) for name, hint in hints.items()}


def allowed_types(annotation: Any, variables: Variables | None = None) -> list[AllowedType]:
    return list(_allowed_types(annotation, variables or {}))


def _allowed_types(annotation: Any, variables: Variables) -> Iterator[AllowedType]:
    origin, arguments = get_origin(annotation), get_args(annotation)
    cls = origin or annotation
    if origin is Annotated:
        metadata = (each for given in arguments[1:] for each in getattr(given, "metadata", [given]))
        validates = any(hasattr(each, "__get_pydantic_core_schema__") for each in metadata)
        for each in _allowed_types(arguments[0], variables):
            yield replace(
                each, with_metadata=each.with_metadata or annotation, has_validator=each.has_validator or validates
            )
    elif origin in (Union, UnionType, *QUALIFIERS):
        for argument in arguments:
            yield from _allowed_types(argument, variables)
    elif origin is Literal:
        yield from (AllowedType(type(each), type(each)) for each in arguments if each is not None)
    elif isinstance(annotation, NewType):
        yield from _allowed_types(annotation.__supertype__, variables)
    elif annotation in list(variables):
        yield from variables[annotation]
    elif isinstance(annotation, TypeVar):
        for bound in annotation.__constraints__ or [annotation.__bound__ or Any]:
            yield from _allowed_types(bound, {})
    elif hasattr(cls, "__value__"):  # an alias made with the `type` statement
        yield from _allowed_types(cls.__value__, _bind(cls.__type_params__, arguments, variables))
    elif cls in (Any, object, pydantic.Json):
        yield AllowedType(Any, Any)
    elif is_typeddict(cls):
        yield AllowedType(dict, annotation, variables)
    elif isinstance(cls, type) and cls is not NoneType:
        yield from (AllowedType(each, annotation, variables) for each in STANDS_FOR.get(cls, (cls,)))


def _bind(parameters: Iterable[Any], arguments: Iterable[Any], variables: Variables) -> Variables:
    return {name: allowed_types(given, variables) for name, given in zip(parameters, arguments, strict=False)}
