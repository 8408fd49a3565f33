import sys
import tempfile

from django.conf import settings

from benchmarks.compare.models import WORKLOAD, Refused, work
from sagas import Reject, Saga, Step

ENDS = ("saga_instance", "NEW.ended_at IS NOT NULL")
OPEN = "SELECT count(*) FROM saga_instance WHERE state NOT IN ('COMPLETED', 'COMPENSATED')"
CELERY = [sys.executable, "-m", "celery", "-A", "benchmarks.compare"]


def call(step):
    def function(ctx):
        try:
            work(ctx.input["number"], step)
        except Refused:
            raise Reject("refused") from None

    return function


saga = Saga(
    "trial",
    *(
        Step(call(n), compensate=call(-n), name=f"step{n}", atomic=WORKLOAD.atomic)
        for n in range(1, WORKLOAD.steps + 1)
    ),
)


def workers():
    worker = [*CELERY, "worker", "-I", f"benchmarks.compare.{settings.TRIAL.contender.module}", "--without-mingle"]
    beat = [*CELERY, "beat", "-s", f"{tempfile.mkdtemp(dir='.')}/schedule"]
    if WORKLOAD.wait:
        return [beat] + [
            [
                *worker,
                "-P",
                "threads",
                "-c",
                str(settings.TRIAL.contender.options.get("threads", 20)),
                "-n",
                f"worker{n}",
            ]
            for n in range(2)
        ]
    return [beat, [*worker, "-c", str(settings.TRIAL.contender.options.get("processes", 2))]]


def start(input):
    saga.start(input)
