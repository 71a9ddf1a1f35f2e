from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("ingest", "0022_log_batches"),
    ]

    operations = [
        migrations.AddField(
            model_name="stream",
            name="lag",
            field=models.FloatField(null=True),
        ),
    ]
