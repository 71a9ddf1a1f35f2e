from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("reliability", "0022_other_devices_of_faults")]

    operations = [
        migrations.AlterField(
            model_name="nodefault",
            name="node",
            field=models.ForeignKey(null=True, on_delete=models.CASCADE, related_name="faults", to="ingest.node"),
        )
    ]
