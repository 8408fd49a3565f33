import logging

from celery import shared_task

from payments import following
from payments.models import Payment
from payments.provider import ProviderError

logger = logging.getLogger(__name__)


@shared_task(name="payments.follow_up", ignore_result=True)
def follow_up() -> None:
    """Run by beat. Each payment gets a task of its own, so that a slow answer holds up no other."""
    for pk in following.claim_due():
        look.delay(pk)


@shared_task(name="payments.look", ignore_result=True)
def look(pk: int) -> None:
    payment = Payment.objects.get(pk=pk)
    try:
        following.look(payment)
    except ProviderError as error:
        logger.warning("Could not ask about order %s, and will ask again: %s", payment.order_id, error)
