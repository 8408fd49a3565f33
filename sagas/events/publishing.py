"""Publishing from outside a step."""

from uuid import UUID, uuid5

from django.db import DEFAULT_DB_ALIAS, IntegrityError

from sagas.errors import KeyConflict
from sagas.events.subscribers import running_subscriber
from sagas.execution import outbox
from sagas.models import OutboxEvent
from sagas.serialization import values
from sagas.serialization.fingerprint import fingerprint
from sagas.serialization.text import identifier
from sagas.storage.backends import backend_for

KEYED_EVENTS = UUID("6f1d3c0e-54a7-4b0b-9d53-0c2a8e7b41f9")  # the namespace of their ids


def publish(
    name: str, payload: object, *, correlation: object, using: str = DEFAULT_DB_ALIAS, key: object = None
) -> UUID:
    """Write an event to the outbox of database `using`, in the caller's transaction, and return its id.

    The same name and `key` publish once; with another payload or correlation they raise `KeyConflict`.
    """
    event = outbox.new_event(name, values.dump(payload, "payload"), correlation)
    if ctx := running_subscriber.get():
        event.cause, event.path = ctx.saga_id, ctx.path
    if key is not None:
        event.id = uuid5(KEYED_EVENTS, values.dump([event.type, identifier(key, "An event's key")], "key"))
    try:
        backend_for(using).atomically(lambda: outbox.write(using, [event]))
    except IntegrityError:
        first = OutboxEvent.objects.using(using).get(id=event.id)
        if first.aggregateid != event.aggregateid or fingerprint(first.exact_payload) != fingerprint(event.payload):
            raise KeyConflict(f'Event "{name}" was published under the key "{key}" with other content.') from None
    return event.id
