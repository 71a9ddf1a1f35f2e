import uuid

import django.core.validators
import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("ingest", "0018_node_versions"),
        ("reliability", "0023_slowdowns_without_a_node"),
    ]

    operations = [
        migrations.CreateModel(
            name="JobComment",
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
                ("text", models.TextField()),
                ("updated_at", models.DateTimeField(db_index=True, default=django.utils.timezone.now)),
            ],
        ),
        migrations.CreateModel(
            name="OwnerAddress",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("user", models.CharField(max_length=150, unique=True)),
                ("address", models.CharField(blank=True, max_length=254)),
            ],
            options={
                "verbose_name_plural": "owner addresses",
            },
        ),
        migrations.AddField(
            model_name="alerttarget",
            name="accounts",
            field=models.JSONField(blank=True, default=list),
        ),
        migrations.AddField(
            model_name="alerttarget",
            name="address_pattern",
            field=models.CharField(blank=True, default="", max_length=200),
        ),
        migrations.AddField(
            model_name="alerttarget",
            name="mails_owners",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="alerttarget",
            name="max_per_owner",
            field=models.PositiveIntegerField(
                default=10,
                validators=[
                    django.core.validators.MinValueValidator(1),
                    django.core.validators.MaxValueValidator(1000),
                ],
            ),
        ),
        migrations.AddField(
            model_name="alerttarget",
            name="owners_since",
            field=models.DateTimeField(default=django.utils.timezone.now, editable=False),
        ),
        migrations.AddField(
            model_name="alerttarget",
            name="partitions",
            field=models.JSONField(blank=True, default=list),
        ),
        migrations.AddField(
            model_name="alerttarget",
            name="users",
            field=models.JSONField(blank=True, default=list),
        ),
        migrations.AddField(
            model_name="message",
            name="address",
            field=models.TextField(blank=True, default=""),
        ),
        migrations.AddField(
            model_name="message",
            name="advice",
            field=models.JSONField(null=True),
        ),
        migrations.AlterField(
            model_name="message",
            name="status",
            field=models.CharField(
                choices=[("waiting", "Waiting"), ("sent", "Sent"), ("failed", "Failed"), ("withheld", "Withheld")],
                default="waiting",
                max_length=10,
            ),
        ),
        migrations.CreateModel(
            name="OwnerNotice",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("job", models.TextField()),
                ("user", models.TextField()),
                ("key", models.UUIDField(default=uuid.uuid4, unique=True)),
                ("told", models.JSONField(default=list)),
                ("corrections", models.IntegerField(default=0)),
                ("updated_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("waiting_since", models.DateTimeField(null=True)),
                ("due_at", models.DateTimeField(null=True)),
                (
                    "cluster",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="owner_notices",
                        to="ingest.cluster",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="NoticeAttempt",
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
                ("watch_until", models.DateTimeField(db_index=True, null=True)),
                ("seen", models.JSONField()),
                ("told", models.JSONField(null=True)),
                (
                    "message",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="reliability.message",
                    ),
                ),
                (
                    "notice",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="attempts",
                        to="reliability.ownernotice",
                    ),
                ),
            ],
        ),
        migrations.AddField(
            model_name="message",
            name="notice",
            field=models.ForeignKey(
                null=True,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="messages",
                to="reliability.ownernotice",
            ),
        ),
        migrations.AddIndex(
            model_name="ownernotice",
            index=models.Index(fields=["cluster", "job"], name="reliability_cluster_beaac9_idx"),
        ),
        migrations.AddIndex(
            model_name="ownernotice",
            index=models.Index(fields=["due_at"], name="reliability_due_at_9ad053_idx"),
        ),
    ]
