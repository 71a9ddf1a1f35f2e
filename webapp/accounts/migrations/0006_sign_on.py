"""People's identities and groups, the mappings of groups, and tokens' owners."""

import django.db.models.deletion
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models

import ingest.encryption
import webapp.accounts.models


class Migration(migrations.Migration):
    dependencies = [
        ("accounts", "0005_last_submission"),
    ]

    operations = [
        migrations.CreateModel(
            name="GroupMapping",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "group",
                    models.CharField(
                        error_messages={"unique": "That group is mapped already. Remove it first."},
                        max_length=300,
                        unique=True,
                        validators=[webapp.accounts.models.validate_group],
                    ),
                ),
                (
                    "role",
                    models.CharField(
                        choices=[("viewer", "Viewer"), ("reviewer", "Reviewer"), ("admin", "Admin")],
                        default="viewer",
                        max_length=16,
                    ),
                ),
                ("slurm_accounts", models.JSONField(blank=True, default=list)),
            ],
            options={
                "ordering": ["group"],
            },
        ),
        migrations.AddField(
            model_name="token",
            name="owner",
            field=models.ForeignKey(
                blank=True,
                null=True,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="+",
                to=settings.AUTH_USER_MODEL,
            ),
        ),
        migrations.AddField(
            model_name="user",
            name="follows_sign_on",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="user",
            name="groups",
            field=models.JSONField(blank=True, default=list, editable=False),
        ),
        migrations.AddField(
            model_name="user",
            name="groups_seen_at",
            field=models.DateTimeField(editable=False, null=True),
        ),
        migrations.AddField(
            model_name="user",
            name="has_identity",
            field=models.BooleanField(default=False, editable=False),
        ),
        migrations.AddField(
            model_name="user",
            name="sees_all_jobs",
            field=models.BooleanField(default=False, editable=False),
        ),
        migrations.AddField(
            model_name="user",
            name="slurm_name",
            field=models.CharField(blank=True, max_length=150),
        ),
        migrations.CreateModel(
            name="Identity",
            fields=[
                (
                    "person",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="identity",
                        serialize=False,
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                ("issuer", models.TextField()),
                ("subject", models.TextField()),
                ("claimed_name", models.CharField(blank=True, max_length=150)),
                ("credentials", ingest.encryption.EncryptedField(blank=True)),
                ("confirmed_at", models.DateTimeField(null=True)),
                ("next_check_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("problem", models.TextField(blank=True)),
            ],
            options={
                "verbose_name_plural": "identities",
                "constraints": [models.UniqueConstraint(fields=("issuer", "subject"), name="one_person_an_identity")],
            },
        ),
    ]
