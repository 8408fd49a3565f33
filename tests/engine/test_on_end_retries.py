import pytest

from sagas import Reject, Saga, Step
from sagas.testing import Harness


@pytest.mark.parametrize("outcome", ["COMPLETED", "COMPENSATED"])
def test_on_end_is_retried_after_a_crash_whichever_way_the_saga_ended(db, outcome):
    def work(ctx):
        if outcome == "COMPENSATED":
            raise Reject("no")

    told = []
    saga = Saga("ends", Step(work), on_end=lambda instance: told.append(instance.state))
    with Harness() as h:
        h.crash("on_end", times=2)
        instance = saga.start()
        h.finish()
    assert (instance.state, told) == (outcome, [outcome])
