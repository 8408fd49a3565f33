"""Migration operations for the tables that belong in every database."""

from typing import Any

from django.db import migrations


class CreateModelEverywhere(migrations.CreateModel):
    """Creates the table whatever the host's routers say: it has to commit with each service's own writes."""

    def allow_migrate_model(self, connection_alias: Any, model: Any) -> bool:
        return True
