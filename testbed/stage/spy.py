"""Notes what Celery's own signals say about each saga's tasks, as any monitoring tool would see it."""

import os
import traceback

from celery import current_task, shared_task, signals
from celery.worker.request import Request
from django.conf import settings

from testbed import world
from testbed.stage import internals

LINKS = ("sagas.step", "sagas.compensate")

if seconds := getattr(settings, "HAND_OFF_SECONDS", None):
    internals.hand_off_for(seconds)


@shared_task(name="stage.errand")
def errand(name, load=""):
    """A task of the host's own."""
    world.note(name, "ran", under_a_link=bool(internals.message_in_hand()))


def label(task, args):
    return args[1] if task == "sagas.step" else f"undo_{args[1]}"


@signals.before_task_publish.connect
def publishing(sender, headers, body, **kwargs):
    if sender == "sagas.crashed":
        world.note("crashes", "noted")
    elif sender in LINKS:
        args, _, canvas = body
        chain = [label(link["task"], link["args"]) for link in reversed(canvas["chain"] or ())]
        errbacks = [errback["task"] for errback in canvas["errbacks"]]
        by = current_task.name if current_task else ""
        if any(frame.f_code.co_name == "_call_task_errbacks" for frame, _ in traceback.walk_stack(None)):
            by = "link_error"
        world.note(args[0], "sent", label(sender, args), id=headers["id"], chain=chain, errbacks=errbacks, by=by)


@signals.task_prerun.connect
def starting(task, task_id, args, **kwargs):
    if task.name in LINKS:
        family = {"id": task_id, "parent": task.request.parent_id, "shadow": task.request.shadow}
        world.note(args[0], "task", label(task.name, args), **family)


@signals.task_postrun.connect
def finished(task, args, state, **kwargs):
    if task.name in LINKS:
        world.note(args[0], state or "", label(task.name, args))


def accepted(request, *args, original=Request.on_accepted, **kwargs):
    original(request, *args, **kwargs)
    if request.type in LINKS:
        world.path("accepted", request.id).touch()


Request.on_accepted = accepted


@signals.worker_ready.connect
@signals.beat_init.connect
def ready(**kwargs):
    world.note(os.getpid(), "ready")


@signals.worker_shutting_down.connect
def stopping(**kwargs):
    world.note(os.getpid(), "stopping")
