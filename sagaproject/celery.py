"""The Celery app, for `celery -A sagaproject worker` and `celery -A sagaproject beat`."""

import os
from typing import Any

from celery import Celery, signals
from django.core.management import CommandError, call_command
from django.db import close_old_connections

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "sagaproject.settings")

app = Celery("sagaproject")
app.config_from_object("django.conf:settings", namespace="CELERY")
app.set_default()  # for every thread, not only this one
app.autodiscover_tasks()


@signals.import_modules.connect(sender=app)
def refuse_to_start_misconfigured(**details: Any) -> None:
    """Celery runs Django's system checks, but ignores what they find."""
    if os.environ.get("CELERY_SKIP_CHECKS"):  # Celery's own switch for them
        return
    try:
        call_command("check")
    except CommandError as error:
        raise SystemExit(str(error)) from None


@signals.task_prerun.connect
def drop_broken_connections(task: Any, **details: Any) -> None:
    """CELERY_DB_REUSE_MAX keeps a connection even after its server has restarted. The engine looks after its own."""
    if not (task.name.startswith("sagas.") or task.request.is_eager):
        close_old_connections()
