"""The engine alone, with sagas whose steps misbehave on request. A `Cluster` says where its servers are."""

from testbed.settings import *  # noqa: F403

INSTALLED_APPS = ["django_celery_results", "sagas", "testbed.stage"]
MIDDLEWARE, TEMPLATES, ROOT_URLCONF = [], [], None
DATABASES = {
    alias: {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": name,
        "USER": "postgres",
        "HOST": "127.0.0.1",
        "PORT": overrides.get("PORT", 1),  # noqa: F405
        "OPTIONS": overrides.get("OPTIONS", {}),  # noqa: F405
    }
    for alias, name in {"default": "lab", "other": "lab_other"}.items()
}
