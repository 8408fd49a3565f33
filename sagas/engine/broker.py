"""Publishes the engine's messages as Celery tasks and chains."""

import os
from collections import deque
from collections.abc import Sequence
from contextvars import ContextVar
from functools import cache
from typing import Any

from sagas.engine import lines
from sagas.engine.lines import Line
from sagas.engine.messages import STEP, Chain, Link

_eagerly_due: ContextVar[deque[Link] | None] = ContextVar("sagas.eagerly_due", default=None)


def task_id() -> str:
    """A random UUID, in a quarter of the time that `str(uuid4())` takes."""
    digits = os.urandom(16).hex()
    return f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-8{digits[17:20]}-{digits[20:]}"


def signature(task: str, args: Sequence[object] = (), immutable: bool = False, **options: object) -> dict[str, Any]:
    return {"task": task, "args": args, "kwargs": {}, "options": options, "immutable": immutable, "subtask_type": None}


ERRBACKS = [signature("sagas.failed")]


def link_signature(link: Link) -> dict[str, Any]:
    options = {"queue": queue_name(link.queue), "shadow": link.shadow, "link_error": ERRBACKS}
    return signature(link.task, [link.saga, link.step], immutable=True, **options)


def remaining(chain: Chain) -> list[dict[str, Any]]:
    """A chain's later links as Celery carries them: last first."""
    return [link_signature(link) for link in reversed(chain[1:])]


def queue_name(queue: str) -> str:
    return str(_route(lines.app(), queue)["queue"].name)


def send(chains: Sequence[Chain]) -> None:
    def publish(line: Line) -> None:
        for chain in chains:
            link = chain[0]
            options = {"chain": remaining(chain), "errbacks": ERRBACKS, "shadow": link.shadow, "ignore_result": True}
            _publish(line, link.task, (link.saga, link.step), {}, _route(line.app, link.queue), **options)

    if not chains:
        return
    if lines.app().conf.task_always_eager:
        _run_eagerly([chain[0] for chain in chains])
    else:
        lines.quietly("publish", publish)


def _run_eagerly(links: list[Link]) -> None:
    """The outermost call runs them all, so that a long saga does not overflow the stack."""
    if (due := _eagerly_due.get()) is not None:
        due.extend(links)
        return
    before = _eagerly_due.set(due := deque(links))
    try:
        while due:
            link = due.popleft()
            lines.app().tasks[link.task].apply((link.saga, link.step), throw=False)
    finally:
        _eagerly_due.reset(before)


def send_task(task: str, *args: object, queue: str = "") -> None:
    """Send one of the engine's own tasks the way that steps go, or fail quietly."""
    lines.quietly("publish", lambda line: _publish(line, task, args, {}, _route(line.app, queue), ignore_result=True))


def send_remote(task: str, kwargs: dict[str, Any], queue: str, link: Link, token: str) -> None:
    """Send another service's task. Raises if it may not have gone."""
    about, ours = [link.saga, link.step, link.undo, token], queue_name(link.queue)
    replies = {
        "callbacks": [signature("sagas.reply", about, queue=ours, ignore_result=True)],
        "errbacks": [signature("sagas.reply_error", about, queue=ours, ignore_result=True)],
    }
    route = lines.app().amqp.router.route({"queue": queue} if queue else {}, task, (), kwargs)
    lines.use(lambda line: _publish(line, task, (), kwargs, route, ignore_result=None, kwargsrepr="{...}", **replies))


def send_event(hostname: str, type: str, **fields: object) -> None:
    """Send a task event for monitors, or fail quietly."""

    def publish(line: Line) -> None:
        events = line.app.events.Dispatcher(line.connection, hostname, False, buffer_while_offline=False)
        events.publish(type, fields, line.producer)

    lines.quietly("publish", publish)


def length(queue: str) -> int | None:
    """How many messages wait in the queue, or None if the broker does not say."""
    try:
        declared = lines.use(lambda line: _route(line.app, queue)["queue"].bind(line.channel).queue_declare())
    except Exception:
        return None
    return int(declared.message_count)


def answers() -> bool:
    return length("") is not None


@cache
def _route(app: Any, queue: str) -> dict[str, Any]:
    route: dict[str, Any] = app.amqp.router.route({"queue": queue} if queue else {}, STEP)
    return route


def _publish(
    line: Line, task: str, args: Sequence[object], kwargs: dict[str, Any], route: dict[str, Any], **options: Any
) -> None:
    if parent := line.app.current_worker_task:
        options.update(parent_id=parent.request.id, root_id=parent.request.root_id)
    options = {"argsrepr": repr(args), "kwargsrepr": "{}", "create_sent_event": line.sends_events, **options}
    message = line.app.amqp.create_task_message(task_id(), task, args, kwargs, **options)
    queue = route.get("queue")
    declare = () if queue in line.declared else None
    line.app.amqp.send_task_message(line.producer, task, message, **{**route, "retry": False, "declare": declare})
    line.declared.add(queue)
