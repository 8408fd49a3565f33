import json
from contextlib import suppress
from typing import Any

from django.db import migrations
from django.db.migrations.exceptions import IrreversibleError


def mark_running_sagas(apps: Any, editor: Any) -> None:
    """A running attempt always has a timeout, so the index of timers finds them all without reading an ended saga."""
    sagas = apps.get_model("sagas", "SagaInstance").objects.using(editor.connection.alias)
    for saga_id, progress in list(sagas.filter(due_at__isnull=False, format_version=1).values_list("id", "progress")):
        with suppress(ValueError, AttributeError):  # it is damaged, and the sweep has set it aside
            if any(call.get("phase") == "running" for call in json.loads(progress).get("calls", {}).values()):
                sagas.filter(id=saga_id).update(is_running=True)


def refuse_to_strand_newer_rows(apps: Any, editor: Any) -> None:
    sagas = apps.get_model("sagas", "SagaInstance").objects.using(editor.connection.alias)
    if sagas.filter(format_version__gt=1).exists():
        raise IrreversibleError("Some sagas are stored in format 2, which the earlier release cannot read.")


class Migration(migrations.Migration):
    atomic = False  # it can be run again, and holds no row that an application may be waiting for

    dependencies = [("sagas", "0005_format_2")]

    operations = [
        migrations.RunPython(mark_running_sagas, refuse_to_strand_newer_rows, hints={"model_name": "sagainstance"})
    ]
