"""Keeps each service in its own database."""

from typing import Any

from django.conf import settings
from django.db.models import Model

from sagaproject.environment import SERVICES


def location(alias: str) -> list[object]:
    return [settings.DATABASES[alias].get(part) for part in ("HOST", "PORT", "NAME")]


class ServiceRouter:
    def db_for_read(self, model: type[Model], **hints: Any) -> str | None:
        return model._meta.app_label if model._meta.app_label in SERVICES else None

    db_for_write = db_for_read

    def allow_migrate(self, db: str, app_label: str, **hints: Any) -> bool:
        # Aliases that share a database share its record of migrations, so the first to migrate makes all its tables.
        return location(db) == location(app_label if app_label in SERVICES else "default")
