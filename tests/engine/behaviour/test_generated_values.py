"""Seeded random types and values: each comes back from the database as it was validated, or is refused."""

import dataclasses
import enum
import random
import re
import uuid
from collections import Counter, OrderedDict, deque
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from ipaddress import IPv4Address
from itertools import count
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Optional, Union
from zoneinfo import ZoneInfo

import pytest
from pydantic import AfterValidator, BaseModel, Field, PlainSerializer, TypeAdapter, create_model
from typing_extensions import TypedDict

from sagas import InvalidValue, Saga
from sagas.models import SagaInstance
from tests.engine.behaviour.helpers import step

Colour = enum.Enum("Colour", {"RED": 1, "BLUE": "blue"})
TEXTS = ["", "1", "true", "null", "$type", "value", "é😀", "2030-01-02", "a" * 40, "z", '"\\']
LEAVES = [
    (int, [0, -1, 1, 2**70]),
    (float, [0.0, -0.0, 1.0, 1e23, 1e-7, 0.1]),
    (bool, [True, False]),
    (str, TEXTS),
    (bytes, [b"", b"abc"]),
    (Decimal, [Decimal("1.10"), Decimal("1"), Decimal("1E+3")]),
    (uuid.UUID, [uuid.UUID(int=7)]),
    (date, [date(2030, 1, 2)]),
    (time, [time(1, 2, 3, 4)]),
    (timedelta, [timedelta(days=400, microseconds=1), timedelta(seconds=-1)]),
    (datetime, [datetime(2030, 1, 2, tzinfo=zone) for zone in (None, UTC, ZoneInfo("Asia/Tokyo"))]),
    (Colour, list(Colour)),
    (Literal["a", 1], ["a", 1]),
    (Path, [Path("a/b")]),
    (IPv4Address, [IPv4Address("192.0.2.1")]),
    (Annotated[int, AfterValidator(lambda pounds: pounds * 100)], [1, 12]),
    (Annotated[str, AfterValidator(lambda text: text + "!"), PlainSerializer(str.upper)], ["a"]),
]


class Generator:
    """Each method returns a type, and a function that makes a value for it."""

    def __init__(self, rng):
        self.rng, self.names = rng, (f"T{number}" for number in count())

    def any_type(self, depth):
        makers = [self.collection, self.mapping, self.union, self.optional, self.record, self.record, self.untyped]
        return self.rng.choice(makers)(depth - 1) if depth and self.rng.random() < 0.8 else self.leaf()

    def leaf(self):
        kind, examples = self.rng.choice(LEAVES)
        return kind, lambda: self.rng.choice(examples)

    def several(self, make):
        return [make() for _ in range(self.rng.randint(0, 3))]

    def untyped(self, depth):
        return Any, lambda: self.json(depth)

    def json(self, depth):
        roll = self.rng.random() if depth else 1
        if roll < 0.3:
            return self.several(lambda: self.json(depth - 1))
        if roll < 0.7:
            return dict(self.several(lambda: (self.rng.choice(TEXTS), self.json(depth - 1))))
        return self.rng.choice([None, *self.rng.choice(LEAVES[:4])[1]])

    def collection(self, depth):
        cls = self.rng.choice([list, tuple, set, frozenset, deque])
        kind, make = self.leaf() if cls in (set, frozenset) else self.any_type(depth)
        return (tuple[kind, ...] if cls is tuple else cls[kind]), lambda: cls(self.several(make))

    def mapping(self, depth):
        cls = self.rng.choice([dict, dict, OrderedDict])
        (key, make_key), (kind, make) = self.union(0), self.any_type(depth)
        return cls[key, kind], lambda: cls(self.several(lambda: (make_key(), make())))

    def union(self, depth):
        kinds, makers = zip(*(self.any_type(depth) for _ in range(2)), strict=True)
        if Any in kinds:  # where anything goes, the documented conversions apply
            return kinds[0], makers[0]
        return Union[kinds], lambda: self.rng.choice(makers)()  # noqa: UP007

    def optional(self, depth):
        kind, make = self.any_type(depth)
        return Optional[kind], lambda: self.rng.choice([None, make()])  # noqa: UP045

    def record(self, depth):
        parts = {name: self.any_type(depth) for name in self.rng.sample(["zz", "a", "value"], self.rng.randint(1, 2))}
        kinds, name = {field: kind for field, (kind, _) in parts.items()}, next(self.names)

        def fields(rename=str):
            return {rename(field): make() for field, (_, make) in parts.items()}

        style = self.rng.choice(["model", "dataclass", "typed dict", "named tuple"])
        if style == "model":
            aliased = {field: (kind, Field(validation_alias=field.upper())) for field, kind in kinds.items()}
            model = create_model(name, **aliased)
            return model, lambda: self.rng.choice([dict, model.model_validate])(fields(str.upper))
        if style == "dataclass":
            cls = dataclasses.make_dataclass(name, kinds.items(), slots=self.rng.random() < 0.5)
            validate = TypeAdapter(cls).validate_python
            return cls, lambda: self.rng.choice([dict, validate])(fields())
        if style == "typed dict":
            return TypedDict(name, kinds), fields
        cls = NamedTuple(name, kinds.items())
        return cls, lambda: cls(**fields())


def spelled(value):
    """Every class and value in it, in order. Equality would let 1 pass for 1.0, and a Credit's fields for a Debit's."""
    if isinstance(value, BaseModel):
        parts = list(value)
    elif dataclasses.is_dataclass(value):
        parts = [getattr(value, field.name) for field in dataclasses.fields(value)]
    elif isinstance(value, dict | list | tuple | deque | set | frozenset):
        parts = value.items() if isinstance(value, dict) else value
    else:
        return repr(value)
    texts = list(map(spelled, parts))
    return f"{type(value).__name__}({', '.join(sorted(texts) if isinstance(value, set | frozenset) else texts)})"


@pytest.mark.parametrize("batch", range(4))
def test_a_typed_input_is_read_back_as_it_was_validated_or_is_refused(h, batch):
    outcomes = Counter()
    for seed in range(batch * 100, (batch + 1) * 100):
        kind, make = Generator(random.Random(seed)).any_type(3)
        saga, given = Saga("generated", step("a"), input=kind), make()
        try:
            instance = saga.start(given, key=seed)
        except InvalidValue as refusal:
            assert re.search(r": input\b", str(refusal)), f"seed {seed}"
            outcomes["refused"] += 1
            continue
        expected = TypeAdapter(kind).validate_python(given)
        assert spelled(SagaInstance.objects.get(id=instance.id).input) == spelled(expected), f"seed {seed}: {kind}"
        assert saga.start(given, key=seed) == instance, f"seed {seed}"
        outcomes["read back"] += 1
    assert outcomes["read back"] >= 90, "refusing is the exception"


def test_json_passes_through_inputs_and_results_unchanged(h):
    generator = Generator(random.Random(0))
    saga = Saga("s", step("a", lambda ctx: ctx.input), step("b", lambda ctx: repr(ctx.results["a"])))
    started = [(saga.start(value), value) for value in (generator.json(4) for _ in range(150))]
    h.run()
    assert [instance.results["b"] for instance, _ in started] == [repr(value) for _, value in started]
