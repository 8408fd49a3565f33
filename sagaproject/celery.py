"""The Celery app, for `celery -A sagaproject worker` and `celery -A sagaproject beat`."""

import os

from celery import Celery

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "sagaproject.settings")

app = Celery("sagaproject")
app.config_from_object("django.conf:settings", namespace="CELERY")
app.set_default()  # for every thread, not only this one
app.autodiscover_tasks()
