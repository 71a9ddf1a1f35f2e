from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("ingest", "0020_associations"),
    ]

    operations = [
        migrations.AlterField(
            model_name="outboxentry",
            name="queue",
            field=models.CharField(
                choices=[("default", "Default"), ("large", "Large"), ("webhooks", "Webhooks")],
                default="default",
                max_length=10,
            ),
        ),
    ]
