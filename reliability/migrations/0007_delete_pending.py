from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("reliability", "0006_fill_outbox")]

    operations = [migrations.DeleteModel("Pending")]
