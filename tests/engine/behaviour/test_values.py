"""A step sees what `start` was given, or `start` refuses and names the field. What was accepted can always be read."""

import json
import time
import uuid
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from datetime import time as time_of_day
from decimal import Decimal
from enum import Enum, StrEnum
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo

import pytest
from pydantic import (
    AfterValidator,
    AliasChoices,
    BaseModel,
    ConfigDict,
    Field,
    FutureDatetime,
    IPvAnyAddress,
    Json,
    field_serializer,
    field_validator,
    model_validator,
)
from pydantic_core import core_schema

from sagas import Child, InvalidValue, KeyConflict, Reject, Saga, Sleep, WaitFor
from sagas.events import publish, subscribe, trace
from sagas.models import OutboxEvent, SagaInstance
from tests.engine.behaviour.helpers import COMPLETED, ending, raising, step

pytestmark = pytest.mark.django_db(databases="__all__")


class Price(BaseModel):
    amount: int

    @field_validator("amount", mode="before")
    @classmethod
    def to_pence(cls, pounds):
        return int(Decimal(pounds) * 100)


class LabelledPrice(Price):
    label: str = ""


class Doubled(BaseModel):
    amount: int

    @model_validator(mode="after")
    def double(self):
        self.amount *= 2
        return self


@dataclass
class Fee:
    amount: int

    def __post_init__(self):
        self.amount *= 100
        self.note = f"{self.amount}p"


@dataclass
class Credit:
    amount: int


@dataclass
class Debit:
    amount: int


@dataclass
class TopUp:
    amount: Decimal
    by_sku: dict[str, Decimal] = field(default_factory=dict)


@dataclass
class Contact:
    email: Annotated[str, AfterValidator(str.lower)]


@dataclass
class Tip:
    amount: Annotated[int, AfterValidator(lambda pounds: pounds * 100)]


class Run(BaseModel):
    dry_run: bool = Field(False, validation_alias="dryRun")


class Seat(BaseModel):
    at: FutureDatetime


class Hidden(BaseModel):
    model_config = ConfigDict(extra="allow")
    margin: int = Field(0, exclude=True)
    rate: float = 0.0

    @field_serializer("rate")
    def rounded(self, rate):
        return round(rate, 1)


class Basket(BaseModel):
    lines: list["Line"]


class Line(BaseModel):
    price: Decimal


class Discounted(Price):
    discount: Decimal = Field(0, ge=0)


class Pence:
    """A type that stands for another, as `EmailStr` does."""

    @classmethod
    def __get_pydantic_core_schema__(cls, source, handler):
        return core_schema.no_info_after_validator_function(lambda pounds: pounds * 100, core_schema.int_schema())


class Weight:
    """It has no `__eq__`."""

    def __init__(self, grams):
        self.grams = grams

    def __repr__(self):
        return f"{self.grams}g"

    @classmethod
    def __get_pydantic_core_schema__(cls, source, handler):
        as_grams = core_schema.plain_serializer_function_ser_schema(lambda weight: weight.grams)
        return core_schema.no_info_after_validator_function(cls, core_schema.int_schema(), serialization=as_grams)


class Visit(BaseModel):
    address: IPvAnyAddress
    body: Json
    fee: Pence


@dataclass
class Refund:
    amount: Decimal

    def __post_init__(self):
        assert self.amount


Answer = Enum("Answer", {"UNKNOWN": None})
Sent, Received = StrEnum("Sent", ["money"]), StrEnum("Received", ["money"])


def seen_by_steps(h, given, kind=None):
    """The input in an action, in its compensation, and on the instance. All three must agree."""
    seen = []
    looks = step("look", lambda ctx: seen.append(ctx.input), lambda ctx: seen.append(ctx.input))
    instance = Saga("s", looks, step("refuse", raising(Reject())), input=kind).start(given)
    h.finish()
    first, *others = *seen, SagaInstance.objects.get(id=instance.id).input
    assert list(map(repr, others)) == [repr(first)] * 2
    return first


@pytest.mark.parametrize(
    ("kind", "given", "expected"),
    [
        (Run, {"dryRun": True}, "Run(dry_run=True)"),
        (Price, {"amount": "12.50"}, "Price(amount=1250)"),
        (Price, Price(amount="12.50"), "Price(amount=1250)"),
        (list[Price], [{"amount": 1}], "[Price(amount=100)]"),
        (Doubled, {"amount": 1}, "Doubled(amount=2)"),
        (Doubled, Doubled(amount=1), "Doubled(amount=2)"),
        (Fee, {"amount": 1}, "Fee(amount=100)"),
        (Fee, Fee(1), "Fee(amount=100)"),
        (Annotated[int, AfterValidator(lambda n: n + 1)], 1, "2"),
        (Annotated[str, AfterValidator(Decimal)], "1.10", "Decimal('1.10')"),
        (Credit | Debit, Debit(5), "Debit(amount=5)"),
        (dict[str, Credit | Debit], {"a": Debit(5), "b": Credit(5)}, "{'a': Debit(amount=5), 'b': Credit(amount=5)}"),
        (str | Decimal, Decimal("1.10"), "Decimal('1.10')"),
        (list[int] | set[int], {1}, "{1}"),
        (dict[int | str, str], {1: "a", "b": "b"}, "{1: 'a', 'b': 'b'}"),
        (dict[str, Any], {"$type": "Decimal", "value": "1"}, "{'$type': 'Decimal', 'value': '1'}"),
        (Hidden, {"margin": 3, "rate": 0.25, "more": [1]}, "Hidden(margin=3, rate=0.25, more=[1])"),
        (list[Contact], [Contact("A@example.com")], "[Contact(email='a@example.com')]"),
        (Tip, {"amount": 1}, "Tip(amount=100)"),
        (TopUp, TopUp("1.50", {"A": 2}), "TopUp(amount=Decimal('1.50'), by_sku={'A': Decimal('2')})"),
        (Basket, {"lines": [{"price": 1}]}, "Basket(lines=[Line(price=Decimal('1'))])"),
        (Discounted, {"amount": 1}, "Discounted(amount=100, discount=Decimal('0'))"),
        (
            Visit,
            {"address": "192.0.2.1", "body": '"12"', "fee": 1},
            "Visit(address=IPv4Address('192.0.2.1'), body='12', fee=100)",
        ),
        (Weight, 5, "5g"),
        (list[Refund], [Refund("1.50"), Refund(2)], "[Refund(amount=Decimal('1.50')), Refund(amount=Decimal('2'))]"),
        (Annotated[Doubled, Field(description="twice")], Doubled(amount=1), "Doubled(amount=2)"),
        (Answer, Answer.UNKNOWN, "<Answer.UNKNOWN: None>"),
    ],
)
def test_a_typed_input_does_not_change_on_the_way(h, kind, given, expected):
    assert repr(seen_by_steps(h, given, kind)) == expected


def test_what_is_no_field_is_kept_too(h):
    assert seen_by_steps(h, {"amount": 1}, Fee).note == "100p"
    assert seen_by_steps(h, {"rate": 1}, Hidden).model_fields_set == {"rate"}


def test_a_time_keeps_its_zone(h):
    twice_that_night = datetime(2030, 10, 27, 1, 30, fold=1, tzinfo=ZoneInfo("Europe/London"))
    assert repr(seen_by_steps(h, twice_that_night, datetime)) == repr(twice_that_night)
    assert seen_by_steps(h, twice_that_night.timetz(), time_of_day).tzinfo == ZoneInfo("Europe/London")


@pytest.mark.parametrize(
    ("kind", "given", "named"),
    [
        (list[Price], [LabelledPrice(amount=1, label="lost")], "input.0 is a LabelledPrice"),
        (dict[str, float | None], {"rate": float("nan")}, "rate"),
        (list[Tip], [Tip(1)], "input.0.amount changes each time"),
        (TopUp, TopUp("a lot"), "input.amount"),
        (list[Refund], [Refund("a lot")], "input.0.amount"),
        (list[Doubled], [Doubled(amount=1)], "input.0 changes each time"),
        (dict[int | str, str], {1: "a", "1": "b"}, "1 and '1'"),
    ],
)
def test_a_typed_input_that_would_change_is_refused_by_field(h, kind, given, named):
    with pytest.raises(InvalidValue, match=named):
        Saga("s", step("a"), input=kind).start(given)


def test_an_input_that_would_no_longer_validate_can_be_read_and_repeated(h):
    released, at = [], datetime.now(UTC) + timedelta(seconds=1)
    saga = Saga("s", step("hold", undo=lambda ctx: released.append(ctx.input.at)), WaitFor("paid"), input=Seat)
    instance = saga.start({"at": at}, key="k")
    h.run()
    time.sleep(max((at - datetime.now(UTC)).total_seconds(), 0) + 0.01)
    assert saga.start({"at": at}, key="k") == instance
    instance.cancel()
    h.finish()
    assert (instance.state, released, instance.input.at) == ("COMPENSATED", [at], at)
    with pytest.raises(InvalidValue, match="future"):
        saga.start({"at": at}, key="another")


def test_a_deploy_may_add_rename_and_remove_fields(h):
    class Before(Price):
        qty: int
        dropped: int = 0

    class After(Price):
        quantity: int = Field(1, validation_alias=AliasChoices("quantity", "qty"))
        added: str = "new"

    instance = Saga("s", step("a"), input=Before).start({"amount": 1, "qty": 7})
    Saga("s", step("a"), input=After)
    assert dict(instance.input) == {"amount": 100, "quantity": 7, "added": "new"}


def test_a_deploy_may_add_a_field_or_a_rule_that_the_stored_input_would_break(h):
    class Before(BaseModel):
        kind: Literal["old", "new"]

    class After(BaseModel):
        kind: Literal["new"]
        added: list[str] = Field(default_factory=list)

    instance = Saga("s", step("a"), input=Before).start({"kind": "old"})
    Saga("s", step("a"), input=After)
    assert dict(instance.input) == {"kind": "old", "added": []}


def test_a_deploy_may_widen_a_type_to_a_union(h):
    instance = Saga("s", step("a"), input=list[Debit]).start([Debit(5)])
    Saga("s", step("a"), input=list[Credit | Debit])
    assert instance.input == [Debit(5)]


def test_a_deploy_may_add_drop_and_declare_attributes(h):
    class Before(Price, extra="allow"):
        _dropped: int = 1

    class After(Price):
        gift: bool = False
        _added: int = 2

    instance = Saga("s", step("a"), input=Before).start({"amount": 1, "gift": True, "other": 1})
    Saga("s", step("a"), input=After)
    assert (dict(instance.input), instance.input._added) == ({"amount": 100, "gift": True}, 2)


def test_a_child_of_a_wider_type_keeps_the_member_of_a_union(h):
    child = Saga("child", step("look", lambda ctx: repr(ctx.input)), input=Credit | Debit)
    parent = Saga("parent", Child(child), input=Debit).start(Debit(5))
    h.finish()
    assert parent.results == {"child": {"look": "Debit(amount=5)"}}


@pytest.mark.parametrize("options", [{}, {"input": lambda ctx: ctx.input}, {"each": lambda ctx: [ctx.input]}])
@pytest.mark.parametrize(("kind", "amount"), [(Price, 100), (Doubled, 2), (Fee, 100)])
def test_a_child_does_not_convert_its_parent_s_input_again(h, kind, amount, options):
    child = Saga("child", step("look", lambda ctx: ctx.input.amount), input=kind)
    parent = Saga("parent", Child(child, **options), input=kind).start({"amount": 1})
    h.finish()
    assert parent.children.get().results == {"look": amount}


def test_a_child_of_another_type_that_would_convert_it_again_is_refused(h):
    parent = Saga("parent", Child(Saga("child", step("a"), input=Price)), input=LabelledPrice).start({"amount": 1})
    h.finish()
    assert (parent.state, h.calls) == ("COMPENSATED", []) and "input.amount" in parent.last_error


def test_a_child_that_is_run_again_has_the_same_input(h):
    child = Saga("child", step("look", lambda ctx: ctx.input.amount), input=Price)
    parent = Saga("parent", step("pivot", pivot=True), Child(child, each=lambda ctx: [{"amount": 1}])).start()
    h.fail("look", Reject())
    h.finish()
    parent.resume()
    h.finish()
    assert parent.results["child"] == [{"look": 100}]


AS_GIVEN = [{"resize": 1, "crop": 2}, 1e23, [1.0, -0.0, 1e-7, 10**30], {"b": {"zz": 1, "a": 2}, "a": 1e300}]


@pytest.mark.parametrize("value", AS_GIVEN, ids=repr)
def test_keys_keep_their_order_and_numbers_their_type_in_any_database(h, value):
    assert repr(seen_by_steps(h, value)) == repr(value)
    assert repr(seen_by_steps(h, {"any": value}, dict[str, Any])) == repr({"any": value})
    child = Saga("child", step("look", lambda ctx: repr(ctx.input)))
    parent = Saga("parent", Child(child)).start(value)
    h.finish()
    assert parent.results == {"child": {"look": repr(value)}}


@pytest.mark.parametrize("alias", ["default", "other"])
@pytest.mark.parametrize("value", AS_GIVEN, ids=repr)
def test_so_does_a_payload_that_the_sweep_relays(h, value, alias):
    heard = []
    subscribe("Made", name="listener")(lambda ctx: heard.append(ctx.event.payload))
    publish("Made", value, correlation="c", using=alias)
    h.run()
    SagaInstance.objects.all().delete()
    OutboxEvent.objects.using(alias).update(relayed=False)  # as if the publisher had died after its commit
    h.run()
    assert repr([*heard, trace("c")[0].payload]) == repr([value] * 3)


class Tally(BaseModel):
    counts: dict[Any, str]


@pytest.mark.parametrize(
    "merging", [{1: "a", "1": "b"}, {True: "a", "true": "b"}, Tally(counts={1: "a", "1": "b"})], ids=repr
)
def test_keys_that_json_would_merge_are_refused_wherever_a_value_is_stored(h, merging):
    saga = Saga("s", WaitFor("w"), step("a", lambda ctx: {"inside": merging}))
    instance = saga.start()
    for store in (saga.start, lambda v: instance.signal("w", v), lambda v: publish("E", v, correlation="c")):
        with pytest.raises(InvalidValue, match=r"\['inside'\].* one key in JSON"):
            store({"inside": merging})
    instance.signal("w")
    h.finish()
    assert instance.state == "COMPENSATED" and "result['inside']" in instance.last_error


def sets_in_two_orders():
    """Equal sets that Python walks in different orders, as two processes do a set of strings."""
    one, other = {0, 8, 16}, {16}
    other.update([8, 0])
    assert one == other and list(one) != list(other)
    return one, other


@pytest.mark.parametrize("kind", [None, dict[str, set[int]], dict[str, Any]])
def test_a_set_under_one_key_is_one_request_in_any_order(h, kind):
    saga, (one, other) = Saga("s", step("a"), input=kind), sets_in_two_orders()
    assert saga.start({"skus": one}, key="k") == saga.start({"skus": other}, key="k")
    assert publish("E", [one], correlation="c", key="k") == publish("E", [other], correlation="c", key="k")
    with pytest.raises(KeyConflict):
        saga.start({"skus": {0, 8}}, key="k")


def test_a_set_of_strings_is_sorted_so_every_process_stores_it_alike(h):
    assert seen_by_steps(h, {"skus": {"d", "a", "c", "b"}}) == {"skus": ["a", "b", "c", "d"]}


def test_a_request_whose_defaults_are_made_anew_is_the_same_request(h):
    class Order(BaseModel):
        total: Decimal
        id: uuid.UUID = Field(default_factory=uuid.uuid4)

    saga = Saga("s", step("a"), input=Order)
    assert saga.start({"total": "1.50"}, key="k") == saga.start({"total": "1.50"}, key="k")
    with pytest.raises(KeyConflict):
        saga.start({"total": "1.51"}, key="k")


@pytest.mark.parametrize(
    ("kind", "one", "other"),
    [
        (Sent | Received, Sent.money, Received.money),
        (Credit | Debit, Credit(5), Debit(5)),
        (dict[str, Any], {"a": 1}, {"a": True}),
        (list[int], iter([1]), iter([2])),
    ],
)
def test_inputs_that_only_look_alike_are_a_conflict(h, kind, one, other):
    saga = Saga("s", step("a"), input=kind)
    saga.start(one, key="k")
    with pytest.raises(KeyConflict):
        saga.start(other, key="k")


@pytest.mark.parametrize("key", [{"a", "b"}, object(), ("order", object())], ids=lambda key: type(key).__name__)
def test_a_key_whose_text_differs_between_processes_is_refused(h, key):
    with pytest.raises(InvalidValue, match="differs between processes"):
        Saga("s", step("a")).start(key=key)


@pytest.mark.parametrize("value", [Decimal("1e1000000"), datetime.max.replace(tzinfo=ZoneInfo("America/Lima"))])
def test_an_extreme_value_may_have_a_key(h, value):
    saga = Saga("s", step("a"), input=type(value))
    assert saga.start(value, key="k") == saga.start(value, key="k")


def test_an_input_far_past_the_limit_is_refused_before_it_is_validated(h):
    validated = []
    saga = Saga("s", step("a"), input=list[Annotated[int, AfterValidator(validated.append)]])
    with pytest.raises(InvalidValue, match="limit"):
        saga.start([1] * 5_000_000, key="k")
    assert not validated


AT_THE_LIMITS = {
    "large": {"text": "x" * 999_985},
    "large text": "x" * 999_998,
    "deep": json.loads("[" * 200 + "]" * 200),
    "deep object": json.loads('{"a":' * 200 + "1" + "}" * 200),
}


@pytest.mark.parametrize("name", AT_THE_LIMITS)
def test_the_engine_s_envelopes_spend_none_of_a_payload_s_limits(h, name):
    heard, payload = [], AT_THE_LIMITS[name]

    def refuse(ctx):
        heard.append(ctx.event.payload)
        raise Reject("no")

    subscribe("Made", name="refuser", on_reject="Refused")(refuse)
    subscribe("Refused", name="listener")(lambda ctx: heard.append(ctx.event.payload))
    publish("Made", payload, correlation="c")
    h.finish()
    states = dict(SagaInstance.objects.values_list("type", "state"))
    assert states == {"refuser": "COMPENSATED", "listener": "COMPLETED"}
    assert heard == [payload, {**(payload if isinstance(payload, dict) else {"payload": payload}), "reason": "no"}]


@pytest.mark.parametrize("name", AT_THE_LIMITS)
def test_nor_of_an_input_s_a_signal_s_or_a_result_s(h, name, admin_client):
    value = AT_THE_LIMITS[name]
    child = Saga("child", step("echo", lambda ctx: ctx.input), input=Any)
    instance = Saga("s", Sleep("z", 1), WaitFor("w"), Child(child)).start(value)
    instance.signal("w", value)
    h.finish()
    assert (ending(instance), instance.results) == (COMPLETED, {"z": None, "w": value, "child": {"echo": value}})
    assert admin_client.get(f"/admin/sagas/sagainstance/{instance.id}/change/").status_code == 200


def test_a_field_that_is_left_out_of_the_json_has_a_limit_too(db):
    class Upload(BaseModel):
        body: str = Field(exclude=True)

    saga = Saga("s", step("a"), input=Upload)
    assert saga.start({"body": "x" * 2_000_000}).input.body == "x" * 2_000_000
    with pytest.raises(InvalidValue, match="over the limit of 10,000,000"):
        saga.start({"body": "x" * 10_000_001})
