"""Someone else's Django project: the engine, two databases, stock Celery settings and no shop."""

import json
import os
from urllib.parse import urlsplit

SECRET_KEY = "for tests"
INSTALLED_APPS = [
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    "django_celery_results",
    "sagas",
]
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]
ROOT_URLCONF = "testbed.urls"
STATIC_URL = "/static/"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
DATABASE_ROUTERS = ["testbed.routers.OnlyOwnAppsInOther"]


def database(name):
    if not (url := urlsplit(os.environ.get("TEST_DATABASE_URL", ""))).port:
        return {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}
    # Workers open the same database as the tests do, so it has one name.
    login = {"USER": url.username, "HOST": url.hostname, "PORT": url.port}
    return {"ENGINE": "django.db.backends.postgresql", "NAME": name, "TEST": {"NAME": name}, **login}


DATABASES = {"default": database("lab"), "other": database("lab_other")}
CELERY_BROKER_URL = os.environ.get("TEST_REDIS_URL", "memory://")

# A test gives its workers other settings here: {"SAGAS": {...}, "CELERY_...": ..., "OPTIONS": {for each database}}.
globals().update(overrides := json.loads(os.environ.get("LAB_SETTINGS", "{}")))
for each in DATABASES.values():
    each["OPTIONS"] = overrides.get("OPTIONS", {})
