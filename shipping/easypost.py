"""EasyPost's shipments, through its SDK."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from decimal import Decimal
from functools import cache
from typing import Any

from django.conf import settings
from django.utils import timezone
from easypost.easypost_client import EasyPostClient
from easypost.errors.general.easypost_error import EasyPostError
from requests.adapters import HTTPAdapter, Retry

from shipping.carrier import Address, CarrierError, Label, Refused, Status

STATUSES = {
    None: Status.BOUGHT,
    "submitted": Status.VOIDING,
    "refunded": Status.VOIDED,
    "not_applicable": Status.VOIDED,  # The carrier bills a label when it is scanned, so nothing has been paid.
    "rejected": Status.VOID_REFUSED,
}
FIELDS = {"line1": "street1", "line2": "street2", "postal_code": "zip"}
PREFIX = "shop-order-"
PAGE_SIZE = 100

# EasyPost also answers 422 when the carrier behind it is slow or down, which decides nothing.
UNDECIDED = re.compile(r"TIMED_OUT|NO_RESPONSE|IN_PROGRESS|(VERIFY|POSTAGE)\.UNAVAILABLE")


class EasyPost:
    def __init__(self) -> None:
        self._api = _shipments(settings.EASYPOST_API_KEY, settings.EASYPOST_API_BASE, settings.SHIPPING_STEP_TIMEOUT, 0)

    def create(self, order_id: str, address: Address) -> Label:
        with _translated(refusable=True):
            shipment = self._api.create(
                reference=PREFIX + order_id,
                to_address={**_address(address), "verify_strict": True},
                from_address=_address(settings.SHIP_FROM),
                parcel=settings.SHIPPING_PARCEL,
            )
        draft = _label(shipment)
        if not draft.rate:
            reasons = "; ".join(str(message.get("message")) for message in shipment.get("messages") or [])
            raise Refused(f"No carrier offers a rate. {reasons}".strip())
        return draft

    def buy(self, draft: Label) -> Label:
        with _translated(refusable=True):
            return _label(self._api.buy(draft.reference, rate={"id": draft.rate}))

    def retrieve(self, reference: str) -> Label:
        with _translated():
            return _label(self._api.retrieve(reference))

    def void(self, reference: str) -> Label:
        with _translated(refusable=True):
            return _label(self._api.refund(reference))

    def records(self) -> Iterator[Label]:
        # No step retries an audit, and one bad page in a thousand must not end it.
        api = _shipments(settings.EASYPOST_API_KEY, settings.EASYPOST_API_BASE, settings.SHIPPING_STEP_TIMEOUT, 8)
        # Without both ends EasyPost lists a single month, and the SDK's `get_next_page` forgets them.
        query = {
            "start_datetime": "2012-01-01T00:00:00Z",
            "end_datetime": f"{timezone.now() + timedelta(days=2):%Y-%m-%d}T00:00:00Z",
            "purchased": "true",
            "page_size": PAGE_SIZE,
        }
        while True:
            with _translated():
                page = api.all(**query)
            yield from (_label(shipment) for shipment in page.shipments if _order_id(shipment))
            if not page.has_more:
                return
            query["before_id"] = page.shipments[-1].id


@cache
def _shipments(key: str, base: str, step_timeout: float, retries: int) -> Any:
    # An attempt makes at most three requests, and each may take 5% of its time to connect and 25% to answer.
    timeout: Any = (step_timeout / 20, step_timeout / 4)  # The SDK hands this to `requests` as it is.
    client = EasyPostClient(key.strip(), api_base=base.rstrip("/"), timeout=timeout)
    # The SDK retries three times, each with the full timeout, and has no setting for that.
    retry = Retry(retries, status_forcelist=(429, 500, 502, 503, 504), backoff_factor=0.1) if retries else 0
    client._requests_session.mount(client.api_base, HTTPAdapter(max_retries=retry))
    return client.shipment


def _address(address: Address) -> dict[str, str]:
    return {FIELDS.get(name, name): value for name, value in address.items() if value}


def _order_id(shipment: Any) -> str:
    reference = shipment.get("reference") or ""
    return reference.removeprefix(PREFIX) if reference.startswith(PREFIX) else ""


def _label(shipment: Any) -> Label:
    if not shipment.get("postage_label"):
        cheapest = min(shipment.get("rates") or [], key=lambda rate: Decimal(rate.rate), default=None)
        return Label(shipment.id, _order_id(shipment), Status.DRAFT, rate=cheapest.id if cheapest else "")
    status = STATUSES[shipment.get("refund_status")]
    url = shipment.postage_label.get("label_url") or ""
    return Label(shipment.id, _order_id(shipment), status, shipment.tracking_code, url=url)


@contextmanager
def _translated(*, refusable: bool = False) -> Iterator[None]:
    """Sort the SDK's errors into refusals and doubts, and keep the key out of them."""
    try:
        yield
    except EasyPostError as error:
        status, code = getattr(error, "http_status", None), str(getattr(error, "code", None) or "")
        kind = Refused if refusable and status in (400, 422) and not UNDECIDED.search(code) else CarrierError
        message = f"EasyPost, {status or 'no answer'}: {code} {error.message}"
        raise kind(" ".join(message.replace(settings.EASYPOST_API_KEY.strip(), "***").split())[:1000]) from None
