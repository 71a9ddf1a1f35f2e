from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("ingest", "0018_node_versions"),
    ]

    operations = [
        migrations.AlterField(
            model_name="gpulocation",
            name="serial",
            field=models.TextField(blank=True),
        ),
        migrations.AddIndex(
            model_name="gpulocation",
            index=models.Index(fields=["serial", "node"], name="gpus_by_serial"),
        ),
        migrations.AddIndex(
            model_name="gpulocation",
            index=models.Index(fields=["uuid", "node"], name="gpus_by_uuid"),
        ),
    ]
