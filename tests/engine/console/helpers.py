import html
import re

from django.utils.html import strip_tags

OVERVIEW, LIST, EVENTS = (f"/admin/sagas/{name}/" for name in ("overview", "sagainstance", "outboxevent"))
BULK = f"{LIST}bulk/"


def page_of(instance):
    return f"{LIST}{instance.id}/change/"


def form_of(instance, action):
    return f"{LIST}{instance.id}/do/{action}/"


def text(response):
    """What a person reads on the page."""
    assert response.status_code == 200
    return " ".join(html.unescape(strip_tags(response.text.replace("<", " <"))).split())


def offered(client, instance):
    return set(re.findall(r"/do/(\w+)/", client.get(page_of(instance)).text))


def act(client, instance, action, **fields):
    """Open the action's page, fill it in and send it."""
    stamp = client.get(form_of(instance, action)).context["stamp"]
    return client.post(form_of(instance, action), {"stamp": stamp, "reason": "checked", **fields}, follow=True)


def listed(client, **query):
    return [saga.key for saga in client.get(LIST, query).context["page"].sagas]


def nothing(ctx):
    pass


def spend(h, seconds):
    """Run what is due now, and only then let the time pass."""
    h.run()
    h.advance(seconds)
