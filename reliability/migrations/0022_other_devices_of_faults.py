from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("reliability", "0021_rma_updates")]

    operations = [migrations.AddField(model_name="nodefault", name="other_devices", field=models.JSONField(null=True))]
