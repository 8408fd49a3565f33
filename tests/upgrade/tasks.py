from celery import shared_task

from tests.upgrade.models import Call


@shared_task(name="billing.invoice", ignore_result=True)
def invoice(case, saga, key, broken):
    """Stands in for another service's task."""
    if broken:
        raise ConnectionError("The ledger is down.")
    Call.objects.create(case=case, saga=saga, name="invoice", key=key)
    return f"invoice of {case}"
