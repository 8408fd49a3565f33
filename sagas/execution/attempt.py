"""An attempt: one claimed run of one call, and what its `ctx` can ask for."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connections, transaction

from sagas.core import keys
from sagas.core.calls import Call
from sagas.core.triggers import Heartbeat
from sagas.definition import functions
from sagas.definition.context import Context
from sagas.definition.registry import definition_of, input_type_of
from sagas.definition.steps import Remote
from sagas.errors import Abandoned, DefinitionError
from sagas.execution import links, outbox, runtime
from sagas.execution.apply import apply
from sagas.execution.failures import PastTimeout
from sagas.execution.links import Link
from sagas.execution.results import Results
from sagas.models import OutboxEvent
from sagas.serialization import values
from sagas.storage import store
from sagas.storage.backends import backend_for
from sagas.storage.connections import leaving_no_transaction_open, retry_through_outage
from sagas.storage.rows import SagaRow


class Attempt:
    def __init__(self, row: SagaRow, call: Call) -> None:
        self.row, self.call, self.node = row, call, row.plan.nodes[call.id.node]
        self.function = row.plan.functions[call.id.node, call.undo]  # or the `Remote` or `Child` that stands for one
        self.token, self.database = call.claim.token, call.claim.database
        self.is_atomic = bool(self.database)
        self.saga_id = row.acts_for  # a late effect is undone in the name of the saga that made it
        self.step, self.number = self.node.name, call.attempt

        self.events: list[OutboxEvent] = []  # a plain step's, which commit with its checkpoint
        self.function_began = self.function_returned = False
        self._began_in_a_transaction = False  # true only inside a test's transaction

    @classmethod
    def claimed_with(cls, token: str, row: SagaRow) -> "Attempt | None":
        call = row.progress.claimed_with(token)
        return cls(row, call) if call else None

    @property
    def link(self) -> Link:
        return links.link(self.row, self.call.id.node, self.call.undo)

    @property
    def barrier_key(self) -> str:
        return keys.barrier_key(self.row.id, self.step, self.call.id.turn, self.call.undo)

    def context(self) -> Context[Any]:
        definition = definition_of(self.row.type)
        return (definition.context_class if definition else Context)(self)

    def call_function(self, argument: object, *, is_action: bool = False) -> Any:
        """Run the user's function, and return what it did."""
        self.events, self.function_began, self.function_returned = [], True, False
        self._began_in_a_transaction = not self.is_atomic and backend_for().in_atomic_block()
        with leaving_no_transaction_open():
            result = runtime.current.call(self.function, argument)
            check_result = functions.finished_action_result if is_action else functions.refuse_deferred_work
            result = check_result(result, self.function)
        self.function_returned = True
        return result

    def check_timeout(self) -> None:
        if runtime.current.now() >= (self.call.due or 0):
            raise PastTimeout

    # For `ctx`.

    def load_input(self) -> Any:
        self.row.input = self.row.input or store.read(self.row.id, with_input=True).input
        assert self.row.input
        return input_type_of(self.row.type).load(self.row.input.text, exact=self.row.input.is_exact)

    def results(self) -> Results:
        return Results(self.row)

    def result_to_undo(self) -> Any:
        return self.results().to_undo(self.step, self.call.id.turn)

    def idempotency_key(self) -> str:
        call = self.call
        return keys.idempotency_key(self.row.id, self.step, call.id.turn, call.undo, call.key_version)

    def action_key(self) -> str:
        return keys.action_key(self.row.acts_for, self.step, self.call.id, self.row.progress)

    def publish(self, name: str, payload: object, correlation: object, path: Sequence[str] = ()) -> None:
        if isinstance(self.function, Remote):
            raise DefinitionError("A Remote's kwargs= cannot publish. Publish from the step after it.")
        if correlation is None:
            origin = store.read(self.row.acts_for) if self.row.progress.late_effect_of else self.row
            correlation = origin.key or origin.id
        event = outbox.new_event(name, values.dump(payload, "payload"), correlation, self.row.id, path)
        # Either way, if the step's own `atomic()` rolls back, so does the event.
        if self.is_atomic:
            outbox.write(self.database, [event])
        else:
            transaction.on_commit(lambda: self.events.append(event), DEFAULT_DB_ALIAS)

    def heartbeat(self) -> None:
        backend = backend_for()
        in_own_transaction = backend.in_atomic_block() and not self._began_in_a_transaction
        if self.is_atomic:  # it only reads: no saga's row is locked while users' code runs
            self.check_timeout()
            is_alive = bool(store.read(self.row.id).progress.claimed_with(self.token))
        elif in_own_transaction and backend.has_concurrent_writers:
            is_alive = self._restart_timeout_on_another_connection()
        else:
            is_alive = self._restart_timeout()
        if not is_alive:
            raise Abandoned(f'Attempt {self.number} of "{self.step}" was given up.')

    def _restart_timeout(self) -> bool:
        change = retry_through_outage(lambda: apply(self.row, Heartbeat(self.token)))
        if not backend_for().in_atomic_block():  # or the step may yet roll that write back
            self.row = change.row
        return not change.decision.refusal

    def _restart_timeout_on_another_connection(self) -> bool:
        """In the step's own transaction the write would lock the row, and be unseen until that commits."""
        with ThreadPoolExecutor(1) as thread:
            try:
                return thread.submit(self._restart_timeout).result()
            finally:
                thread.submit(connections.close_all)
