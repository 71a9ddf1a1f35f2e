from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("ingest", "0014_good_attempts")]

    operations = [
        migrations.CreateModel(
            name="RootError",
            fields=[
                (
                    "attempt",
                    models.OneToOneField(
                        on_delete=models.CASCADE,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to="ingest.attempt",
                    ),
                ),
                ("template", models.TextField()),
            ],
            options={"indexes": [models.Index(fields=["template", "attempt"], name="root_errors_by_template")]},
        ),
    ]
