from typing import Any

from django.apps import AppConfig
from django.conf import settings
from django.core import checks

from sagaproject import celery  # noqa: F401 (every process sends through the project's Celery app)


def check_environment(**options: Any) -> list[checks.CheckMessage]:
    if missing := settings.MISSING_VARIABLES:
        hint = "Set them for a deployment. To try the shop, run `up` first, with the same DATA_DIR."
        return [checks.Error(f"Not set in the environment: {', '.join(missing)}.", hint=hint, id="sagaproject.E001")]
    return []


class ProjectConfig(AppConfig):
    name = "sagaproject"

    def ready(self) -> None:
        checks.register(check_environment)
