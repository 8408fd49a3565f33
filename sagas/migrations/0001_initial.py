import django.db.models.deletion
from django.db import migrations, models

from sagas.migration_operations import CreateModelEverywhere, compress_quickly


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        CreateModelEverywhere(
            name="Barrier",
            fields=[
                ("key", models.TextField(primary_key=True, serialize=False)),
                ("result_json", models.TextField(null=True)),
                ("barred_to", models.IntegerField()),
            ],
            options={
                "db_table": "saga_barrier",
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Bookmark",
            fields=[
                ("name", models.TextField(primary_key=True, serialize=False)),
                ("text", models.TextField()),
            ],
            options={
                "db_table": "saga_bookmark",
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Chore",
            fields=[
                ("name", models.TextField(primary_key=True, serialize=False)),
                ("at", models.FloatField()),
            ],
            options={
                "db_table": "saga_chore",
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Notice",
            fields=[
                ("saga", models.UUIDField(primary_key=True, serialize=False)),
                ("version", models.BigIntegerField()),
                ("entry", models.BigIntegerField()),
            ],
            options={
                "db_table": "saga_notice",
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="QueueMark",
            fields=[
                ("name", models.TextField(primary_key=True, serialize=False)),
                ("sent_at", models.FloatField(default=0)),
                ("unanswered_since", models.FloatField(null=True)),
                ("drained_to", models.FloatField(default=0)),
            ],
            options={
                "db_table": "saga_queue",
                "default_permissions": (),
            },
        ),
        CreateModelEverywhere(
            name="OutboxEvent",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("aggregatetype", models.CharField(default="sagas", max_length=255)),
                ("aggregateid", models.CharField(max_length=255)),
                ("type", models.CharField(max_length=255)),
                ("payload", models.JSONField(null=True)),
                ("cause", models.UUIDField(null=True)),
                ("path", models.JSONField(default=list)),
                ("created_at", models.DateTimeField()),
                ("relayed", models.BooleanField(default=False)),
            ],
            options={
                "verbose_name": "event",
                "db_table": "saga_outbox",
                "default_permissions": (),
                "indexes": [
                    models.Index(fields=["aggregateid"], name="saga_outbox_correlation"),
                    models.Index(fields=["relayed", "created_at"], name="saga_outbox_relay"),
                ],
            },
        ),
        migrations.CreateModel(
            name="SagaInstance",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("type", models.TextField()),
                ("key", models.TextField(null=True)),
                ("state", models.TextField()),
                ("reason", models.TextField()),
                ("last_error", models.TextField()),
                ("context", models.JSONField(null=True)),
                ("started_at", models.DateTimeField()),
                ("updated_at", models.DateTimeField()),
                ("ended_at", models.DateTimeField(null=True)),
                ("plan", models.TextField()),
                ("progress", models.TextField()),
                ("version", models.BigIntegerField()),
                ("due_at", models.FloatField(null=True)),
                ("queue", models.TextField()),
                ("queued_at", models.FloatField(null=True)),
                ("parent_step", models.TextField()),
                ("position", models.IntegerField(null=True)),
                (
                    "parent",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="children",
                        to="sagas.sagainstance",
                    ),
                ),
            ],
            options={
                "verbose_name": "saga",
                "db_table": "saga_instance",
                "permissions": (
                    ("cancel_sagainstance", "Can cancel saga"),
                    ("retry_sagainstance", "Can retry saga now"),
                    ("resume_sagainstance", "Can resume saga"),
                    ("resolve_sagainstance", "Can resolve saga"),
                    ("signal_sagainstance", "Can signal saga"),
                ),
                "default_permissions": ("view",),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="Lock",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.TextField()),
                ("held", models.BooleanField(default=False)),
                (
                    "saga",
                    models.ForeignKey(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="locks",
                        to="sagas.sagainstance",
                    ),
                ),
            ],
            options={
                "db_table": "saga_lock",
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="HistoryEntry",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("at", models.DateTimeField()),
                (
                    "event",
                    models.TextField(
                        choices=[
                            ("succeeded", "succeeded"),
                            ("skipped", "skipped"),
                            ("rejected", "rejected"),
                            ("failed", "failed"),
                            ("timed_out", "timed out"),
                            ("crashed", "crashed"),
                            ("late", "late"),
                            ("interrupted", "interrupted"),
                            ("stuck", "stuck"),
                            ("signalled", "signalled"),
                            ("deadline", "deadline"),
                            ("cancelled", "cancelled"),
                            ("retried", "retried"),
                            ("resumed", "resumed"),
                            ("resolved", "resolved"),
                        ]
                    ),
                ),
                ("step", models.TextField()),
                ("compensation", models.BooleanField()),
                ("attempt", models.IntegerField()),
                ("mode", models.TextField()),
                ("seconds", models.FloatField(null=True)),
                ("result_json", models.TextField(null=True)),
                ("error", models.TextField()),
                ("traceback", models.TextField()),
                ("task_id", models.TextField()),
                ("actor", models.TextField()),
                ("note", models.TextField()),
                (
                    "saga",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="sagas.sagainstance",
                    ),
                ),
            ],
            options={
                "db_table": "saga_history",
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Overview",
            fields=[],
            options={
                "verbose_name_plural": "overview",
                "proxy": True,
                "default_permissions": (),
                "indexes": [],
                "constraints": [],
            },
            bases=("sagas.sagainstance",),
        ),
        migrations.AddIndex(
            model_name="sagainstance",
            index=models.Index(
                condition=models.Q(("state__in", ("COMPLETED", "COMPENSATED")), _negated=True),
                fields=["state", "id"],
                name="saga_open",
            ),
        ),
        migrations.AddIndex(
            model_name="sagainstance",
            index=models.Index(
                condition=models.Q(("ended_at__isnull", False)), fields=["state", "ended_at"], name="saga_ended"
            ),
        ),
        migrations.AddIndex(
            model_name="sagainstance",
            index=models.Index(condition=models.Q(("due_at__isnull", False)), fields=["due_at"], name="saga_due"),
        ),
        migrations.AddIndex(
            model_name="sagainstance",
            index=models.Index(
                condition=models.Q(("queued_at__isnull", False)), fields=["queue", "queued_at"], name="saga_queued"
            ),
        ),
        migrations.AddIndex(
            model_name="sagainstance",
            index=models.Index(
                condition=models.Q(("parent__isnull", False)),
                fields=["parent", "parent_step", "ended_at"],
                name="saga_children",
            ),
        ),
        migrations.AddConstraint(
            model_name="sagainstance",
            constraint=models.UniqueConstraint(
                condition=models.Q(("key__isnull", False)), fields=("key", "type"), name="saga_one_per_key"
            ),
        ),
        migrations.AddIndex(
            model_name="lock",
            index=models.Index(fields=["name", "saga"], name="saga_lock_line"),
        ),
        migrations.AddConstraint(
            model_name="lock",
            constraint=models.UniqueConstraint(
                condition=models.Q(("held", True)), fields=("name",), name="saga_one_holder"
            ),
        ),
        migrations.AddIndex(
            model_name="historyentry",
            index=models.Index(fields=["saga", "step"], name="saga_history_by_step"),
        ),
        migrations.AddIndex(
            model_name="historyentry",
            index=models.Index(
                condition=models.Q(("event__in", ("failed", "timed_out", "crashed", "rejected"))),
                fields=["event", "at"],
                name="saga_history_setbacks",
            ),
        ),
        migrations.RunPython(compress_quickly, migrations.RunPython.noop, hints={"model_name": "sagainstance"}),
    ]
