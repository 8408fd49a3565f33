import contextlib
import hmac
import json
import time
import urllib.request
from collections import Counter
from urllib.parse import parse_qsl

from tests.shop.providers.standins.server import Answer, StandIn, new_id

OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))
MINIMUMS = {"gbp": 30, "usd": 50, "jpy": 50, "krw": 100}
CARDS = {
    "pm_card_visa": "succeeded",
    "pm_card_lostReply": "succeeded",
    "pm_card_refundFail": "succeeded",
    "pm_card_processing": "processing",
    "pm_card_threeDSecure2Required": "requires_action",
    "pm_card_chargeDeclined": "requires_payment_method",
}


def invalid(code, message, status=400):
    return Answer(status, type="invalid_request_error", code=code, message=message)


class Stripe(StandIn):
    """Every `processing_every`th good card stays `processing` for a second. Events go to `webhook_url`, if set."""

    key = "sk_test_51StandInKey"
    webhook_secret = "whsec_StandInSecret"
    routes = {
        "POST /v1/payment_intents": "create",
        "GET /v1/payment_intents": "list_intents",
        r"GET /v1/payment_intents/(\w+)": "retrieve",
        r"POST /v1/payment_intents/(\w+)/confirm": "confirm",
        r"POST /v1/payment_intents/(\w+)/cancel": "cancel",
        "POST /v1/refunds": "refund",
        "GET /v1/refunds": "list_refunds",
    }

    def __init__(self, processing_every=0, webhook_url=None, **options):
        super().__init__(**options)
        self.processing_every, self.webhook_url = processing_every, webhook_url
        self.intents, self.refunds, self.keys, self.events = {}, {}, {}, []
        self.counts = Counter()

    def kept(self):
        """The money that is neither refunded nor on its way back, in the smallest unit, by order."""
        kept = Counter()
        with self.lock:
            for intent in self.intents.values():
                kept[intent["metadata"].get("shop_order")] += intent["amount_received"] - self.returned(intent)
        return {order: units for order, units in kept.items() if units}

    def finish(self, reference, paid=True):
        """Act as the customer or the bank on a pending intent. One that was cancelled meanwhile stays so."""
        with self.lock:
            intent = self.intents[reference]
            if intent["status"] in ("processing", "requires_action"):
                self.become(intent, "succeeded" if paid else "requires_payment_method")

    def fail_refunds(self, reference):
        with self.lock:
            for refund in self.refunds.values():
                if refund["payment_intent"] == reference:
                    refund.update(status="failed", failure_reason="expired_or_canceled_card")
                    self.emit("refund.failed", refund)

    def signature(self, body, age=0, secret=None):
        moment = int(time.time() - age)
        digest = hmac.new((secret or self.webhook_secret).encode(), f"{moment}.{body}".encode(), "sha256")
        return f"t={moment},v1={digest.hexdigest()}"

    def server_error(self):
        return Answer(500, type="api_error", message="An unknown error occurred.")

    def perform(self, request, fault):
        """Replay the first reply under a key, whatever it was."""
        key, asked = request.headers.get("Idempotency-Key"), (request.route, request.ids, request.body)
        with self.lock:
            if key is None:
                return super().perform(request, fault)
            if key not in self.keys:
                self.keys[key] = asked, super().perform(request, fault)
            first, reply = self.keys[key]
            if first != asked:
                error = {"type": "idempotency_error", "message": "This key was used with other parameters."}
                return 400, json.dumps({"error": error})
            return reply

    def create(self, request):
        form = dict(parse_qsl(request.body))
        if any(name.startswith("payment_method_types") for name in form):
            raise invalid("parameter_unknown", "Received unknown parameter: payment_method_types")
        amount = int(form["amount"])
        if amount < MINIMUMS.get(form["currency"], 1):
            raise invalid("amount_too_small", "Amount must convert to at least 30 pence.")
        if amount > 99_999_999:
            raise invalid("amount_too_large", "Amount must be no more than 999,999.99.")
        reference = new_id("pi")
        self.intents[reference] = intent = {
            "id": reference,
            "object": "payment_intent",
            "amount": amount,
            "amount_received": 0,
            "currency": form["currency"],
            "client_secret": new_id(f"{reference}_secret"),
            "last_payment_error": None,
            "metadata": {name[9:-1]: value for name, value in form.items() if name.startswith("metadata[")},
            "payment_method": None,
            "status": "requires_payment_method",
        }
        self.emit("payment_intent.created", intent)
        return intent

    def retrieve(self, request, reference):
        if reference not in self.intents:
            raise invalid("resource_missing", f"No such payment_intent: '{reference}'", 404)
        return self.intents[reference]

    def confirm(self, request, reference):
        intent = self.expect(reference, "requires_payment_method", "requires_action")
        method = dict(parse_qsl(request.body)).get("payment_method")
        if method not in CARDS:
            raise invalid("resource_missing", f"No such PaymentMethod: '{method}'")
        intent["payment_method"], status = method, CARDS[method]
        self.counts[status] += 1
        if status == "succeeded" and self.processing_every and self.counts[status] % self.processing_every == 0:
            status = "processing"
            self.counts[status] += 1
            self.later(1, self.finish, reference)
        self.become(intent, status)
        if error := intent["last_payment_error"]:
            raise Answer(402, **error, payment_intent=intent)
        if method == "pm_card_lostReply":
            raise self.server_error()
        return intent

    def cancel(self, request, reference):
        intent = self.expect(reference, "requires_payment_method", "requires_action")
        self.become(intent, "canceled")
        return intent

    def refund(self, request):
        form = dict(parse_qsl(request.body))
        intent = self.expect(form["payment_intent"], "succeeded")
        left = intent["amount"] - self.returned(intent)
        if not 0 < int(form.get("amount", left)) <= left:
            raise invalid("charge_already_refunded", "The charge has already been refunded.")
        refund = {
            "id": new_id("re"),
            "object": "refund",
            "amount": int(form.get("amount", left)),
            "currency": intent["currency"],
            "payment_intent": intent["id"],
            "status": "succeeded",
        }
        self.refunds[refund["id"]], reply = refund, dict(refund)
        self.emit("refund.created", refund)
        if intent["payment_method"] == "pm_card_refundFail":
            self.fail_refunds(intent["id"])
        return reply

    def list_intents(self, request):
        return self.page(request, "/v1/payment_intents", list(self.intents.values()))

    def list_refunds(self, request):
        wanted = request.query.get("payment_intent")
        return self.page(
            request, "/v1/refunds", [r for r in self.refunds.values() if wanted in (None, r["payment_intent"])]
        )

    def page(self, request, url, items):
        if after := request.query.get("starting_after"):
            items = items[: [item["id"] for item in items].index(after)]
        limit = int(request.query.get("limit", 10))
        if not 1 <= limit <= 100:
            raise invalid("parameter_invalid_integer", "The limit must be between 1 and 100.")
        return {"object": "list", "url": url, "data": items[::-1][:limit], "has_more": len(items) > limit}

    def expect(self, reference, *statuses):
        intent = self.retrieve(None, reference)
        if intent["status"] not in statuses:
            message = f"This PaymentIntent has a status of {intent['status']}."
            code = "payment_intent_unexpected_state"
            raise Answer(400, type="invalid_request_error", code=code, message=message, payment_intent=intent)
        return intent

    def become(self, intent, status):
        declined = status == "requires_payment_method"
        error = {"type": "card_error", "code": "card_declined", "message": "Your card was declined."}
        intent.update(
            status=status,
            amount_received=intent["amount"] if status == "succeeded" else 0,
            last_payment_error=error if declined else None,
        )
        self.emit(f"payment_intent.{'payment_failed' if declined else status}", intent)

    def returned(self, intent):
        refunds = (refund for refund in self.refunds.values() if refund["payment_intent"] == intent["id"])
        return sum(refund["amount"] for refund in refunds if refund["status"] != "failed")

    def emit(self, kind, subject):
        body = json.dumps({"id": new_id("evt"), "object": "event", "type": kind, "data": {"object": subject}})
        self.events.append(body)
        if self.webhook_url:  # Unordered, and one in three repeated.
            for _ in range(self.random.choice([1, 1, 2])):
                self.later(self.random.random() / 2, self.deliver, body)

    def deliver(self, body):
        headers = {"Content-Type": "application/json", "Stripe-Signature": self.signature(body)}
        request = urllib.request.Request(self.webhook_url, body.encode(), headers)
        with contextlib.suppress(OSError), OPENER.open(request, timeout=30), self.lock:
            self.counts["webhooks accepted"] += 1
