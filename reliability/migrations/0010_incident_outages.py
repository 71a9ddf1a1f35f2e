"""Move the columns that grouping writes from the outages to a table of their own."""

from django.db import migrations, models

COPY_ROWS = """
    INSERT INTO reliability_incidentoutage (outage_id, incident_id, pinned, former_incident_id)
    SELECT id, incident_id, pinned, former_incident_id FROM reliability_outage
    WHERE incident_id IS NOT NULL OR former_incident_id IS NOT NULL
"""


class Migration(migrations.Migration):
    dependencies = [("reliability", "0009_incident_attempts")]

    operations = [
        migrations.CreateModel(
            "IncidentOutage",
            [
                ("incident", models.ForeignKey("reliability.incident", models.SET_NULL, null=True, related_name="+")),
                ("pinned", models.BooleanField(default=False)),
                ("former_incident_id", models.BigIntegerField(null=True)),
                (
                    "outage",
                    models.OneToOneField(
                        "reliability.outage",
                        models.CASCADE,
                        primary_key=True,
                        serialize=False,
                        related_name="grouping",
                        db_constraint=False,
                    ),
                ),
            ],
        ),
        migrations.RunSQL([COPY_ROWS]),
        *(migrations.RemoveField("outage", name) for name in ("incident", "pinned", "former_incident_id")),
        # The field has no column, but SQLite would copy the whole table for it.
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.AddField(
                    "incident",
                    "outages",
                    models.ManyToManyField(
                        "reliability.outage", through="reliability.IncidentOutage", related_name="+"
                    ),
                )
            ]
        ),
    ]
