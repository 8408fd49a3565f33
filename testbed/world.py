"""The outside world, as files: no rollback, kill or restart can take back what is written here."""

import json
import os
import time
from pathlib import Path
from types import SimpleNamespace

PATIENCE = 120  # seconds; only a failing test waits this long


def path(*names):
    return Path(os.environ["WORLD"], ".".join(map(str, names)))


def note(subject, what, name="", **more):
    line = json.dumps({"what": what, "name": name, "at": time.time(), "pid": os.getpid(), **more})
    with path(subject).open("a") as journal:
        journal.write(line + "\n")


def notes(subject, what, name=None):
    lines = path(subject).read_text().split("\n")[:-1] if path(subject).exists() else []
    found = (SimpleNamespace(**json.loads(line)) for line in lines)
    return [each for each in found if each.what == what and name in (None, each.name)]


def wait(condition, describe=lambda: "", *, every=0.1):
    """Return the condition's first true value."""
    until = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < until, f"Waited {PATIENCE} s in vain. {describe()}"
        time.sleep(every)
    return value
