"""The same inserts with no engine, each committed by itself."""

from benchmarks.compare.models import WORKLOAD, Refused, work

ENDS = None
OPEN = "SELECT 0"


def workers():
    return []


def start(input):
    try:
        for step in range(1, WORKLOAD.steps + 1):
            work(input["number"], step)
    except Refused:
        for undo in range(step - 1, 0, -1):
            work(input["number"], -undo)
