"""The Celery app, for `celery -A sagaproject worker` and `celery -A sagaproject beat`."""

import os
from typing import Any

import django
from celery import Celery, signals
from django.core.management import CommandError, call_command
from django.db import close_old_connections

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "sagaproject.settings")


@signals.import_modules.connect  # before the app is made, so that it runs before Celery's Django fix-up
def refuse_to_start_misconfigured(**details: Any) -> None:
    """Celery would run Django's system checks, but ignore what they find. So they are run here instead."""
    if os.environ.get("CELERY_SKIP_CHECKS"):  # Celery's own switch for them
        return
    django.setup()
    try:
        call_command("check")
    except CommandError as error:
        raise SystemExit(str(error)) from None
    os.environ["CELERY_SKIP_CHECKS"] = "1"


app = Celery("sagaproject")
app.config_from_object("django.conf:settings", namespace="CELERY")
app.set_default()  # for every thread, not only this one
app.autodiscover_tasks()


@signals.task_prerun.connect
def drop_broken_connections(task: Any, **details: Any) -> None:
    """CELERY_DB_REUSE_MAX keeps a connection even after its server has restarted. The engine looks after its own."""
    if not (task.name.startswith("sagas.") or task.request.is_eager):
        close_old_connections()
