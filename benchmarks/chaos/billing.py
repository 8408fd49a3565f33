"""Another team's service, for `Remote` steps: a Celery app that imports neither Django nor the engine."""

import os

from celery import Celery

from benchmarks.chaos import provider

app = Celery("billing", broker=os.environ["REDIS_URL"], fixups=[])
app.conf.broker_connection_max_retries = None
app.conf.broker_transport_options = {"ack_emulation": False, "socket_timeout": 5, "health_check_interval": 5}


@app.task(name="billing.invoice")
def invoice(job: int, key: str, refuse: bool) -> bool:
    return not refuse and provider.make(job, "invoice", key)


@app.task(name="billing.void")
def void(job: int, key: str, refuse: bool) -> None:
    provider.bar(job, "invoice", key, undo=True)
