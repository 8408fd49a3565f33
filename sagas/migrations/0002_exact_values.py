from typing import Any

from django.db import migrations, models

from sagas.migration_operations import AddFieldEverywhere


def compress_quickly(apps: Any, editor: Any) -> None:
    if editor.connection.vendor == "postgresql":
        editor.execute("""DO $$ BEGIN ALTER TABLE saga_instance ALTER input_json SET COMPRESSION lz4;
                          EXCEPTION WHEN feature_not_supported THEN NULL; END $$""")


class Migration(migrations.Migration):
    """Columns that may be null, so no row is rewritten."""

    dependencies = [("sagas", "0001_initial")]

    operations = [
        AddFieldEverywhere(model_name="outboxevent", name="payload_json", field=models.TextField(null=True)),
        migrations.AddField(model_name="sagainstance", name="input_digest", field=models.TextField(null=True)),
        migrations.AddField(model_name="sagainstance", name="input_json", field=models.TextField(null=True)),
        migrations.RunPython(compress_quickly, migrations.RunPython.noop, hints={"model_name": "sagainstance"}),
    ]
