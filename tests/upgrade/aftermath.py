"""What happens after the upgrade. The recorder does the same on the release, to learn what it would have done."""

from payments.following import look
from payments.models import Payment, SandboxCharge
from sagas.models import SagaInstance
from tests.upgrade.models import Call
from tests.upgrade.sagas import OTHER, approval, bill, booking, group


def end_everything(harness):
    """Do what the operators and the customers owe, and let time pass until nothing is left."""
    harness.run()
    for case in ("stuck action", "stuck undo", "stuck on_end"):
        booking.get(case).resume()
    booking.get("stuck pivot that happened").resolve("ship", happened=True, result="found at the depot")
    booking.get("stuck pivot that did not happen").resolve("ship", happened=False)
    group.get("blocked by a child").resume()
    bill.get("abandoned in an open saga").resume()
    SagaInstance.objects.get(type="welcome", state="FAILED").resume()
    for case in ("waiting", "holding a lock"):
        approval.get(case).signal("answer", "now")
    SandboxCharge.objects.filter(status="needs_customer").update(status="paid")
    for payment in Payment.objects.filter(state="needs_customer"):
        look(payment)
    harness.finish()


def calls_made():
    """Every call that has been noted in either database, oldest first."""
    calls = [call for alias in ("default", OTHER) for call in Call.objects.using(alias).all()]
    fields = ("case", "name", "saga", "key", "action_key", "saw")
    return [{field: getattr(call, field) for field in fields} for call in sorted(calls, key=lambda call: call.at)]
