import json
from typing import Any

from django.db import migrations, models


def mark_running_sagas(apps: Any, editor: Any) -> None:
    """A running attempt always has a timeout, so the index of timers finds them all without reading an ended saga."""
    sagas = apps.get_model("sagas", "SagaInstance").objects.using(editor.connection.alias)
    for saga_id, progress in list(sagas.filter(due_at__isnull=False).values_list("id", "progress")):
        try:
            calls = json.loads(progress).get("calls", {}).values()
        except ValueError:  # the sweep has set it aside
            continue
        if any(call.get("phase") == "running" for call in calls):
            sagas.filter(id=saga_id).update(is_running=True)


class Migration(migrations.Migration):
    """On PostgreSQL no row is rewritten. Plans and progress are converted as they are read: see `sagas.formats`."""

    dependencies = [("sagas", "0002_exact_values")]

    operations = [
        migrations.RenameModel(old_name="Chore", new_name="PeriodicRun"),
        migrations.AlterModelTable(name="periodicrun", table="saga_periodic_run"),
        migrations.AddField(model_name="historyentry", name="turn", field=models.IntegerField(db_default=0)),
        migrations.AddField(
            model_name="sagainstance", name="format_version", field=models.SmallIntegerField(db_default=1)
        ),
        migrations.AddField(model_name="sagainstance", name="is_running", field=models.BooleanField(db_default=False)),
        migrations.AddIndex(
            model_name="sagainstance",
            index=models.Index(fields=["is_running"], condition=models.Q(is_running=True), name="saga_running"),
        ),
        migrations.RunPython(mark_running_sagas, migrations.RunPython.noop, hints={"model_name": "sagainstance"}),
    ]
