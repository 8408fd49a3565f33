"""The shop's settings. For the other subjects, the same database and Celery options with none of its apps."""

import os

from sagaproject import settings as shop
from sagaproject.settings import *  # noqa: F403

SAGAS = {**shop.SAGAS, "HAND_OFF": os.environ["HAND_OFF"] == "on"}
EMAIL_BACKEND = "benchmarks.chaos.shop.Mailbox"
OWN_QUEUES = os.environ["OWN_QUEUES"].split(",")
INSTALLED_APPS = [*shop.INSTALLED_APPS, "benchmarks.chaos"]

if "CHECKOUT" not in os.environ:
    INSTALLED_APPS = ["django_celery_results", "sagas", "benchmarks.chaos", "benchmarks.chaos.project"]
    DATABASES = {alias: shop.DATABASES[alias] for alias in ("default", "inventory")}
    DATABASE_ROUTERS: list[str] = []
    CELERY_BEAT_SCHEDULE: dict[str, object] = {}
    CELERY_IMPORTS = ["benchmarks.chaos.textbook"]
