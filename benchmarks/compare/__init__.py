"""This engine, DBOS and a textbook Celery chain, doing the same work on one PostgreSQL."""

from celery import Celery

app = Celery("compare")
app.config_from_object("django.conf:settings", namespace="CELERY")
