"""The outbox, which takes the place of the Work table, and versions of evidence by node."""

import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("ingest", "0006_one_cluster_a_name"),
    ]

    operations = [
        migrations.CreateModel(
            name="KeyLock",
            fields=[
                ("key", models.BigIntegerField(primary_key=True, serialize=False)),
            ],
        ),
        migrations.AddField(
            model_name="component",
            name="version",
            field=models.BigIntegerField(default=1),
        ),
        migrations.AddField(
            model_name="node",
            name="evidence_version",
            field=models.BigIntegerField(default=0),
        ),
        migrations.CreateModel(
            name="OutboxEntry",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("task", models.CharField(max_length=100)),
                ("ids", models.JSONField(default=list)),
                (
                    "queue",
                    models.CharField(
                        choices=[("default", "Default"), ("large", "Large")], default="default", max_length=10
                    ),
                ),
                ("due_at", models.DateTimeField(null=True)),
                ("sent", models.BooleanField(default=False)),
                ("claim", models.UUIDField(null=True)),
                ("batchable", models.BooleanField(default=True)),
                ("tries", models.IntegerField(default=0)),
                ("error", models.TextField(blank=True)),
                ("error_is_temporary", models.BooleanField(default=False)),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                (
                    "cluster",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="outbox",
                        to="ingest.cluster",
                    ),
                ),
                ("uploads", models.ManyToManyField(related_name="outbox", to="ingest.upload")),
            ],
            options={
                "verbose_name_plural": "outbox entries",
            },
        ),
        migrations.AddIndex(
            model_name="outboxentry",
            index=models.Index(fields=["queue", "due_at"], name="ingest_outb_queue_b21059_idx"),
        ),
        migrations.AddIndex(
            model_name="outboxentry",
            index=models.Index(fields=["cluster", "task", "due_at"], name="ingest_outb_cluster_7682b4_idx"),
        ),
    ]
