from typing import Any

from django.db import migrations, models


def compress_inputs_quickly(apps: Any, editor: Any) -> None:
    if editor.connection.vendor == "postgresql":
        editor.execute("""DO $$ BEGIN ALTER TABLE saga_instance ALTER input_json SET COMPRESSION lz4;
                          EXCEPTION WHEN feature_not_supported THEN NULL; END $$""")


class Migration(migrations.Migration):
    """On PostgreSQL no row is rewritten. Plans and progress are converted as they are read: see `sagas.formats`."""

    dependencies = [("sagas", "0004_periodic_run")]

    operations = [
        migrations.AddField(model_name="sagainstance", name="input_digest", field=models.TextField(null=True)),
        migrations.AddField(model_name="sagainstance", name="input_json", field=models.TextField(null=True)),
        migrations.AddField(
            model_name="sagainstance", name="format_version", field=models.SmallIntegerField(db_default=1)
        ),
        migrations.AddField(model_name="sagainstance", name="is_running", field=models.BooleanField(db_default=False)),
        migrations.AddIndex(
            model_name="sagainstance",
            index=models.Index(fields=["is_running"], condition=models.Q(is_running=True), name="saga_running"),
        ),
        migrations.RunPython(compress_inputs_quickly, migrations.RunPython.noop, hints={"model_name": "sagainstance"}),
    ]
