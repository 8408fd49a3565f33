"""Each classic bug, in a saga of its own: `explore` finds it, tells it plainly, and passes the mended saga."""

import re
import uuid

import pytest
from django.db import transaction

from sagas import Parallel, Reject, Remote, Retry, Saga, Step
from sagas.events import publish, subscribe
from sagas.testing import explore
from tests.engine.kit.conftest import DEEP
from tests.engine.lab.models import Effect

pytestmark = pytest.mark.django_db


class Bank:
    def __init__(self):
        self.charges, self.refunds, self.barred, self.parcels = {}, [], set(), 0

    def charge(self, key):
        if key in self.barred:
            raise Reject("barred")
        return self.charges.setdefault(key, f"ch_{len(self.charges)}")

    def refund(self, key):
        if key in self.charges and key not in self.refunds:
            self.refunds.append(key)

    def ship(self):
        self.parcels = 1

    @property
    def kept(self):
        return len(self.charges) - len(self.refunds)


def checkout(charge=None, refund=None, ship=None, **charging):
    """A scenario and its check. It is right, but for the functions that are given."""
    bank = Bank()

    def charge_card(ctx):
        return (charge or (lambda bank, ctx: bank.charge(ctx.idempotency_key)))(bank, ctx)

    def refund_card(ctx):
        (refund or (lambda bank, ctx: bank.refund(ctx.action_key)))(bank, ctx)

    def ship_parcel(ctx):
        bank.ship()

    saga = Saga(
        "checkout",
        Step(charge_card, compensate=refund_card, **charging),
        Step(ship_parcel, **{"pivot": True} if ship is None else ship),
        deadline=900,
    )

    def scenario(h):
        bank.__init__()
        return saga.start()

    def check(instance):
        sold = int(instance.state == "COMPLETED")
        assert (bank.kept, bank.parcels) == (sold, sold)

    return scenario, check


def found(case, **options):
    """The failure's message, once its replay= is seen to fail in the same way."""
    with pytest.raises(AssertionError) as failure:
        explore(*case, **options)
    message = str(failure.value)
    with pytest.raises(AssertionError) as again:
        explore(*case, **options, replay=re.search(r'replay="(.*)"$', message)[1])
    assert str(again.value).splitlines()[1:] == message.splitlines()[1:]
    return message


def passes(case, depth=DEEP, **options):
    report = explore(*case, depth=depth, **options)
    assert report.complete and report.runs > 10


def test_a_charge_that_ignores_its_idempotency_key_is_found():
    case = checkout(charge=lambda bank, ctx: bank.charge(uuid.uuid4()), retry=Retry(3))
    assert "It takes 1 fault:" in found(case, depth=2)
    message = found(case, without=["cancel", "deadline"])
    assert "  1. charge_card took effect, then its reply was lost" in message
    assert "charge_card (attempt 2) ran" in message
    passes(checkout(retry=Retry(3)))


def test_a_refund_that_is_not_idempotent_is_found():
    def refund(bank, ctx):
        if ctx.action_key in bank.charges:
            bank.refunds.append(ctx.action_key)

    message = found(checkout(refund=refund), depth=2)
    assert "It takes 1 fault:\n  1. charge_card took effect, but answered only after its timeout" in message
    message = found(checkout(refund=refund), depth=2, without=["late-result", "lost", "repeated", "crash-commit"])
    assert "  2. refund_card took effect, then its reply was lost" in message
    passes(checkout(), depth=1)


def test_a_refund_that_needs_a_result_it_may_not_have_is_found():
    def refund(bank, ctx):
        bank.refund({charge: key for key, charge in bank.charges.items()}[ctx.result])

    message = found(checkout(refund=refund))
    assert message.startswith("checkout is FAILED, and needs a person. undo charge_card: KeyError: None")
    assert "charge_card took effect, then its reply was lost\n  refund_card ran with result=None and raised" in message
    assert "History of checkout, FAILED" in message
    assert len(message.splitlines()) < 25, "200 attempts are told in one line"
    passes(checkout())


def test_an_irreversible_step_that_is_not_a_pivot_is_found():
    assert "1. checkout was cancelled while ship_parcel was running" in found(checkout(ship={}))
    assert "1. ship_parcel took effect, then" in found(checkout(ship={}), without=["cancel", "deadline"])
    passes(checkout(ship={"pivot": True, "retry": Retry(2)}), depth=1)


def reservation(release):
    def reserve_stock(ctx):
        Effect.objects.get_or_create(saga=ctx.saga_id, name="held")

    def release_stock(ctx):
        release(Effect.objects.filter(saga=ctx.saga_id))

    saga = Saga("order", Step(reserve_stock, compensate=release_stock), Step(lambda ctx: None, name="pack"))

    def check(instance):
        assert Effect.objects.exists() == (instance.state == "COMPLETED")

    return lambda h: saga.start(), check


def test_a_release_that_assumes_its_reservation_exists_is_found():
    message = found(reservation(lambda rows: rows.get().delete()))
    assert "1. reserve_stock failed before it took effect" in message
    assert "release_stock ran and raised DoesNotExist" in message
    passes(reservation(lambda rows: rows.delete()))


def test_an_effect_that_is_never_reported_is_survived_only_by_barring_the_action():
    def refund(bank, ctx):
        bank.barred.add(ctx.action_key)
        bank.refund(ctx.action_key)

    assert "never answered" in found(checkout(ship={"pivot": True, "retry": Retry(3)}), unreported=True)
    passes(checkout(refund=refund, ship={"pivot": True, "retry": Retry(3)}), unreported=True, depth=1)


def test_an_atomic_step_that_calls_the_outside_world_is_found():
    case = checkout(charge=lambda bank, ctx: bank.charge(uuid.uuid4()), atomic=True)
    assert "charge_card ran, then an error rolled its transaction back" in found(case, without=["cancel", "deadline"])


def test_a_branch_that_counts_on_going_second_is_found():
    saga = Saga(
        "trip", Parallel(Step(lambda ctx: 1, name="hotel"), Step(lambda ctx: ctx.results.get("hotel"), name="car"))
    )

    def check(instance):
        assert instance.results.get("car", 1) == 1

    message = found((lambda h: saga.start(), check), without=["lost", "crash-commit"])
    assert "1. car came before hotel" in message


def test_a_subscriber_that_counts_on_the_order_of_events_is_found():
    @subscribe("Opened", "Closed", name="status", atomic=True)
    def status(ctx):
        Effect.record(ctx, ctx.event.name)

    def scenario(h):
        publish("Opened", {}, correlation="a")
        publish("Closed", {}, correlation="a")

    def check(_):
        assert Effect.objects.latest("id").name == "Closed"

    assert "1. status[2] came before status" in found((scenario, check), without=["lost", "crash-commit"])


def test_work_left_to_an_on_commit_hook_is_found_to_be_lost():
    sent = []
    saga = Saga("mail", Step(lambda ctx: transaction.on_commit(lambda: sent.append(1)), name="confirm", atomic=True))

    def scenario(h):
        sent.clear()
        return saga.start()

    def check(instance):
        assert sent or instance.state != "COMPLETED"

    assert "the worker of confirm died just after a commit" in found((scenario, check))


def test_a_remote_task_that_is_not_given_the_key_is_found():
    def billing(kwargs):
        invoices = set()
        saga = Saga("bill", Step(Remote("billing.invoice", kwargs=kwargs), retry=Retry(3), pivot=True))

        def scenario(h):
            invoices.clear()
            h.stubs["billing.invoice"] = lambda ctx: invoices.add(ctx.kwargs.get("key") or uuid.uuid4())
            return saga.start()

        return scenario, lambda instance: len(invoices) == (instance.state == "COMPLETED")

    assert "billing.invoice took effect, then its reply was lost" in found(billing(lambda ctx: {}))
    passes(billing(lambda ctx: {"key": ctx.idempotency_key}))
