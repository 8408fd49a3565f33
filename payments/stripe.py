"""Stripe's PaymentIntents, through its SDK."""

import logging
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from functools import cache

import requests
import stripe
from django.conf import settings
from requests.adapters import HTTPAdapter, Retry

from payments.currencies import from_units, to_units
from payments.provider import AmountRefused, Intent, KeySpent, ProviderError, Record, Refunds, Status

STATUSES = {
    "requires_payment_method": Status.UNCONFIRMED,
    "requires_confirmation": Status.UNCONFIRMED,
    "requires_action": Status.NEEDS_CUSTOMER,
    "processing": Status.PROCESSING,
    "succeeded": Status.PAID,
    "canceled": Status.CANCELLED,
}
FAILED_REFUND = ("failed", "canceled")
PAGE_SIZE = 100
SECRET = re.compile(r"((?:[sr]k_(?:live|test)|whsec|_secret)_)[\w*]+")


class Stripe:
    def __init__(self) -> None:
        self._api = _client(settings.STRIPE_API_KEY, settings.STRIPE_API_BASE, settings.PAYMENT_STEP_TIMEOUT, 0).v1

    def check_amount(self, amount: Decimal, currency: str) -> None:
        to_units(amount, currency)

    def create(self, order_id: str, amount: Decimal, currency: str, key: str) -> Intent:
        params: stripe.params.PaymentIntentCreateParams = {
            "amount": to_units(amount, currency),
            "currency": currency.lower(),
            "metadata": {"shop_order": order_id},
            # A method that redirects would need a page of ours to come back to.
            "automatic_payment_methods": {"enabled": True, "allow_redirects": "never"},
        }
        with _translated():
            try:
                return _intent(self._api.payment_intents.create(params, {"idempotency_key": key}))
            except stripe.InvalidRequestError as error:
                if error.code in ("amount_too_small", "amount_too_large"):
                    raise AmountRefused(error.user_message) from None
                raise

    def confirm(self, reference: str, payment_method: str, key: str) -> Intent:
        params: stripe.params.PaymentIntentConfirmParams = {"payment_method": payment_method}
        with _translated():
            try:
                return _intent(self._api.payment_intents.confirm(reference, params, {"idempotency_key": key}))
            except (stripe.CardError, stripe.InvalidRequestError) as error:
                if error.http_status == 404 or error.code == "payment_intent_unexpected_state":
                    raise
                return Intent(reference, Status.DECLINED, error.code or "invalid_payment_method")

    def retrieve(self, reference: str) -> Intent:
        with _translated():
            return _intent(self._api.payment_intents.retrieve(reference))

    def cancel(self, reference: str) -> Intent:
        with _translated():
            return _intent(self._api.payment_intents.cancel(reference))

    def refund(self, reference: str, key: str) -> None:
        with _translated():
            self._api.refunds.create({"payment_intent": reference}, {"idempotency_key": key})

    def refunds(self, reference: str) -> Refunds:
        with _translated():
            refunds = list(self._api.refunds.list({"payment_intent": reference, "limit": PAGE_SIZE}).auto_paging_iter())
        return Refunds(
            sum((from_units(r.amount, r.currency) for r in refunds if r.status not in FAILED_REFUND), Decimal(0)),
            tuple(getattr(r, "failure_reason", None) or str(r.status) for r in refunds if r.status in FAILED_REFUND),
        )

    def records(self) -> Iterator[Record]:
        # No step retries an audit, and one bad page in a thousand must not end it.
        api = _client(settings.STRIPE_API_KEY, settings.STRIPE_API_BASE, settings.PAYMENT_STEP_TIMEOUT, 8).v1
        returned: Counter[str] = Counter()
        with _translated():
            for refund in api.refunds.list({"limit": PAGE_SIZE}).auto_paging_iter():
                if refund.status not in FAILED_REFUND:
                    returned[str(refund.payment_intent)] += refund.amount
            for intent in api.payment_intents.list({"limit": PAGE_SIZE}).auto_paging_iter():
                if "shop_order" in intent.metadata:
                    kept = from_units(intent.amount_received - returned[intent.id], intent.currency)
                    yield Record(intent.id, intent.metadata["shop_order"], kept, intent.currency.upper())


def intent_in_event(body: bytes, signature: str) -> str | None:
    """Return the id of the intent that a webhook is about, if any. Raises `ValueError` unless Stripe just sent it."""
    try:
        event = stripe.Webhook.construct_event(body, signature, settings.STRIPE_WEBHOOK_SECRET.strip())
        subject = event.to_dict()["data"]["object"]
        reference = subject.get("id" if subject.get("object") == "payment_intent" else "payment_intent")
    except stripe.SignatureVerificationError:
        # The SDK's own message can quote part of the secret.
        raise ValueError("The signature is wrong, or more than five minutes old.") from None
    except (ValueError, LookupError, AttributeError, TypeError):
        raise ValueError("The body is not a Stripe event.") from None
    return reference if isinstance(reference, str) else None


@cache
def _client(key: str, base: str, step_timeout: float, retries: int) -> stripe.StripeClient:
    session = requests.Session()
    if retries:
        retry = Retry(retries, status_forcelist=(429, 500, 502, 503, 504), backoff_factor=0.1)
        session.mount(base.rstrip("/"), HTTPAdapter(max_retries=retry))
    # An attempt makes at most three requests, and each may take 5% of its time to connect and 25% to answer.
    http = stripe.RequestsClient(timeout=(step_timeout / 20, step_timeout / 4), session=session)
    return stripe.StripeClient(
        key.strip(), base_addresses={"api": base.rstrip("/")}, max_network_retries=0, http_client=http
    )


def _intent(intent: stripe.PaymentIntent) -> Intent:
    if intent.status not in STATUSES:
        raise ProviderError(f"{intent.id} has the unexpected status {intent.status}.")
    status, error = STATUSES[intent.status], getattr(intent, "last_payment_error", None)
    if status == Status.UNCONFIRMED and error:
        status = Status.DECLINED
    return Intent(intent.id, status, getattr(error, "code", None) or "", intent.client_secret or "")


@contextmanager
def _translated() -> Iterator[None]:
    """Replace the SDK's errors, which carry whole responses and so client secrets, with ones that are safe to keep."""
    try:
        yield
    except stripe.StripeError as error:
        status = error.http_status or 0
        kind = KeySpent if status in (400, 402) or status >= 500 else ProviderError
        raise kind(_masked(f"Stripe, {status or 'no answer'}: {' '.join(str(error).split())}")[:1000]) from None


def _masked(text: str) -> str:
    return SECRET.sub(r"\1***", text)


def _mask_log(record: logging.LogRecord) -> bool:
    record.msg, record.args = _masked(record.getMessage()), None
    return True


logging.getLogger("stripe").addFilter(_mask_log)  # At DEBUG the SDK logs every response in full.
stripe.enable_telemetry = False
