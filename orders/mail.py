"""The customer's mails. As subscribers they follow either style of checkout, and a mail outage holds up no order."""

from django.conf import settings
from django.core.mail import EmailMessage
from django.template.loader import render_to_string

from orders import progress
from orders.models import Order
from sagas import Retry
from sagas.events import EventContext, subscribe


@subscribe("OrderConfirmed", "OrderCancelled", name="orders.mail_customer", retry=Retry(attempts=15))
def mail_customer(ctx: EventContext) -> None:
    order = Order.objects.get(pk=ctx.event.payload["order"])
    if not order.email:
        return
    story = progress.story(order)
    link = settings.SITE_URL and settings.SITE_URL + order.get_absolute_url()
    EmailMessage(
        subject=f"{story.headline} ({order.number})",
        body=render_to_string("orders/mail.txt", {"order": order, "story": story, "link": link}),
        to=[order.email],
        # SMTP has no idempotency key, but mail programs show one copy for each Message-ID.
        headers={"Message-ID": f"<{ctx.event.id}@orders.invalid>"},
    ).send()
