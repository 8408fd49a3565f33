"""`task_always_eager` proves nothing about failures, but a host that sets it must still see its sagas end."""

import pytest
from celery import current_app

from sagas import Reject, Saga
from tests.engine.behaviour.helpers import ending, raising, step
from tests.engine.lab.models import Effect


@pytest.fixture(autouse=True)
def eager(transactional_db, settings):
    settings.CELERY_TASK_ALWAYS_EAGER = True
    assert current_app.conf.task_always_eager


def test_a_long_saga_completes_inside_start():
    names = [f"step{number}" for number in range(200)]
    instance = Saga("eager", *(step(name, atomic=True) for name in names)).start()
    assert (ending(instance), Effect.of(instance)) == (("COMPLETED", ""), names)


def test_a_refused_saga_is_undone_inside_start():
    instance = Saga("eager", step("reserve"), step("charge"), step("ship", raising(Reject("no")))).start()
    assert ending(instance) == ("COMPENSATED", "no")
    assert Effect.of(instance) == ["reserve", "charge", "ship", "undo_charge", "undo_reserve"]
