import logging

from celery import shared_task

from shipping import following
from shipping.carrier import CarrierError
from shipping.models import Shipment

logger = logging.getLogger(__name__)


@shared_task(name="shipping.follow_up", ignore_result=True)
def follow_up() -> None:
    """Run by beat. Each shipment gets a task of its own, so that a slow answer holds up no other."""
    for pk in following.claim_due():
        look.delay(pk)


@shared_task(name="shipping.look", ignore_result=True)
def look(pk: int) -> None:
    shipment = Shipment.objects.get(pk=pk)
    try:
        following.look(shipment)
    except CarrierError as error:
        logger.warning("Could not ask about order %s, and will ask again: %s", shipment.order_id, error)
