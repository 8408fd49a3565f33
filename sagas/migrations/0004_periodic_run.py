from django.db import migrations


class Migration(migrations.Migration):
    """A worker of 0.1.0 cannot sweep without the old table, and so cannot set newer rows aside as unreadable."""

    dependencies = [("sagas", "0003_history_turn")]

    operations = [
        migrations.RenameModel(old_name="Chore", new_name="PeriodicRun"),
        migrations.AlterModelTable(name="periodicrun", table="saga_periodic_run"),
    ]
