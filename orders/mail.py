"""The customer's mails. As subscribers they follow either style of checkout, and a mail outage holds up no order."""

import logging
from smtplib import SMTPRecipientsRefused

from django.conf import settings
from django.core.mail import EmailMessage
from django.template.loader import render_to_string

from orders import progress
from orders.models import Order
from sagas import Retry
from sagas.events import EventContext, subscribe

logger = logging.getLogger(__name__)


def is_undeliverable(code: int, reply: bytes) -> bool:
    """530 and 5.7.x refuse the shop, as for a missing login. That would lose every mail, so it must reach a person."""
    return code >= 500 and code != 530 and not reply.startswith(b"5.7.")


@subscribe("OrderConfirmed", "OrderCancelled", name="orders.mail_customer", retry=Retry(attempts=15))
def mail_customer(ctx: EventContext) -> None:
    order = Order.objects.get(pk=ctx.event.payload["order"])
    if not order.email:
        return
    story = progress.story(order)
    link = settings.SITE_URL and settings.SITE_URL + order.get_absolute_url()
    message = EmailMessage(
        subject=f"{story.headline} ({order.number})",
        body=render_to_string("orders/mail.txt", {"order": order, "story": story, "link": link}),
        to=[order.email],
        # SMTP has no idempotency key, but mail programs show one copy for each Message-ID.
        headers={"Message-ID": f"<{ctx.event.id}@orders.invalid>"},
    )
    try:
        message.send()
    except SMTPRecipientsRefused as refusal:
        [(code, reply)] = refusal.recipients.values()
        if not is_undeliverable(code, reply):
            raise
        # Not a Reject, which would stop for a person after an earlier attempt's error.
        logger.warning("The mail for order %s is dropped: its address was refused with %s.", order.pk, code)
