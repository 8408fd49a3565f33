"""The shop's settings. For the other subjects, the same database and Celery options with none of its apps."""

import os

from sagaproject import settings as shop
from sagaproject.settings import *  # noqa: F403

SAGAS = {**shop.SAGAS, "HAND_OFF": os.environ["HAND_OFF"] == "on"}  # type: ignore[dict-item]
EMAIL_BACKEND = "benchmarks.chaos.shop.Mailbox"
INSTALLED_APPS = [*shop.INSTALLED_APPS, "benchmarks.chaos"]

if os.environ.get("BARE"):  # to show what the shop's keepalives and socket timeouts are for
    CELERY_BROKER_TRANSPORT_OPTIONS = {"ack_emulation": False}
    for each in shop.DATABASES.values():
        options = each["OPTIONS"].items()
        each["OPTIONS"] = {name: value for name, value in options if not name.startswith(("keepalives", "tcp_"))}

if "CHECKOUT" not in os.environ:
    INSTALLED_APPS = ["django_celery_results", "sagas", "benchmarks.chaos", "benchmarks.chaos.project"]
    DATABASES = {alias: shop.DATABASES[alias] for alias in ("default", "inventory")}
    DATABASE_ROUTERS = []
    CELERY_BEAT_SCHEDULE = {}
    CELERY_IMPORTS = ["benchmarks.chaos.textbook"]
