"""Tables, columns, indexes and constraints get plainer names. No row changes."""

from django.db import migrations, models

MODELS = {
    "Dossier": "Job",
    "DossierAlias": "JobAlias",
    "Watch": "JobProgress",
    "Tail": "LogCursor",
    "Hearing": "NodeLogCoverage",
    "ServiceSpell": "ServicePeriod",
    "GpuSighting": "GpuLocation",
    "Source": "DataSource",
    "Inquiry": "BackfillRequest",
    "Answered": "BackfilledPeriod",
    "Observation": "AttributorObservation",
}
FIELDS = [
    ("job", "job", "scheduler_id"),
    ("attempt", "dossier", "parent_job"),
    ("jobalias", "dossier", "job"),
    ("jobprogress", "dossier", "job"),
    ("coveragegap", "dossier", "job"),
    ("stream", "dossier", "job"),
    ("upload", "dossiers", "jobs"),
    ("uploadfile", "fate", "result"),
    ("logcursor", "pause", "scanner_state"),
    ("nodestate", "first_said", "first_reported_at"),
    ("nodestate", "last_said", "last_reported_at"),
    ("attributor", "filed", "imported"),
]


class Migration(migrations.Migration):
    dependencies = [("ingest", "0008_delete_work")]

    operations = [
        migrations.RemoveIndex("dossier", "unnamed_dossiers"),
        migrations.RemoveConstraint("dossier", "one_dossier_a_job"),
        migrations.RemoveConstraint("dossieralias", "one_alias_a_dossier"),
        migrations.RemoveConstraint("tail", "one_tail_a_key"),
        migrations.RemoveConstraint("inquiry", "one_inquiry_an_attempt"),
        *(migrations.RenameModel(old, new) for old, new in MODELS.items()),
        *(migrations.RenameField(model, old, new) for model, old, new in FIELDS),
        migrations.AlterModelOptions("backfilledperiod", {}),
        migrations.AlterModelOptions("backfillrequest", {}),
        migrations.AlterModelOptions("jobprogress", {"verbose_name_plural": "job progress"}),
        migrations.RenameIndex(
            "backfilledperiod", "ingest_back_node_id_2fb8b7_idx", old_name="ingest_answ_node_id_fb191e_idx"
        ),
        migrations.RenameIndex(
            "backfilledperiod", "ingest_back_source__5d2789_idx", old_name="ingest_answ_source__86232d_idx"
        ),
        migrations.RenameIndex(
            "backfillrequest", "ingest_back_source__1e113d_idx", old_name="ingest_inqu_source__1ee2d6_idx"
        ),
        migrations.RenameIndex(
            "nodelogcoverage", "ingest_node_node_id_4ce6bb_idx", old_name="ingest_hear_node_id_e3a43e_idx"
        ),
        migrations.AlterField(
            "backfilledperiod",
            "source",
            models.ForeignKey(
                db_index=False, on_delete=models.CASCADE, related_name="backfilled_periods", to="ingest.datasource"
            ),
        ),
        migrations.AlterField(
            "backfillrequest",
            "source",
            models.ForeignKey(
                db_index=False, on_delete=models.CASCADE, related_name="backfill_requests", to="ingest.datasource"
            ),
        ),
        migrations.AlterField(
            "gpulocation",
            "node",
            models.ForeignKey(on_delete=models.CASCADE, related_name="gpu_locations", to="ingest.node"),
        ),
        migrations.AlterField(
            "job",
            "cluster",
            models.ForeignKey(db_index=False, on_delete=models.CASCADE, related_name="jobs", to="ingest.cluster"),
        ),
        migrations.AlterField(
            "jobprogress",
            "job",
            models.OneToOneField(
                on_delete=models.CASCADE, primary_key=True, related_name="progress", serialize=False, to="ingest.job"
            ),
        ),
        migrations.AlterField(
            "logcursor",
            "feed",
            models.ForeignKey(db_index=False, on_delete=models.CASCADE, related_name="cursors", to="ingest.feed"),
        ),
        migrations.AlterField(
            "logcursor",
            "stream",
            models.OneToOneField(null=True, on_delete=models.CASCADE, related_name="cursor", to="ingest.stream"),
        ),
        migrations.AlterField(
            "nodelogcoverage",
            "node",
            models.ForeignKey(db_index=False, on_delete=models.CASCADE, related_name="log_coverage", to="ingest.node"),
        ),
        migrations.AlterField(
            "nodelogcoverage",
            "stream",
            models.ForeignKey(on_delete=models.CASCADE, related_name="log_coverage", to="ingest.stream"),
        ),
        migrations.AlterField(
            "outputrange",
            "stream",
            models.ForeignKey(on_delete=models.CASCADE, related_name="output_ranges", to="ingest.stream"),
        ),
        migrations.AlterField(
            "serviceperiod",
            "cluster",
            models.ForeignKey(on_delete=models.CASCADE, related_name="service_periods", to="ingest.cluster"),
        ),
        migrations.AlterField(
            "serviceperiod",
            "node",
            models.ForeignKey(on_delete=models.CASCADE, related_name="service_periods", to="ingest.node"),
        ),
        migrations.AlterField(
            "uploadfile",
            "stream",
            models.ForeignKey(null=True, on_delete=models.CASCADE, related_name="upload_files", to="ingest.stream"),
        ),
        migrations.AddIndex(
            "job",
            models.Index(
                condition=models.Q(("unnamed", True)), fields=["cluster", "scheduler_id"], name="unnamed_jobs"
            ),
        ),
        migrations.AddConstraint(
            "backfillrequest", models.UniqueConstraint(fields=("source", "attempt"), name="one_backfill_an_attempt")
        ),
        migrations.AddConstraint(
            "job",
            models.UniqueConstraint(
                condition=models.Q(("unnamed", False)),
                fields=("cluster", "scheduler_id"),
                name="one_job_a_scheduler_id",
            ),
        ),
        migrations.AddConstraint("jobalias", models.UniqueConstraint(fields=("alias", "job"), name="one_alias_a_job")),
        migrations.AddConstraint("logcursor", models.UniqueConstraint(fields=("feed", "key"), name="one_cursor_a_key")),
    ]
