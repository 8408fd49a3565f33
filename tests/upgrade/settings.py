"""The shop's settings, with one more app, whose sagas use every construct."""

import os

from tests.shop.settings import *  # noqa: F403
from tests.shop.settings import DATABASE_ROUTERS, DATABASES, INSTALLED_APPS

INSTALLED_APPS = [*INSTALLED_APPS, "tests.upgrade"]
DATABASE_ROUTERS = ["tests.upgrade.routers.CallsEverywhere", *DATABASE_ROUTERS]
EMAIL_BACKEND = "django.core.mail.backends.locmem.EmailBackend"

# The suite makes these databases itself, and a worker that it starts finds them by the same names.
for alias, config in DATABASES.items():
    if "postgresql" in config["ENGINE"]:
        config["TEST"]["NAME"] = f"upgrade_{alias}_{os.environ.get('PYTEST_XDIST_WORKER', 'main')}"
    config["NAME"] = config["TEST"]["NAME"]

if "TEST_REDIS_URL" in os.environ:
    CELERY_BROKER_URL = os.environ["TEST_REDIS_URL"]
    CELERY_BROKER_TRANSPORT = None
    CELERY_BROKER_TRANSPORT_OPTIONS = {}
