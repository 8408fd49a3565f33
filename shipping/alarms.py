"""A void that is refused after its checkout has ended becomes a FAILED saga, where operators already look."""

from dataclasses import dataclass

from sagas import Context, Reject, Retry, Saga, Step
from shipping.labels import void
from shipping.models import Shipment, State


@dataclass(frozen=True)
class Unvoided:
    order: str


def note_label(ctx: Context[Unvoided]) -> dict[str, str]:
    """Show the operator which label it is. As the pivot, it makes the next step's refusal wait for a person."""
    shipment = Shipment.objects.get(order_id=ctx.input.order)
    return {"shipment": shipment.reference, "tracking_number": shipment.tracking_number, "why": shipment.problem}


def recover_postage(ctx: Context[Unvoided]) -> None:
    shipment = Shipment.objects.get(order_id=ctx.input.order)
    void(shipment)
    if shipment.state != State.VOIDED:
        raise Reject(
            "The carrier has not voided the label. Check that the parcel has not left. Resume to ask again, "
            "or resolve this step as happened to write the postage off."
        )


def close_label(ctx: Context[Unvoided]) -> None:
    Shipment.objects.get(order_id=ctx.input.order).move(State.WRITTEN_OFF)


void_refused = Saga(
    "shipping.void_refused",
    Step(note_label, pivot=True, retry=Retry(attempts=5)),  # plain, so that its own failure waits for a person too
    Step(recover_postage, retry=Retry(attempts=5)),
    Step(close_label, retry=Retry(attempts=5)),
    input=Unvoided,
    cancellable=False,
)
