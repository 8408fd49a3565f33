"""What the engine's migrations need beyond Django's operations."""

from typing import Any

from django.db import migrations


class CreateModelEverywhere(migrations.CreateModel):
    """Creates the table whatever the host's routers say: it has to commit with each service's own writes."""

    def allow_migrate_model(self, connection_alias: Any, model: Any) -> bool:
        return True


class AddFieldEverywhere(migrations.AddField):
    """For a table that `CreateModelEverywhere` made."""

    def allow_migrate_model(self, connection_alias: Any, model: Any) -> bool:
        return True


def compress_quickly(apps: Any, editor: Any) -> None:
    """PostgreSQL's default compression takes longer over a 100 kB input than a whole saga does."""
    if editor.connection.vendor == "postgresql":
        editor.execute("""DO $$ BEGIN
            ALTER TABLE saga_instance ALTER context SET COMPRESSION lz4, ALTER plan SET COMPRESSION lz4;
            ALTER TABLE saga_history ALTER result_json SET COMPRESSION lz4;
        EXCEPTION WHEN feature_not_supported THEN NULL; END $$""")
