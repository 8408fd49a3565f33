import json
import secrets
from datetime import UTC, datetime, timedelta

from tests.shop.providers.standins.server import Answer, StandIn, new_id

MONTH = timedelta(days=30)


class EasyPost(StandIn):
    """Postal code 00000 does not verify, and country AQ has no rates. A void stays `submitted` until `decide`."""

    key = "EZTKstandinkey"
    routes = {
        "POST /v2/shipments": "create",
        "GET /v2/shipments": "list",
        r"GET /v2/shipments/(\w+)": "retrieve",
        r"POST /v2/shipments/(\w+)/buy": "buy",
        r"POST /v2/shipments/(\w+)/refund": "refund",
    }

    def __init__(self, **options):
        super().__init__(**options)
        self.shipments, self.refusals = {}, {}

    def live(self):
        """The order and tracking code of each label that is paid for and not being refunded."""
        with self.lock:
            return sorted(
                (shipment["reference"].removeprefix("shop-order-"), shipment["tracking_code"])
                for shipment in self.shipments.values()
                if shipment["postage_label"] and shipment["refund_status"] in (None, "rejected")
            )

    def decide(self, reference, verdict):
        assert self.shipments[reference]["refund_status"] == "submitted"
        self.shipments[reference]["refund_status"] = verdict

    def server_error(self):
        return Answer(500, code="INTERNAL_SERVER_ERROR", message="We're sorry, something went wrong.", errors=[])

    def create(self, request):
        given = json.loads(request.body)["shipment"]
        to = given["to_address"]
        for address in (to, given["from_address"]):
            if not all(address.get(name) for name in ("street1", "city", "zip", "country")):
                raise Answer(422, code="ADDRESS.PARAMETERS.INVALID", message="The address is incomplete.")
        if not given["parcel"].get("weight"):
            raise Answer(422, code="PARAMETER.REQUIRED", message="The parcel needs a weight.")
        if "verify_strict" in to and to["zip"] == "00000":
            raise Answer(422, code="ADDRESS.VERIFY.FAILURE", message="Unable to verify address.", errors=[])
        prices = [] if to["country"] == "AQ" else ["11.20", "7.33", "9.05"]
        reference = new_id("shp")
        self.shipments[reference] = {
            **given,
            "id": reference,
            "object": "Shipment",
            "created_at": datetime.now(UTC).isoformat(),
            "messages": [] if prices else [{"type": "rate_error", "message": "The destination is not served."}],
            "rates": [{"id": new_id("rate"), "object": "Rate", "rate": price} for price in prices],
            **dict.fromkeys(["selected_rate", "postage_label", "tracking_code", "refund_status"]),
        }
        return self.shipments[reference]

    def retrieve(self, request, reference):
        if reference not in self.shipments:
            raise Answer(404, code="NOT_FOUND", message="The requested resource could not be found.")
        return self.shipments[reference]

    def buy(self, request, reference):
        shipment = self.retrieve(request, reference)
        self.refuse_if_asked("buy")
        if shipment["postage_label"]:
            raise Answer(422, code="SHIPMENT.POSTAGE.EXISTS", message="Postage already exists for this shipment.")
        (rate,) = (rate for rate in shipment["rates"] if rate["id"] == json.loads(request.body)["rate"]["id"])
        label = {"id": new_id("pl"), "object": "PostageLabel", "label_url": f"https://labels.example/{reference}.png"}
        shipment.update(selected_rate=rate, postage_label=label, tracking_code=f"94{secrets.randbelow(10**20):020}")
        return shipment

    def refund(self, request, reference):
        shipment = self.retrieve(request, reference)
        self.refuse_if_asked("refund")
        if not shipment["postage_label"] or shipment["refund_status"] not in (None, "rejected"):
            raise Answer(422, code="SHIPMENT.REFUND.UNAVAILABLE", message="Unable to request refund.")
        shipment["refund_status"] = "submitted"
        return shipment

    def list(self, request):
        query, found = request.query, [*self.shipments.values()]
        start = datetime.fromisoformat(query.get("start_datetime", (datetime.now(UTC) - MONTH).isoformat()))
        end = datetime.fromisoformat(query.get("end_datetime", (start + MONTH).isoformat()))
        if "before_id" in query:
            found = found[: [*self.shipments].index(query["before_id"])]
        found = [
            shipment
            for shipment in reversed(found)
            if start <= datetime.fromisoformat(shipment["created_at"]) <= end
            and (shipment["postage_label"] or query.get("purchased") == "false")
        ]
        size = min(int(query.get("page_size", 20)), 100)
        return {"shipments": found[:size], "has_more": len(found) > size}

    def refuse_if_asked(self, route):
        if code := self.refusals.get(route):
            raise Answer(422, code=code, message="The carrier did not do this.")
