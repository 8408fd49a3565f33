from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("sagas", "0002_exact_payloads")]

    operations = [migrations.AddField(model_name="historyentry", name="turn", field=models.IntegerField(db_default=0))]
