import os
import sys

from celery import Celery, signals

from testbed import world
from testbed.billing import moves

app = Celery("billing", broker=os.environ["TEST_REDIS_URL"])


@signals.worker_ready.connect
def ready(**kwargs):
    world.note(os.getpid(), "ready")


def serve(task, saga, key, names_of_moves):
    """Make the moves. Unless one of them returns a reply, say whether Django or the engine is loaded here."""
    world.note(saga, "began", moves.step_of(task), key=key)
    for name in names_of_moves:
        if reply := getattr(moves, name)(task, saga):
            return reply
    return {"imported": sorted({"django.db", "sagas"} & set(sys.modules))}


for task_name in ("billing.invoice", "billing.void"):
    app.task(name=task_name, bind=True)(serve)
