"""Writes a validated value as JSON, and builds it again without running its validators a second time.

Validating again would not do. A validator may change its value each time (pounds into pence), or stop accepting it (a
date that was in the future), and JSON alone does not say which member of a union it came from. So a `Codec` follows the
declared type and ignores its validators, serializers, aliases and constraints. Where the declared type leaves a doubt,
the class is written beside the value: `{"$type": "Debit", "value": {"amount": 5}}`.
"""

import math
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import cached_property
from typing import Any, get_origin
from uuid import UUID
from zoneinfo import ZoneInfo

from pydantic import PydanticUserError, TypeAdapter
from pydantic_core import to_json
from typing_extensions import is_typeddict

from sagas.errors import InvalidValue
from sagas.serialization import records, values
from sagas.serialization.annotations import AllowedType, allowed_types

TAG, CLASS, UNSET, ATTRIBUTES = "$type", "$class", "$unset", "$attributes"
META_KEYS = (CLASS, UNSET, ATTRIBUTES)  # what a record has besides its fields
JSON_SCALARS = (str, int, float, bool)
COLLECTIONS = (list, tuple, set, frozenset, deque)
MAPPINGS = (dict, OrderedDict, Counter)


class Unstorable(ValueError):
    """Gathers the path to the part at fault as it passes outwards."""

    path = ""


class Codec:
    """Writes and reads the values of one place, such as a field, with a `ClassCodec` for each class that it allows."""

    def __init__(self, allowed: Iterable[AllowedType] = (), coerces: bool = False) -> None:
        """With `coerces`, a value of an undeclared class is converted, such as "12.50" for a dataclass's `Decimal`.

        Otherwise it is taken to be a validator's work, and is kept as it is.
        """
        self.allowed = list(allowed)
        self.coerces = coerces and bool(self.allowed) and not any(each.has_validator for each in self.allowed)

    @cached_property
    def class_codecs(self) -> dict[Any, "ClassCodec"]:
        """They are made when first needed, since a type may contain itself."""
        by_class = defaultdict(list)
        for allowed_type in self.allowed:
            by_class[allowed_type.cls].append(allowed_type)
        class_codecs = {cls: _class_codec(cls, alike, self.coerces) for cls, alike in by_class.items()}
        names = Counter(class_codec.name for class_codec in class_codecs.values())
        for class_codec in class_codecs.values():
            if names[class_codec.name] > 1:
                class_codec.name = f"{class_codec.cls.__module__}.{class_codec.cls.__qualname__}"
        return class_codecs

    def dump(self, value: Any, where: object = None) -> Any:
        """Return plain data for `json.dumps`. `where` is the value's field, key or position, for errors."""
        cls = type(value)
        if value is None or (cls in (str, int, bool) and cls in self.class_codecs):
            return value
        try:
            if self.coerces and cls not in self.class_codecs and Any not in self.class_codecs:
                value = self._coerce(value)
            class_codec = self._class_codec_of(value)
            data = class_codec.dump(value)
        except Unstorable as fault:
            fault.path = fault.path if where is None else f".{where}{fault.path}"
            raise
        is_the_only_class = len(self.class_codecs) == 1 and self.class_codecs.get(class_codec.cls) is class_codec
        is_clear = is_the_only_class and not _is_tagged(data) and data is not None
        return data if is_clear else {TAG: class_codec.name, "value": data}

    def load(self, data: Any) -> Any:
        """Raises `ValueError` if the data does not fit, as when the declared type has changed since it was written."""
        if data is None or (type(data) in JSON_SCALARS and type(data) in self.class_codecs):
            return data
        if _is_tagged(data):
            for class_codec in (*self.class_codecs.values(), *BUILT_IN.values()):
                if class_codec.name == data[TAG]:
                    return class_codec.load(data["value"])
            if len(self.class_codecs) > 1:  # to take the first that fits could turn a debit into a credit
                raise ValueError(f"It was stored as a {data[TAG]}, which is no longer declared.")
            data = data["value"]
        fault: Exception = ValueError("Its type is not declared.")
        written_as = data.get(CLASS) if isinstance(data, dict) else None  # a deploy may have made this place a union
        for class_codec in [
            class_codec for class_codec in self.class_codecs.values() if class_codec.cls.__name__ == written_as
        ] or self.class_codecs.values():
            try:
                return class_codec.load(data)
            except (ValueError, TypeError) as error:
                fault = error
        raise ValueError(str(fault))

    def _coerce(self, value: Any) -> Any:
        for class_codec in self.class_codecs.values():
            with suppress(ValueError, TypeError, PydanticUserError):
                converted = class_codec.adapter.validate_python(value)
                return converted if isinstance(converted, class_codec.cls) else value
        if any(class_codec.has_own_schema for class_codec in self.class_codecs.values()):
            return value
        raise Unstorable(f"is a {type(value).__name__}, which is not its declared type.")

    def _class_codec_of(self, value: Any) -> "ClassCodec":
        if class_codec := self.class_codecs.get(type(value)):
            return class_codec
        undeclared: dict[type, ClassCodec] = {object: self.class_codecs[Any]} if Any in self.class_codecs else BUILT_IN
        for cls in type(value).__mro__:
            class_codec = self.class_codecs.get(cls) or undeclared.get(cls)
            if isinstance(class_codec, Record):
                raise Unstorable(
                    f"is a {type(value).__name__}, which would be read as a {class_codec.name}. Declare it."
                )
            if class_codec:
                return class_codec
        for class_codec in self.class_codecs.values():
            if class_codec.has_own_schema:
                return class_codec
        raise Unstorable(f"is a {type(value).__name__}, which could not be read back. Declare a type that can.")


def _is_tagged(data: Any) -> bool:
    return type(data) is dict and data.keys() == {TAG, "value"}


def without_tags(data: Any) -> Any:
    if _is_tagged(data):
        return without_tags(data["value"])
    if isinstance(data, dict):
        return {key: without_tags(part) for key, part in data.items() if key not in META_KEYS}
    return [without_tags(part) for part in data] if isinstance(data, list) else data


class ClassCodec:
    """How one class is written. This one serves any that pydantic can write and read, and checks that it did."""

    def __init__(self, cls: Any, declared: list[AllowedType], coerces: bool) -> None:
        self.cls, self.name, self.declared, self.coerces = cls, cls.__name__, declared, coerces
        # Such a class may stand for others, as `IPvAnyAddress` does for `IPv4Address`.
        self.has_own_schema = type(self) is ClassCodec and hasattr(cls, "__get_pydantic_core_schema__")

    @cached_property
    def adapter(self) -> TypeAdapter[Any]:
        allowed_type = self.declared[0]
        try:
            return TypeAdapter(allowed_type.annotation if get_origin(allowed_type.annotation) else self.cls)
        except PydanticUserError:  # only its metadata can tell pydantic about this class
            return TypeAdapter(allowed_type.with_metadata or self.cls)

    def dump(self, value: Any) -> Any:
        with suppress(ValueError, TypeError, PydanticUserError):
            data = self.adapter.dump_python(value, mode="json", round_trip=True, warnings=False)
            if _is_same(self.load(data), value):
                return data
        raise Unstorable(f"is a {type(value).__name__}, which would not be read back the same.")

    def load(self, data: Any) -> Any:
        return self.adapter.validate_json(to_json(data))


def _is_same(one: object, other: object) -> bool:
    if type(one) is type(other) and type(one).__eq__ is object.__eq__ and (state := one.__getstate__()):
        return state == other.__getstate__()
    return one == other


class Untyped(ClassCodec):
    """`Any`: it comes back as plain JSON, like the input of a saga with no `input=`."""

    def dump(self, value: Any) -> Any:
        try:
            return values.load(values.dump(value, ""))
        except InvalidValue as error:
            raise Unstorable(str(error).strip()) from None

    def load(self, data: Any) -> Any:
        return data


class Float(ClassCodec):
    def dump(self, value: float) -> Any:
        if not math.isfinite(value):
            raise Unstorable(f"is {value}, which JSON cannot hold.")
        return float(value)


class Bytes(ClassCodec):
    def dump(self, value: bytes) -> Any:
        return value.decode("latin-1")

    def load(self, data: Any) -> Any:
        return str.encode(data, "latin-1")


class Datetime(ClassCodec):
    """With its time zone's name, since "the same time tomorrow" depends on more than today's offset."""

    def dump(self, value: datetime | time) -> Any:
        zone = value.tzinfo.key if isinstance(value.tzinfo, ZoneInfo) else None
        return f"{value.isoformat()}[{zone}]" if zone else value.isoformat()

    def load(self, data: Any) -> Any:
        text, _, zone = str(data).removesuffix("]").partition("[")
        moment = self.cls.fromisoformat(text)
        local = moment.replace(tzinfo=ZoneInfo(zone)) if zone else moment
        return local if local.utcoffset() == moment.utcoffset() else local.replace(fold=1)


class Collection(ClassCodec):
    @cached_property
    def items(self) -> Codec:
        return Codec((each for allowed_type in self.declared for each in allowed_type.all_arguments()), self.coerces)

    def dump(self, value: Iterable[Any]) -> Any:
        return [self.items.dump(item, position) for position, item in enumerate(value)]

    def load(self, data: Any) -> Any:
        if not isinstance(data, list):
            raise ValueError("It was not stored as a list.")
        return self.cls([self.items.load(item) for item in data])


class Dictionary(ClassCodec):
    """An object if every key is a string, and otherwise a list of pairs."""

    def __init__(self, cls: Any, declared: list[AllowedType], coerces: bool) -> None:
        super().__init__(cls, declared, coerces)
        typed = [each for each in declared if is_typeddict(get_origin(each.annotation) or each.annotation)]
        others = [each for each in declared if each not in typed]
        self.keys = Codec(key for each in others for key in each.argument(0))
        self.values = Codec((value for each in others for value in each.argument(1)), coerces)
        by_key: dict[str, list[AllowedType]] = defaultdict(self.values.allowed.copy)
        for each in typed:
            for key, allowed in each.attributes().items():
                by_key[key] += allowed
        self.by_key = {key: Codec(allowed, coerces) for key, allowed in by_key.items()}

    def dump(self, value: dict[Any, Any]) -> Any:
        dumped = {key: self.by_key.get(key, self.values).dump(item, key) for key, item in value.items()}
        if all(type(key) is str for key in dumped):
            return dumped
        return [[self.keys.dump(key, key), item] for key, item in dumped.items()]

    def load(self, data: Any) -> Any:
        pairs = data.items() if isinstance(data, dict) else [(self.keys.load(key), item) for key, item in data]
        return self.cls({key: self.by_key.get(key, self.values).load(item) for key, item in pairs})


class Record(ClassCodec):
    """A model, a dataclass or a named tuple: an object with a key for each field."""

    @cached_property
    def fields(self) -> dict[str, Codec]:
        coerces = not records.has_validators(self.cls)
        try:
            return {name: Codec(allowed, coerces) for name, allowed in records.fields(self.declared).items()}
        except NameError as error:
            raise Unstorable(f"is a {self.name}, whose types cannot be found from its module: {error}.") from None

    @cached_property
    def defaults(self) -> dict[str, Codec]:
        """For the fields that were left unset, which no validator has seen."""
        if records.validates_defaults(self.cls):
            return self.fields
        return {name: Codec(codec.allowed, coerces=True) for name, codec in self.fields.items()}

    @cached_property
    def attributes(self) -> dict[str, Codec]:
        return {name: Codec(allowed) for name, allowed in records.attributes(self.declared).items()}

    def dump(self, value: Any) -> Any:
        fields = self.fields  # first, since it completes a model that names a later class
        parts = records.take_apart(value)
        plain_defaults = (name for name in parts.unset if type(parts.fields[name]) in JSON_SCALARS)
        codecs = fields | {name: self.defaults[name] for name in plain_defaults}
        data = {name: codecs[name].dump(part, name) for name, part in parts.fields.items()}
        data[CLASS] = self.cls.__name__
        if parts.unset:
            data[UNSET] = parts.unset
        if parts.attributes:
            data[ATTRIBUTES] = {name: self._attribute(name).dump(part, name) for name, part in parts.attributes.items()}
        return data

    def load(self, data: Any) -> Any:
        if not isinstance(data, dict):
            return self.adapter.validate_python(without_tags(data), by_name=True)
        parts = records.Parts({}, data.get(UNSET, []), {})
        attributes = data.get(ATTRIBUTES, {})  # a deploy may have made a field of one, or dropped it
        promoted = {name: part for name, part in attributes.items() if name in self.fields and name not in data}
        data = data | promoted
        for name, codec in self.fields.items():
            with suppress(KeyError, ValueError):
                parts.fields[name] = codec.load(data[name])
        for name, part in attributes.items():
            with suppress(ValueError):
                if name not in promoted:
                    parts.attributes[name] = self._attribute(name).load(part)
        if len(parts.fields) < len(self.fields):
            parts = self._bring_up_to_date(parts, data)
        return records.put_together(self.cls, parts)

    def _attribute(self, name: str) -> Codec:
        return self.attributes.get(name) or self.attributes.get(records.EXTRA) or Codec()

    def _bring_up_to_date(self, kept: records.Parts, data: dict[str, Any]) -> records.Parts:
        """A deploy has added or changed fields. The class's own validation supplies those, and the rest are kept."""
        try:
            new = records.take_apart(self.adapter.validate_python(without_tags(data), by_name=True))
        except Exception as error:  # users' validators expect what a caller gives, so they may raise anything at this
            only_added = data.keys() - META_KEYS == kept.fields.keys()
            defaults = records.defaults(self.cls, self.fields.keys() - kept.fields.keys(), kept.fields)
            if not only_added or defaults is None:
                raise ValueError(str(error)) from error
            new = records.Parts(defaults, list(defaults), {})
        unset = [name for name in self.fields if name in (kept if name in kept.fields else new).unset]
        fields = {name: (kept if name in kept.fields else new).fields[name] for name in self.fields}
        return records.Parts(fields, unset, new.attributes | kept.attributes)


def _class_codec(cls: Any, declared: list[AllowedType], coerces: bool = False) -> ClassCodec:
    return CLASS_CODECS.get(cls, Record if records.is_record(cls) else ClassCodec)(cls, declared, coerces)


CLASS_CODECS: dict[Any, type[ClassCodec]] = {
    Any: Untyped,
    float: Float,
    bytes: Bytes,
    datetime: Datetime,
    time: Datetime,
    **dict.fromkeys(COLLECTIONS, Collection),
    **dict.fromkeys(MAPPINGS, Dictionary),
}

# What may stand anywhere, declared or not: a validator may return another type than its field's.
BUILT_IN: dict[type, ClassCodec] = {
    cls: _class_codec(cls, [] if cls in (*COLLECTIONS, *MAPPINGS) else allowed_types(cls))
    for cls in (*JSON_SCALARS, bytes, Decimal, UUID, datetime, date, time, timedelta, *COLLECTIONS, *MAPPINGS)
}
