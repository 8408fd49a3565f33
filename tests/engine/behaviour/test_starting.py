"""Starting a saga, its input and results, and what a step is given."""

import uuid
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from django.db import connection, transaction
from pydantic import BaseModel, SecretStr

from sagas import InvalidValue, KeyConflict, Reject, Retry, Saga, Sleep
from sagas.models import SagaInstance
from tests.engine.behaviour.helpers import COMPLETED, ending, raising, step
from tests.engine.lab.models import Effect

ID, WHEN = uuid.uuid4(), datetime(2030, 1, 2, 3, 4, tzinfo=UTC)


class Order(BaseModel):
    id: uuid.UUID
    total: Decimal
    at: datetime = WHEN


@dataclass
class Line:
    sku: str
    quantity: int


def test_steps_run_in_order_and_see_earlier_results(h):
    saga = Saga("s", step("a", lambda ctx: ctx.input["n"] + 1), step("b", lambda ctx: dict(ctx.results)))
    instance = saga.start({"n": 1})
    assert (instance.state, instance.results, instance.input) == ("STARTED", {}, {"n": 1})
    h.run()
    assert (ending(instance), instance.results) == (COMPLETED, {"a": 2, "b": {"a": 2}})
    assert [(each.name, each.state) for each in instance.steps] == [("a", "succeeded"), ("b", "succeeded")]


def test_a_long_plan_runs_and_is_undone_in_full(h):
    names = [f"n{number}" for number in range(60)]
    last = step("last", lambda ctx: raising(Reject(ctx.results["n0"]))(ctx))
    instance = Saga("s", *map(step, names), last).start()
    h.run()
    assert ending(instance) == ("COMPENSATED", "n0")
    assert h.calls == [*names, "last", *(f"undo_{name}" for name in reversed(names))]


def test_the_state_column_shows_the_last_milestone_and_may_be_queried(h):
    Saga("s", step("a", reaches="RESERVED"), step("b"), Sleep("rest", 5)).start({"n": 1})
    h.run()
    with connection.cursor() as cursor:
        cursor.execute("SELECT type, state, last_error, id, context, started_at, updated_at FROM saga_instance")
        assert cursor.fetchone()[:3] == ("s", "RESERVED", "")


def test_a_start_that_is_rolled_back_runs_nothing(h):
    saga = Saga("s", step("a"))
    with pytest.raises(ZeroDivisionError), transaction.atomic():
        kept = saga.start(key="k", lock="x")
        raise ZeroDivisionError
    h.finish()
    assert h.calls == [] and not SagaInstance.objects.filter(id=kept.id).exists()


def test_the_same_key_and_input_return_the_same_instance_even_after_its_end(h):
    saga = Saga("s", step("a"))
    first = saga.start({"a": 1, "b": [1.0, 1e20]}, key=7)
    assert saga.start({"b": [1.0, 1e20], "a": 1}, key="7") == first == saga.get(7)
    h.run()
    assert saga.start({"a": 1, "b": [1.0, 1e20]}, key=7).state == "COMPLETED"
    h.run()
    assert h.calls == ["a"]


@pytest.mark.parametrize("another", [{"n": 2}, {"n": True}, {"n": "1"}, {}, None])
def test_another_input_under_a_key_is_a_conflict_that_spoils_no_transaction(h, another):
    saga = Saga("s", step("a"))
    saga.start({"n": 1}, key="k")
    with pytest.raises(KeyConflict, match='"k"'):
        saga.start(another, key="k")
    assert saga.get("k").input == {"n": 1}


def test_keys_are_per_saga_type_and_optional(h):
    one, two = Saga("one", step("a")), Saga("two", step("a"))
    assert len({one.start(key="k"), two.start(key="k"), one.start(), one.start()}) == 4
    with pytest.raises(SagaInstance.DoesNotExist):
        one.get("K")


@pytest.mark.parametrize("key", ["", "a\0b", "\ud800", "k" * 256])
def test_a_key_that_cannot_be_stored_is_refused(h, key):
    with pytest.raises(InvalidValue, match="key"):
        Saga("s", step("a")).start(key=key)


@pytest.mark.parametrize(
    ("kind", "given", "expected"),
    [
        (Order, {"id": str(ID), "total": "12.50"}, Order(id=ID, total=Decimal("12.50"))),
        (Order, Order(id=ID, total=Decimal("0.10")), Order(id=ID, total=Decimal("0.10"))),
        (list[Line], [{"sku": "A", "quantity": "2"}], [Line("A", 2)]),
        (timedelta, timedelta(days=1), timedelta(days=1)),
    ],
)
def test_typed_input_reaches_actions_and_compensations_as_that_type(h, kind, given, expected):
    seen = []
    looks = step("a", lambda ctx: seen.append(ctx.input), lambda ctx: seen.append(ctx.input))
    saga = Saga("s", looks, step("b", raising(Reject())), input=kind)
    instance = saga.start(given, key="k")
    h.run()
    assert seen == [expected, expected] and instance.input == expected
    assert saga.start(expected, key="k") == instance


def test_input_that_does_not_validate_is_refused_by_field(h):
    with pytest.raises(InvalidValue, match=r"input\.total: "):
        Saga("s", step("a"), input=Order).start({"id": ID, "total": "a lot"})
    assert not SagaInstance.objects.exists()


def test_untyped_values_are_seen_as_read_back_from_the_database(h):
    value, seen = {"total": Decimal("1.10"), "id": ID, "at": WHEN, "pair": (1, 2), 3: "é😀", "big": 2**70}, []
    back = {"total": "1.10", "id": str(ID), "at": "2030-01-02T03:04:00Z", "pair": [1, 2], "3": "é😀", "big": 2**70}
    Saga("s", step("a", lambda ctx: value), step("b", lambda ctx: seen.extend([ctx.input, ctx.results["a"]]))).start(
        value
    )
    h.run()
    assert seen == [back, back]


def test_a_step_cannot_change_what_the_next_one_sees(h):
    def meddle(ctx):
        ctx.input.append("meddled")
        ctx.results["a"].append("meddled")

    last = step("c", lambda ctx: [ctx.input, ctx.results["a"]])
    instance = Saga("s", step("a", lambda ctx: []), step("b", meddle), last).start([])
    h.run()
    assert instance.results["c"] == [[], []]


UNSTORABLE = [object(), float("nan"), float("inf"), "a\0b", "\ud800", b"\xff", SecretStr("hush"), Effect()]


@pytest.mark.parametrize("value", UNSTORABLE, ids=lambda value: type(value).__name__)
def test_a_value_that_cannot_be_stored_is_named(h, value):
    saga = Saga("s", step("a", lambda ctx: {"lines": [value]}))
    with pytest.raises(InvalidValue, match=r"input\['lines'\]\[0\]"):
        saga.start({"lines": [value]})
    instance = saga.start()
    h.run()
    assert "result['lines'][0]" in instance.last_error
    assert (instance.state, h.calls) == ("COMPENSATED", ["a", "undo_a"]), "the step did have its effect"


def test_values_past_the_limits_are_refused(h):
    ring = []
    ring.append(ring)
    saga = Saga("s", step("a"))
    for value, words in (("x" * 1_000_000, "limit is 1,000,000"), (ring, "contains itself")):
        with pytest.raises(InvalidValue, match=words):
            saga.start(value)
    assert saga.start("x" * 999_000).input == "x" * 999_000


def test_idempotency_keys_hold_across_attempts_and_differ_by_saga_step_and_direction(h):
    seen = []

    def flaky(ctx):
        seen.append(ctx)
        assert ctx.attempt == 2

    saga = Saga("s", *(step(name, flaky, flaky, retry=Retry(2)) for name in "ab"), step("c", raising(Reject())))
    ids = {saga.start().id, saga.start().id}
    h.finish()
    keys = [{ctx.idempotency_key for ctx in seen if ctx.attempt == attempt} for attempt in (1, 2)]
    assert keys[0] == keys[1] and len(keys[0]) == 8
    assert {ctx.saga_id for ctx in seen} == ids
    assert {ctx.action_key for ctx in seen} == {ctx.idempotency_key for ctx in seen[:8]}
