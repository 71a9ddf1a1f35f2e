import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models

import ingest.encryption


class Migration(migrations.Migration):
    dependencies = [
        ("ingest", "0021_webhooks_queue"),
        ("reliability", "0028_tickets"),
    ]

    operations = [
        migrations.CreateModel(
            name="ClockCheck",
            fields=[
                (
                    "cluster",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to="ingest.cluster",
                    ),
                ),
                ("at", models.DateTimeField()),
            ],
        ),
        migrations.CreateModel(
            name="AnnouncedAttempt",
            fields=[
                (
                    "attempt",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to="ingest.attempt",
                    ),
                ),
                ("version", models.IntegerField()),
                ("facts", models.JSONField()),
                ("sequence", models.IntegerField(default=1)),
                ("updated_at", models.DateTimeField()),
                (
                    "cluster",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="ingest.cluster"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="AnnouncedIncident",
            fields=[
                (
                    "incident",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to="reliability.incident",
                    ),
                ),
                ("state", models.CharField(max_length=10)),
                ("sub_domain", models.CharField(max_length=20)),
                ("cause", models.TextField(blank=True)),
                ("node_list", models.TextField(blank=True)),
                ("component", models.TextField(blank=True)),
                ("provisional", models.BooleanField(default=False)),
                ("sequence", models.IntegerField(default=1)),
                ("updated_at", models.DateTimeField()),
                (
                    "cluster",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="ingest.cluster"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="AttemptMerge",
            fields=[
                ("merged_id", models.BigIntegerField(primary_key=True, serialize=False)),
                ("target_id", models.BigIntegerField(db_index=True)),
                ("at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "cluster",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="ingest.cluster"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Webhook",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=100, unique=True)),
                ("url", ingest.encryption.EncryptedField()),
                ("secret", ingest.encryption.EncryptedField()),
                ("old_secret", ingest.encryption.EncryptedField(blank=True, default="")),
                ("old_secret_until", models.DateTimeField(null=True)),
                ("events", models.JSONField(default=list)),
                ("on", models.BooleanField(default=True)),
                ("since", models.DateTimeField(default=django.utils.timezone.now)),
                ("off_because", models.TextField(blank=True, default="")),
                ("last_tried_at", models.DateTimeField(null=True)),
                ("last_error", models.TextField(blank=True, default="")),
                ("failures", models.IntegerField(default=0)),
                ("away_since", models.DateTimeField(null=True)),
                ("resting_until", models.DateTimeField(null=True)),
                ("busy_until", models.DateTimeField(null=True)),
                (
                    "cluster",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="ingest.cluster",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="ListChange",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("attempts", "Attempts"),
                            ("incidents", "Incidents"),
                            ("outages", "Outages"),
                            ("nodes", "Nodes"),
                        ],
                        max_length=10,
                    ),
                ),
                ("position", models.BigIntegerField(null=True)),
                ("ids", models.JSONField()),
                ("at", models.DateTimeField(default=django.utils.timezone.now)),
                ("user", models.TextField(db_default="")),
                ("account", models.TextField(db_default="")),
                (
                    "cluster",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="ingest.cluster",
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(
                        condition=models.Q(("position__isnull", False)),
                        fields=["kind", "position"],
                        name="numbered_changes",
                    ),
                    models.Index(condition=models.Q(("position", None)), fields=["kind"], name="unnumbered_changes"),
                ],
            },
        ),
        migrations.CreateModel(
            name="WebhookDelivery",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("event_id", models.CharField(db_index=True, max_length=40)),
                (
                    "type",
                    models.CharField(
                        choices=[
                            ("attempt.failed", "A job failed"),
                            ("attempt.changed", "A failed job's verdict changed"),
                            ("incident.opened", "An incident opened"),
                            ("incident.changed", "An incident changed or reopened"),
                            ("incident.closed", "An incident closed"),
                        ],
                        max_length=30,
                    ),
                ),
                ("title", models.TextField()),
                ("body", models.TextField()),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("waiting", "Waiting"),
                            ("delivered", "Delivered"),
                            ("failed", "Failed"),
                            ("withheld", "Withheld"),
                        ],
                        default="waiting",
                        max_length=10,
                    ),
                ),
                ("next_try_at", models.DateTimeField(null=True)),
                ("failures", models.IntegerField(default=0)),
                ("error", models.TextField(blank=True)),
                ("tries", models.JSONField(default=list)),
                (
                    "cluster",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="ingest.cluster",
                    ),
                ),
                (
                    "webhook",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="deliveries",
                        to="reliability.webhook",
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "webhook deliveries",
                "indexes": [
                    models.Index(fields=["webhook", "created_at", "id"], name="deliveries_by_webhook"),
                    models.Index(fields=["cluster", "created_at"], name="deliveries_by_cluster"),
                    models.Index(
                        condition=models.Q(("next_try_at__isnull", False)),
                        fields=["webhook", "next_try_at"],
                        name="waiting_deliveries",
                    ),
                ],
            },
        ),
    ]
