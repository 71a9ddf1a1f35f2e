"""Each person's last form is recorded, so that a double click saves once."""

import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("accounts", "0004_failed_sign_ins_to_axes"),
    ]

    operations = [
        migrations.CreateModel(
            name="LastSubmission",
            fields=[
                (
                    "person",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                ("digest", models.CharField(blank=True, max_length=64)),
                ("sent_at", models.DateTimeField()),
                ("next_page", models.TextField(blank=True)),
                ("outcome", models.TextField(blank=True)),
                ("undo", models.TextField(blank=True)),
            ],
        ),
    ]
