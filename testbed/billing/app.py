"""Another team's service: plain Celery, with neither Django nor the engine."""

import json
import os
import sys
import time
from pathlib import Path

from celery import Celery, signals

app = Celery("billing", broker=os.environ["TEST_REDIS_URL"])
WORLD = Path(os.environ["WORLD"])


def note(subject, what, name="", **more):
    with (WORLD / str(subject)).open("a") as journal:
        journal.write(json.dumps({"what": what, "name": name, "at": time.time(), **more}) + "\n")


@signals.worker_ready.connect
def ready(**kwargs):
    note(os.getpid(), "ready")


def serve(task, saga, key, how):
    name, result = task.name.removeprefix("billing."), {"imported": sorted({"django.db", "sagas"} & set(sys.modules))}
    note(saga, "began", name, key=key)
    if how == "refuse":
        return {"refused": "over_limit"}
    while how == "late" and not (WORLD / f"{saga}.{name}").exists():
        time.sleep(0.05)
    note(saga, "effect", name)
    if how == "raise":
        raise RuntimeError("boom")
    if how == "repeat":
        for _ in range(3):
            app.signature(task.request.callbacks[0]).delay(result)
    if how == "lose":
        task.request.callbacks = None
    return result


for each in ("billing.invoice", "billing.void"):
    app.task(name=each, bind=True)(serve)
