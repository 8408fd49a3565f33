"""The engine's links as Celery carries them."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from sagas.execution.links import Chain, Link
from sagas.transport import celery_internals
from sagas.transport.connections import current_app

STEP, COMPENSATE = "sagas.step", "sagas.compensate"


def signature(task: str, args: Sequence[object] = (), immutable: bool = False, **options: object) -> dict[str, Any]:
    """A plain dict, as in a message: a `Signature` takes several times as long to make."""
    return {"task": task, "args": args, "kwargs": {}, "options": options, "immutable": immutable, "subtask_type": None}


ERRBACKS = [signature("sagas.failed")]


def task_name(link: Link) -> str:
    return COMPENSATE if link.undo else STEP


def shadow_name(link: Link) -> str:
    """The name under which Celery's logs and monitors show it."""
    return f"{link.saga_type}.{link.step}"


def of_link(link: Link) -> dict[str, Any]:
    options = {"queue": queue_name(link.queue), "shadow": shadow_name(link), "link_error": ERRBACKS}
    return signature(task_name(link), [link.saga_id, link.step], immutable=True, **options)


def later_links(chain: Chain) -> list[dict[str, Any]]:
    """All but the first, and last first, as a message has them."""
    return [of_link(link) for link in reversed(chain[1:])]


def route(queue: str) -> dict[str, Any]:
    """For the empty name, that is wherever the host routes `sagas.step`."""
    return _route(current_app(), queue)


def queue_name(queue: str) -> str:
    return str(route(queue)["queue"].name)


@cache
def _route(app: Any, queue: str) -> dict[str, Any]:
    return celery_internals.route(app, STEP, queue, {})
