"""The same saga on DBOS: one caller enqueues, and two processes run the workflows."""

import functools
import sys
import threading

import sqlalchemy
from dbos import DBOS, DBOSClient, SQLAlchemyDatasource
from django.conf import settings

from benchmarks.compare.models import EFFECTS_IN, WORKLOAD, Refused, work

ENDS = ("dbos.workflow_status", "NEW.status = 'SUCCESS'")
OPEN = "SELECT count(*) FROM dbos.workflow_status WHERE status IN ('ENQUEUED', 'PENDING')"
URL, OPTIONS = settings.TRIAL.database_url, settings.TRIAL.contender.options
DIRECT = OPTIONS.get("direct")
CALLERS = 2 if DIRECT else 1
CONCURRENCY = OPTIONS.get("concurrency", min(256, WORKLOAD.sagas // 4))  # or one process would take them all
THREADS = OPTIONS.get("threads", 48 if WORKLOAD.wait else 8)


def launch(name):
    config = {"name": "trial", "system_database_url": URL, "executor_id": name, "log_level": "CRITICAL"}
    DBOS(config=config | {"max_executor_threads": THREADS})
    if OPTIONS.get("exactly_once"):
        source = SQLAlchemyDatasource.create(URL + "_other" * (EFFECTS_IN == "other"))
        statement = sqlalchemy.text("INSERT INTO compare_effect (saga, step) VALUES (:saga, :step)")

        @source.transaction(isolation_level="READ COMMITTED")
        def call(saga, step):
            work(saga, step, lambda saga, step: source.sql_session().execute(statement, {"saga": saga, "step": step}))
    else:
        call = DBOS.step(name="work")(lambda saga, step: work(saga, step))

    @DBOS.workflow(name="trial")
    def trial(input):
        try:
            for step in range(1, WORKLOAD.steps + 1):
                call(input["number"], step)
        except Refused:
            for undo in range(step - 1, 0, -1):
                call(input["number"], -undo)

    DBOS.launch()
    if not DIRECT:
        DBOS.register_queue("trial", worker_concurrency=CONCURRENCY, polling_interval_sec=OPTIONS.get("poll", 0.01))
    return trial


def serve(name):
    launch(name)
    threading.Event().wait()


def workers():
    program = f"import django; django.setup(); import {__name__} as module; module.serve('worker{{}}')"
    processes = 0 if DIRECT else OPTIONS.get("processes", 2)
    return [[sys.executable, "-c", program.format(number)] for number in range(processes)]


@functools.cache
def _starter():
    if DIRECT:
        return functools.partial(DBOS.start_workflow, launch(f"caller{threading.get_native_id()}"))
    return functools.partial(
        DBOSClient(system_database_url=URL).enqueue, {"workflow_name": "trial", "queue_name": "trial"}
    )


def start(input):
    _starter()(input)
