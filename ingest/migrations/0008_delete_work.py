from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("ingest", "0007_outbox"), ("reliability", "0006_fill_outbox")]

    operations = [migrations.DeleteModel(name) for name in ("Wait", "Work", "Revision")]
