from django.db import migrations, models

from sagas.migration_operations import AddFieldEverywhere


class Migration(migrations.Migration):
    """This and the next migrations each lock one table, so that none can deadlock with a running application."""

    dependencies = [("sagas", "0001_initial")]

    operations = [AddFieldEverywhere(model_name="outboxevent", name="payload_json", field=models.TextField(null=True))]
