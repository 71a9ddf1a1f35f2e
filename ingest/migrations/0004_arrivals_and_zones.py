"""What each file arrived with, and the zone in which it was read."""

import django.core.validators
from django.db import migrations, models

import ingest.models.fields


class Migration(migrations.Migration):
    dependencies = [
        ("ingest", "0003_site_rules"),
    ]

    operations = [
        migrations.AddField(
            model_name="stream",
            name="dated_near",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="stream",
            name="timezone",
            field=models.CharField(blank=True, max_length=64),
        ),
        migrations.AddField(
            model_name="stream",
            name="utc_offset",
            field=models.IntegerField(null=True),
        ),
        migrations.AddField(
            model_name="upload",
            name="jobs_from",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="upload",
            name="jobs_until",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="upload",
            name="other_nodes",
            field=models.JSONField(default=list),
        ),
        migrations.AddField(
            model_name="uploadfile",
            name="lines",
            field=models.BigIntegerField(null=True),
        ),
        migrations.AlterField(
            model_name="cluster",
            name="name",
            field=ingest.models.fields.NameField(
                max_length=100,
                unique=True,
                validators=[
                    django.core.validators.RegexValidator(
                        "^[A-Za-z0-9][A-Za-z0-9._-]{0,99}\\Z",
                        "A cluster's name has up to 100 letters, digits, dots, hyphens and underscores, and starts with a letter or digit.",
                    )
                ],
            ),
        ),
    ]
