"""What the stages after a verdict need to know about it."""

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("reliability", "0004_restricted_reasons"),
    ]

    operations = [
        migrations.AddField(
            model_name="verdict",
            name="needs_grouping",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="verdict",
            name="version",
            field=models.IntegerField(default=1),
        ),
    ]
