"""A carrier that ships nothing. It keeps its own books and commits them before it answers, as a real one would."""

import secrets
from collections.abc import Iterator

from shipping.carrier import Address, Label, Refused, Status
from shipping.models import SandboxLabel

UNDELIVERABLE = "00000"


class Sandbox:
    def create(self, order_id: str, address: Address) -> Label:
        if address["postal_code"].strip() == UNDELIVERABLE:
            raise Refused(f"Nothing is delivered to postal code {UNDELIVERABLE}.")
        return _label(SandboxLabel.objects.create(reference=f"sandbox_{secrets.token_hex(8)}", order_id=order_id))

    def buy(self, draft: Label) -> Label:
        self._move(draft.reference, Status.DRAFT, Status.BOUGHT)
        return _label(SandboxLabel(reference=draft.reference, order_id=draft.order_id, status=Status.BOUGHT))

    def retrieve(self, reference: str) -> Label:
        return _label(SandboxLabel.objects.get(reference=reference))

    def void(self, reference: str) -> Label:
        self._move(reference, Status.BOUGHT, Status.VOIDED)
        return self.retrieve(reference)

    def records(self) -> Iterator[Label]:
        return map(_label, SandboxLabel.objects.exclude(status=Status.DRAFT).iterator())

    def _move(self, reference: str, source: Status, target: Status) -> None:
        if not SandboxLabel.objects.filter(reference=reference, status=source).update(status=target):
            raise Refused(f"Only a {source} label can be {target}.")


def _label(row: SandboxLabel) -> Label:
    tracking_number = "" if row.status == Status.DRAFT else row.reference.replace("sandbox_", "SB").upper()
    return Label(row.reference, row.order_id, Status(row.status), tracking_number)
