from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Effect",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("saga", models.UUIDField(db_index=True)),
                ("name", models.TextField()),
                ("detail", models.JSONField(null=True)),
            ],
        ),
    ]
