"""Rename models and fields, with the indexes and constraints that carry their names."""

from django.db import migrations, models

MODELS = {
    "Oddity": "DeviceAnomaly",
    "ReportedMark": "ReportedProgress",
    "Resume": "RunResumption",
    "StoredTie": "StoredGroupingKey",
    "Training": "TrainingAttempt",
}
FIELDS = [
    ("alert", "standing", "active"),
    ("heartbeat", "pulse", "payload"),
    ("incident", "lead", "primary_attempt"),
    ("nodefault", "excused", "is_shared"),
    ("outageedit", "corrects", "original_start"),
    ("probedjob", "look_at", "next_check_at"),
    ("probedjob", "memory", "state"),
    ("storedgroupingkey", "key", "digest"),
    ("storedgroupingkey", "place", "machine"),
    ("trainingattempt", "course", "packed_progress"),
    ("trainingattempt", "link", "packed_link"),
    ("trainingattempt", "relative", "packed_attempt"),
]
INDEXES = [
    ("runresumption", "resumptions_by_time", "reliability_cluster_da7f4b_idx"),
    ("storedgroupingkey", "keys_by_member", "reliability_member__f4c1eb_idx"),
    ("trainingattempt", "training_by_family", "reliability_family_34ab3c_idx"),
]


class Migration(migrations.Migration):
    dependencies = [("reliability", "0007_delete_pending")]

    operations = [
        migrations.RemoveIndex("storedtie", "reliability_key_ba4d5f_idx"),
        migrations.RemoveConstraint("oddity", "one_oddity_a_step"),
        migrations.RemoveConstraint("reportedmark", "one_mark_a_moment"),
        *(migrations.RenameModel(old, new) for old, new in MODELS.items()),
        *(migrations.RenameField(model, old, new) for model, old, new in FIELDS),
        *(migrations.RenameIndex(model, new_name=new, old_name=old) for model, new, old in INDEXES),
        migrations.AlterModelOptions("deviceanomaly", {"verbose_name_plural": "device anomalies"}),
        migrations.AddIndex("storedgroupingkey", models.Index(fields=["digest", "end"], name="keys_by_digest")),
        migrations.AddConstraint(
            "deviceanomaly",
            models.UniqueConstraint(fields=["cluster", "node", "device", "process", "step"], name="one_anomaly_a_step"),
        ),
        migrations.AddConstraint(
            "reportedprogress",
            models.UniqueConstraint(fields=["cluster", "job", "time", "kind"], name="one_progress_point_a_moment"),
        ),
    ]
