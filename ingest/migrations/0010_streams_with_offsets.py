from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("ingest", "0009_plain_names"),
    ]

    operations = [
        migrations.AddIndex(
            model_name="stream",
            index=models.Index(
                condition=models.Q(("utc_offset__isnull", False)), fields=["cluster", "id"], name="streams_with_offsets"
            ),
        ),
    ]
