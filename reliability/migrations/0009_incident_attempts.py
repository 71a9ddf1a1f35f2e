"""Move the columns that grouping writes from the verdicts to a table of their own."""

from django.db import migrations, models

OWNER_FIELDS = ("partition", "account", "user", "gpus")
MOVED_FIELDS = ("incident", "pinned", "former_incident_id", "gpu_hours_lost", "loss_estimated")
IN_AN_INCIDENT = models.Q(incident__isnull=False)
COLUMNS = """
    incident_id, pinned, former_incident_id, gpu_hours_lost, loss_estimated,
    "partition", account, "user", gpus, fault_time
"""
COPY_ROWS = f"""
    INSERT INTO reliability_incidentattempt (verdict_id, {COLUMNS})
    SELECT attempt_id, {COLUMNS} FROM reliability_verdict
    WHERE incident_id IS NOT NULL OR former_incident_id IS NOT NULL OR gpu_hours_lost <> 0 OR loss_estimated
"""


class Migration(migrations.Migration):
    dependencies = [("reliability", "0008_plain_names")]

    operations = [
        migrations.CreateModel(
            "IncidentAttempt",
            [
                ("pinned", models.BooleanField(default=False)),
                ("former_incident_id", models.BigIntegerField(null=True)),
                (
                    "verdict",
                    models.OneToOneField(
                        "reliability.verdict",
                        models.CASCADE,
                        primary_key=True,
                        serialize=False,
                        related_name="grouping",
                        db_constraint=False,
                    ),
                ),
                (
                    "incident",
                    models.ForeignKey(
                        "reliability.incident", models.SET_NULL, null=True, related_name="attempts", db_index=False
                    ),
                ),
                ("partition", models.TextField(blank=True)),
                ("account", models.TextField(blank=True)),
                ("user", models.TextField(blank=True)),
                ("gpus", models.BigIntegerField(null=True)),
                ("fault_time", models.DateTimeField()),
                ("gpu_hours_lost", models.FloatField(default=0)),
                ("loss_estimated", models.BooleanField(default=False)),
            ],
        ),
        migrations.RunSQL([COPY_ROWS]),
        migrations.RemoveIndex("verdict", "grouped_verdicts"),
        *(migrations.RemoveIndex("verdict", f"grouped_by_{by}") for by in OWNER_FIELDS),
        *(migrations.RemoveField("verdict", name) for name in MOVED_FIELDS),
        *(
            migrations.AddIndex(
                "incidentattempt",
                models.Index(
                    fields=[by, "incident", "gpu_hours_lost"], condition=IN_AN_INCIDENT, name=f"grouped_by_{by}"
                ),
            )
            for by in OWNER_FIELDS
        ),
        migrations.AddIndex(
            "incidentattempt",
            models.Index(fields=["incident", "fault_time"], condition=IN_AN_INCIDENT, name="grouped_by_incident"),
        ),
        # The field has no column, but SQLite would copy the whole table for it.
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.AddField(
                    "incident",
                    "verdicts",
                    models.ManyToManyField(
                        "reliability.verdict", through="reliability.IncidentAttempt", related_name="+"
                    ),
                )
            ]
        ),
    ]
