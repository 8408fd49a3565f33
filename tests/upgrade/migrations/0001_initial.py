from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    operations = [
        migrations.CreateModel(
            name="Call",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("at", models.DateTimeField(auto_now_add=True)),
                ("case", models.TextField()),
                ("saga", models.TextField()),
                ("name", models.TextField()),
                ("key", models.TextField()),
                ("action_key", models.TextField()),
                ("saw", models.TextField()),
            ],
        ),
    ]
