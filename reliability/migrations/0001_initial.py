import django.db.models.deletion
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("ingest", "0001_initial"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="ReportSchedule",
            fields=[
                (
                    "cluster",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to="ingest.cluster",
                    ),
                ),
                (
                    "mode",
                    models.CharField(
                        choices=[
                            ("draft", "Draft it for review"),
                            ("publish", "Publish it by itself"),
                            ("off", "No weekly report"),
                        ],
                        default="draft",
                        max_length=10,
                    ),
                ),
                ("next_week", models.DateField()),
            ],
        ),
        migrations.CreateModel(
            name="AlertTarget",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=100, unique=True)),
                ("url", models.TextField()),
                ("service", models.CharField(max_length=100)),
                ("events", models.JSONField(default=list)),
                ("sub_domains", models.JSONField(blank=True, default=list)),
                ("min_gpus", models.PositiveIntegerField(default=0)),
                ("on", models.BooleanField(default=True)),
                ("since", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "cluster",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="ingest.cluster",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Incident",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "kind",
                    models.CharField(
                        choices=[("node", "Node fault"), ("shared", "Shared fault"), ("job", "Job failure")],
                        default="job",
                        max_length=10,
                    ),
                ),
                ("sub_domain", models.CharField(max_length=20)),
                ("cause", models.TextField(blank=True)),
                ("title", models.TextField(blank=True)),
                ("summary", models.TextField(blank=True)),
                ("action", models.TextField(blank=True)),
                ("confidence", models.CharField(blank=True, max_length=10)),
                ("component", models.TextField(blank=True)),
                ("node_list", models.TextField(blank=True)),
                ("start", models.DateTimeField()),
                ("end", models.DateTimeField(null=True)),
                ("attempt_count", models.IntegerField(default=0)),
                ("outage_count", models.IntegerField(default=0)),
                ("fault_count", models.IntegerField(default=0)),
                ("job_loss", models.FloatField(default=0)),
                ("loss_estimated", models.BooleanField(default=False)),
                ("capacity_loss", models.FloatField(default=0)),
                ("gpu_hours_lost", models.FloatField(default=0)),
                ("provisional", models.BooleanField(default=False)),
                ("is_failure", models.BooleanField(default=False)),
                ("retracted", models.BooleanField(default=False)),
                (
                    "status",
                    models.CharField(
                        choices=[("open", "Open"), ("acknowledged", "Acknowledged"), ("resolved", "Resolved")],
                        default="open",
                        max_length=15,
                    ),
                ),
                ("ticket", models.URLField(blank=True, max_length=1000)),
                (
                    "fix",
                    models.CharField(
                        blank=True,
                        choices=[
                            ("reset", "Reset"),
                            ("reseated", "Reseated"),
                            ("part_replaced", "Part replaced"),
                            ("software_changed", "Software or configuration changed"),
                            ("job_fixed", "Job fixed by its owner"),
                            ("no_fault_found", "No fault found"),
                            ("other", "Other"),
                        ],
                        max_length=20,
                    ),
                ),
                ("follow_up", models.TextField(blank=True)),
                ("follow_up_done", models.BooleanField(default=False)),
                ("dismissed", models.BooleanField(default=False)),
                ("resolved_at", models.DateTimeField(null=True)),
                ("revision", models.IntegerField(default=1)),
                (
                    "assignee",
                    models.ForeignKey(
                        blank=True,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "cluster",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="incidents",
                        to="ingest.cluster",
                    ),
                ),
                (
                    "lead",
                    models.ForeignKey(
                        null=True, on_delete=django.db.models.deletion.SET_NULL, related_name="+", to="ingest.attempt"
                    ),
                ),
                (
                    "merged_into",
                    models.ForeignKey(
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="reliability.incident",
                    ),
                ),
                ("nodes", models.ManyToManyField(related_name="incidents", to="ingest.node")),
            ],
        ),
        migrations.CreateModel(
            name="LedgerEntry",
            fields=[
                ("attempt_id", models.BigIntegerField(primary_key=True, serialize=False)),
                ("start", models.FloatField()),
                ("end", models.FloatField()),
                ("long", models.BooleanField()),
                ("running", models.BooleanField()),
                ("loss", models.FloatField(null=True)),
                ("loss_estimated", models.BooleanField()),
                ("packed", models.BinaryField()),
                (
                    "cluster",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="ingest.cluster",
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "ledger entries",
            },
        ),
        migrations.CreateModel(
            name="Message",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "status",
                    models.CharField(
                        choices=[("waiting", "Waiting"), ("sent", "Sent"), ("failed", "Failed")],
                        default="waiting",
                        max_length=10,
                    ),
                ),
                ("title", models.TextField(blank=True)),
                ("tries", models.IntegerField(default=0)),
                ("error", models.TextField(blank=True)),
                ("sent_at", models.DateTimeField(null=True)),
                (
                    "cluster",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="ingest.cluster"
                    ),
                ),
                (
                    "target",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="messages",
                        to="reliability.alerttarget",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Alert",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("incident", "Incident"),
                            ("node", "Node"),
                            ("retraction", "Retraction"),
                            ("feed", "Feed"),
                            ("feed_back", "Feed Back"),
                        ],
                        max_length=20,
                    ),
                ),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("due_at", models.DateTimeField(null=True)),
                ("standing", models.BooleanField(default=True)),
                (
                    "cluster",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="ingest.cluster"
                    ),
                ),
                (
                    "feed",
                    models.ForeignKey(
                        null=True, on_delete=django.db.models.deletion.CASCADE, related_name="alerts", to="ingest.feed"
                    ),
                ),
                (
                    "target",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="alerts",
                        to="reliability.alerttarget",
                    ),
                ),
                (
                    "incident",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="alerts",
                        to="reliability.incident",
                    ),
                ),
                (
                    "message",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="alerts",
                        to="reliability.message",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="NodeAction",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("kind", models.CharField(choices=[("drain", "Drain"), ("return", "Return")], max_length=10)),
                ("reason", models.TextField(blank=True)),
                ("requested_by", models.TextField()),
                ("automatic", models.BooleanField(default=False)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("requested", "Requested"),
                            ("taken", "Taken"),
                            ("done", "Done"),
                            ("failed", "Failed"),
                            ("withdrawn", "Withdrawn"),
                        ],
                        default="requested",
                        max_length=10,
                    ),
                ),
                ("result", models.TextField(blank=True)),
                ("finished_at", models.DateTimeField(null=True)),
                (
                    "cluster",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="actions",
                        to="ingest.cluster",
                    ),
                ),
                (
                    "feed",
                    models.ForeignKey(
                        null=True, on_delete=django.db.models.deletion.SET_NULL, related_name="+", to="ingest.feed"
                    ),
                ),
                (
                    "incident",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="actions",
                        to="reliability.incident",
                    ),
                ),
                (
                    "node",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="actions", to="ingest.node"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="NodeFault",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("pinned", models.BooleanField(default=False)),
                ("former_incident_id", models.BigIntegerField(null=True)),
                ("start", models.DateTimeField()),
                ("end", models.DateTimeField()),
                ("symptom", models.TextField(blank=True)),
                ("sub_domain", models.CharField(max_length=20)),
                ("cause", models.TextField()),
                ("confidence", models.CharField(max_length=10)),
                ("title", models.TextField()),
                ("action", models.TextField(blank=True)),
                ("device", models.TextField(blank=True)),
                ("source", models.CharField(blank=True, max_length=10)),
                ("line", models.BigIntegerField(null=True)),
                ("text", models.TextField(blank=True)),
                ("excused", models.BooleanField(default=False)),
                (
                    "attempt",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="node_faults",
                        to="ingest.attempt",
                    ),
                ),
                (
                    "cluster",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="node_faults", to="ingest.cluster"
                    ),
                ),
                (
                    "incident",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="faults",
                        to="reliability.incident",
                    ),
                ),
                (
                    "node",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="faults", to="ingest.node"
                    ),
                ),
                (
                    "stream",
                    models.ForeignKey(
                        null=True, on_delete=django.db.models.deletion.SET_NULL, related_name="+", to="ingest.stream"
                    ),
                ),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="Note",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("line", models.BigIntegerField(null=True)),
                ("text", models.TextField()),
                ("author", models.TextField()),
                ("author_key", models.CharField(max_length=50)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "attempt",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="notes",
                        to="ingest.attempt",
                    ),
                ),
                (
                    "cluster",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="notes", to="ingest.cluster"
                    ),
                ),
                (
                    "incident",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="notes",
                        to="reliability.incident",
                    ),
                ),
                (
                    "node",
                    models.ForeignKey(
                        null=True, on_delete=django.db.models.deletion.CASCADE, related_name="notes", to="ingest.node"
                    ),
                ),
                (
                    "stream",
                    models.ForeignKey(
                        null=True, on_delete=django.db.models.deletion.CASCADE, related_name="notes", to="ingest.stream"
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
            },
        ),
        migrations.CreateModel(
            name="Oddity",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("node", models.TextField()),
                ("device", models.TextField()),
                ("process", models.TextField()),
                ("step", models.BigIntegerField()),
                ("at", models.FloatField()),
                (
                    "cluster",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="ingest.cluster",
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "oddities",
            },
        ),
        migrations.CreateModel(
            name="Outage",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("pinned", models.BooleanField(default=False)),
                ("former_incident_id", models.BigIntegerField(null=True)),
                ("start", models.DateTimeField()),
                ("end", models.DateTimeField(null=True)),
                ("reason", models.TextField(blank=True)),
                ("gpus", models.IntegerField(null=True)),
                (
                    "recorded_kind",
                    models.CharField(
                        choices=[("fault", "Fault"), ("planned", "Planned"), ("neither", "Neither")],
                        default="fault",
                        max_length=10,
                    ),
                ),
                ("basis", models.TextField(blank=True)),
                ("origins", models.JSONField(default=list)),
                ("edited", models.BooleanField(default=False)),
                (
                    "kind",
                    models.CharField(
                        choices=[("fault", "Fault"), ("planned", "Planned"), ("neither", "Neither")],
                        default="fault",
                        max_length=10,
                    ),
                ),
                ("sub_domain", models.CharField(default="unattributed", max_length=20)),
                ("cause", models.TextField(blank=True)),
                (
                    "cluster",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="outages",
                        to="ingest.cluster",
                    ),
                ),
                (
                    "incident",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="%(class)ss",
                        to="reliability.incident",
                    ),
                ),
                (
                    "node",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="outages",
                        to="ingest.node",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="AuditEntry",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("at", models.DateTimeField(default=django.utils.timezone.now)),
                ("actor", models.TextField()),
                ("actor_key", models.CharField(blank=True, max_length=50)),
                ("action", models.CharField(max_length=50)),
                ("summary", models.TextField()),
                ("reason", models.TextField(blank=True)),
                ("changes", models.JSONField(default=dict)),
                ("revision", models.IntegerField(null=True)),
                (
                    "attempt",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="audit",
                        to="ingest.attempt",
                    ),
                ),
                (
                    "cluster",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="audit",
                        to="ingest.cluster",
                    ),
                ),
                (
                    "node",
                    models.ForeignKey(
                        null=True, on_delete=django.db.models.deletion.SET_NULL, related_name="audit", to="ingest.node"
                    ),
                ),
                (
                    "incident",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="audit",
                        to="reliability.incident",
                    ),
                ),
                (
                    "outage",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="audit",
                        to="reliability.outage",
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "audit entries",
            },
        ),
        migrations.CreateModel(
            name="OutageEdit",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("corrects", models.DateTimeField(null=True)),
                ("start", models.DateTimeField(null=True)),
                ("end", models.DateTimeField(null=True)),
                ("reopens", models.BooleanField(default=False)),
                (
                    "kind",
                    models.CharField(
                        blank=True,
                        choices=[("fault", "Fault"), ("planned", "Planned"), ("neither", "Neither")],
                        max_length=10,
                    ),
                ),
                ("text", models.TextField(blank=True)),
                ("withdrawn_at", models.DateTimeField(null=True)),
                (
                    "node",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="outage_edits", to="ingest.node"
                    ),
                ),
                (
                    "outage",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="edits",
                        to="reliability.outage",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Override",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("confirms", models.BooleanField(default=False)),
                ("sub_domain", models.CharField(blank=True, max_length=20)),
                ("cause", models.TextField(blank=True)),
                ("nodes", models.JSONField(default=list)),
                ("component", models.TextField(blank=True)),
                (
                    "kind",
                    models.CharField(
                        blank=True,
                        choices=[("fault", "Fault"), ("planned", "Planned"), ("neither", "Neither")],
                        max_length=10,
                    ),
                ),
                ("reason", models.TextField(blank=True)),
                ("author", models.TextField()),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("withdrawn_at", models.DateTimeField(null=True)),
                ("withdrawn_by", models.TextField(blank=True)),
                ("withdrawal_reason", models.TextField(blank=True)),
                (
                    "attempt",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="overrides",
                        to="ingest.attempt",
                    ),
                ),
                (
                    "cluster",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="overrides", to="ingest.cluster"
                    ),
                ),
                (
                    "diagnosis",
                    models.ForeignKey(
                        null=True, on_delete=django.db.models.deletion.SET_NULL, related_name="+", to="ingest.diagnosis"
                    ),
                ),
                (
                    "outage",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="overrides",
                        to="reliability.outage",
                    ),
                ),
            ],
        ),
        migrations.AddField(
            model_name="outage",
            name="override",
            field=models.ForeignKey(
                null=True, on_delete=django.db.models.deletion.SET_NULL, related_name="+", to="reliability.override"
            ),
        ),
        migrations.CreateModel(
            name="Pending",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "task",
                    models.CharField(
                        choices=[
                            ("tally-attempts", "Tally Attempts"),
                            ("group-attempts", "Group Attempts"),
                            ("group-nodes", "Group Nodes"),
                            ("derive-outages", "Derive Outages"),
                        ],
                        max_length=20,
                    ),
                ),
                ("ids", models.JSONField()),
                (
                    "cluster",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="ingest.cluster",
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "pending",
            },
        ),
        migrations.CreateModel(
            name="ProbedJob",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("job", models.TextField()),
                ("heard_at", models.FloatField(default=0)),
                ("heard_since", models.FloatField(default=0)),
                ("look_at", models.FloatField(default=0)),
                ("memory", models.BinaryField(default=b"")),
                (
                    "cluster",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="probed_jobs",
                        to="ingest.cluster",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Heartbeat",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("rank", models.IntegerField()),
                ("process", models.TextField()),
                ("serial", models.BigIntegerField()),
                ("pulse", models.BinaryField()),
                (
                    "job",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="heartbeats",
                        to="reliability.probedjob",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="ReasonPattern",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("pattern", models.CharField(max_length=500)),
                (
                    "kind",
                    models.CharField(
                        blank=True,
                        choices=[("fault", "Fault"), ("planned", "Planned"), ("neither", "Neither")],
                        max_length=10,
                    ),
                ),
                ("sub_domain", models.CharField(blank=True, max_length=20)),
                ("cause", models.CharField(blank=True, max_length=100)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "cluster",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="reason_patterns", to="ingest.cluster"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Report",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("start", models.DateTimeField()),
                ("end", models.DateTimeField()),
                ("issue", models.IntegerField(default=1)),
                ("commentary", models.TextField(blank=True)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("publish_at", models.DateTimeField(null=True)),
                ("published_at", models.DateTimeField(null=True)),
                ("published_by", models.TextField(blank=True)),
                ("frozen", models.JSONField(null=True)),
                (
                    "cluster",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="reports",
                        to="ingest.cluster",
                    ),
                ),
            ],
        ),
        migrations.AddField(
            model_name="message",
            name="report",
            field=models.ForeignKey(
                null=True, on_delete=django.db.models.deletion.CASCADE, related_name="messages", to="reliability.report"
            ),
        ),
        migrations.CreateModel(
            name="ReportedMark",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("job", models.CharField(max_length=200)),
                ("time", models.DateTimeField()),
                ("kind", models.CharField(max_length=10)),
                ("step", models.BigIntegerField(null=True)),
                ("seconds", models.FloatField(null=True)),
                ("run", models.CharField(blank=True, max_length=200)),
                (
                    "cluster",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="ingest.cluster",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Resume",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("partition", models.TextField(blank=True)),
                ("account", models.TextField(blank=True)),
                ("user", models.TextField(blank=True)),
                ("size", models.IntegerField()),
                ("sub_domain", models.CharField(blank=True, max_length=20)),
                ("attempt_id", models.BigIntegerField(db_index=True)),
                ("at", models.FloatField()),
                ("seconds", models.FloatField()),
                (
                    "cluster",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="ingest.cluster",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Rollup",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("partition", models.TextField(blank=True)),
                ("account", models.TextField(blank=True)),
                ("user", models.TextField(blank=True)),
                ("size", models.IntegerField()),
                ("sub_domain", models.CharField(blank=True, max_length=20)),
                ("detail", models.SmallIntegerField(choices=[(0, "None"), (1, "Teams"), (2, "Users")])),
                ("monthly", models.BooleanField()),
                ("day", models.DateField()),
                ("key", models.CharField(max_length=24)),
                ("allocated", models.BigIntegerField()),
                ("measured", models.BigIntegerField()),
                ("productive", models.BigIntegerField()),
                ("checkpoint", models.BigIntegerField()),
                ("lost_work", models.BigIntegerField()),
                ("recovery", models.BigIntegerField()),
                ("startup", models.BigIntegerField()),
                ("parked", models.BigIntegerField()),
                ("unobserved", models.BigIntegerField()),
                ("estimated", models.BigIntegerField()),
                ("runtime", models.BigIntegerField()),
                ("interruptions", models.BigIntegerField()),
                (
                    "cluster",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="ingest.cluster",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Run",
            fields=[
                ("id", models.BigIntegerField(primary_key=True, serialize=False)),
                ("name", models.TextField(blank=True)),
                ("user", models.TextField(blank=True)),
                ("account", models.TextField(blank=True)),
                ("partition", models.TextField(blank=True)),
                ("size", models.IntegerField()),
                ("shared", models.BooleanField(default=False)),
                ("start", models.DateTimeField()),
                ("end", models.DateTimeField()),
                ("running", models.BooleanField(default=False)),
                ("attempt_count", models.IntegerField()),
                ("gpus", models.BigIntegerField()),
                ("goodput", models.FloatField(null=True)),
                ("gpu_hours_lost", models.FloatField()),
                (
                    "cluster",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="runs",
                        to="ingest.cluster",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Silence",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("nodes", models.JSONField(default=list)),
                ("sub_domain", models.CharField(blank=True, max_length=20)),
                ("reason", models.TextField()),
                ("author", models.TextField()),
                ("start", models.DateTimeField(default=django.utils.timezone.now)),
                ("end", models.DateTimeField()),
                (
                    "cluster",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="silences", to="ingest.cluster"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="StoredTie",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("key", models.CharField(max_length=80)),
                ("start", models.DateTimeField()),
                ("end", models.DateTimeField()),
                ("member_kind", models.CharField(max_length=10)),
                ("member_id", models.BigIntegerField()),
                ("incident_id", models.BigIntegerField(db_index=True)),
                ("pinned", models.BooleanField(default=False)),
                ("role", models.CharField(max_length=10)),
                ("place", models.CharField(blank=True, max_length=20)),
                (
                    "cluster",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="ingest.cluster",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Training",
            fields=[
                ("attempt_id", models.BigIntegerField(primary_key=True, serialize=False)),
                ("family", models.CharField(max_length=33)),
                ("start", models.FloatField()),
                ("end", models.FloatField()),
                ("run_id", models.BigIntegerField(db_index=True)),
                ("relative", models.BinaryField()),
                ("link", models.BinaryField()),
                ("course", models.BinaryField()),
                (
                    "cluster",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="ingest.cluster"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="UnexplainedLine",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("line", models.BigIntegerField()),
                ("text", models.TextField()),
                ("shape", models.TextField()),
                ("caught", models.BooleanField()),
                (
                    "attempt",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="ingest.attempt"
                    ),
                ),
                (
                    "cluster",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="ingest.cluster"
                    ),
                ),
                (
                    "stream",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="ingest.stream"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Verdict",
            fields=[
                ("pinned", models.BooleanField(default=False)),
                ("former_incident_id", models.BigIntegerField(null=True)),
                (
                    "attempt",
                    models.OneToOneField(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="verdict",
                        serialize=False,
                        to="ingest.attempt",
                    ),
                ),
                ("when", models.DateTimeField()),
                ("partition", models.TextField(blank=True)),
                ("account", models.TextField(blank=True)),
                ("user", models.TextField(blank=True)),
                ("gpus", models.BigIntegerField(null=True)),
                ("fault_time", models.DateTimeField()),
                ("sub_domain", models.CharField(max_length=20)),
                ("cause", models.TextField()),
                ("nodes", models.JSONField(default=list)),
                ("component", models.TextField(blank=True)),
                ("overridden", models.BooleanField(default=False)),
                ("engine_changed", models.BooleanField(default=False)),
                ("gpu_hours_lost", models.FloatField(default=0)),
                ("loss_estimated", models.BooleanField(default=False)),
                ("at_fault", models.ManyToManyField(related_name="blamed_by", to="ingest.node")),
                (
                    "cluster",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="verdicts",
                        to="ingest.cluster",
                    ),
                ),
                (
                    "incident",
                    models.ForeignKey(
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="verdicts",
                        to="reliability.incident",
                    ),
                ),
                (
                    "override",
                    models.ForeignKey(
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="reliability.override",
                    ),
                ),
            ],
        ),
        migrations.AddIndex(
            model_name="incident",
            index=models.Index(
                condition=models.Q(("merged_into", None), ("retracted", False), ("dismissed", False)),
                fields=["cluster", "start", "id", "is_failure", "sub_domain", "cause", "gpu_hours_lost"],
                name="counted_incidents",
            ),
        ),
        migrations.AddIndex(
            model_name="incident",
            index=models.Index(fields=["end"], name="reliability_end_c33188_idx"),
        ),
        migrations.AddIndex(
            model_name="incident",
            index=models.Index(fields=["start", "id"], name="reliability_start_8f9de6_idx"),
        ),
        migrations.AddIndex(
            model_name="incident",
            index=models.Index(fields=["gpu_hours_lost", "id"], name="reliability_gpu_hou_627d45_idx"),
        ),
        migrations.AddIndex(
            model_name="incident",
            index=models.Index(fields=["cluster", "gpu_hours_lost", "id"], name="reliability_cluster_1e2906_idx"),
        ),
        migrations.AddIndex(
            model_name="incident",
            index=models.Index(fields=["status", "gpu_hours_lost", "id"], name="reliability_status_7d81bb_idx"),
        ),
        migrations.AddIndex(
            model_name="incident",
            index=models.Index(fields=["sub_domain", "gpu_hours_lost", "id"], name="reliability_sub_dom_ddbcb6_idx"),
        ),
        migrations.AddIndex(
            model_name="incident",
            index=models.Index(fields=["cause", "start"], name="reliability_cause_973591_idx"),
        ),
        migrations.AddIndex(
            model_name="incident",
            index=models.Index(condition=models.Q(("kind", "shared")), fields=["id"], name="shared_incidents"),
        ),
        migrations.AddIndex(
            model_name="incident",
            index=models.Index(condition=models.Q(("dismissed", True)), fields=["start"], name="dismissed_incidents"),
        ),
        migrations.AddIndex(
            model_name="incident",
            index=models.Index(
                condition=models.Q(("component", ""), _negated=True),
                fields=["component", "start"],
                name="incidents_by_component",
            ),
        ),
        migrations.AddIndex(
            model_name="incident",
            index=models.Index(
                condition=models.Q(("fix", ""), _negated=True), fields=["fix", "start"], name="incidents_by_fix"
            ),
        ),
        migrations.AddIndex(
            model_name="incident",
            index=models.Index(
                condition=models.Q(("follow_up", ""), _negated=True), fields=["start"], name="incidents_to_follow_up"
            ),
        ),
        migrations.AddIndex(
            model_name="incident",
            index=models.Index(
                condition=models.Q(("merged_into__isnull", False)), fields=["merged_into"], name="merged_incidents"
            ),
        ),
        migrations.AddIndex(
            model_name="incident",
            index=models.Index(
                condition=models.Q(("assignee__isnull", False)), fields=["assignee"], name="assigned_incidents"
            ),
        ),
        migrations.AddIndex(
            model_name="ledgerentry",
            index=models.Index(fields=["cluster", "end"], name="reliability_cluster_9bcafa_idx"),
        ),
        migrations.AddIndex(
            model_name="ledgerentry",
            index=models.Index(condition=models.Q(("long", True)), fields=["cluster", "end"], name="long_entries"),
        ),
        migrations.AddIndex(
            model_name="ledgerentry",
            index=models.Index(condition=models.Q(("running", True)), fields=["cluster"], name="running_entries"),
        ),
        migrations.AddIndex(
            model_name="alert",
            index=models.Index(fields=["target", "created_at"], name="reliability_target__9c02b0_idx"),
        ),
        migrations.AddIndex(
            model_name="alert",
            index=models.Index(fields=["target", "due_at"], name="reliability_target__e5cc49_idx"),
        ),
        migrations.AddIndex(
            model_name="nodeaction",
            index=models.Index(fields=["cluster", "created_at"], name="reliability_cluster_a4f45d_idx"),
        ),
        migrations.AddConstraint(
            model_name="nodeaction",
            constraint=models.UniqueConstraint(
                condition=models.Q(("status__in", ["requested", "taken"])),
                fields=("node",),
                name="one_pending_action_a_node",
            ),
        ),
        migrations.AddConstraint(
            model_name="oddity",
            constraint=models.UniqueConstraint(
                fields=("cluster", "node", "device", "process", "step"), name="one_oddity_a_step"
            ),
        ),
        migrations.AddIndex(
            model_name="auditentry",
            index=models.Index(fields=["at", "id"], name="reliability_at_16e69c_idx"),
        ),
        migrations.AddConstraint(
            model_name="override",
            constraint=models.CheckConstraint(
                condition=models.Q(("attempt", None), ("outage", None), _connector="XOR"),
                name="override_has_one_subject",
            ),
        ),
        migrations.AddIndex(
            model_name="outage",
            index=models.Index(fields=["node", "start"], name="reliability_node_id_65e1a4_idx"),
        ),
        migrations.AddIndex(
            model_name="outage",
            index=models.Index(fields=["cluster", "start"], name="reliability_cluster_5fb976_idx"),
        ),
        migrations.AddIndex(
            model_name="outage",
            index=models.Index(fields=["cluster", "end"], name="reliability_cluster_302432_idx"),
        ),
        migrations.AddIndex(
            model_name="outage",
            index=models.Index(fields=["start", "id"], name="reliability_start_7e32e3_idx"),
        ),
        migrations.AddIndex(
            model_name="pending",
            index=models.Index(fields=["cluster", "task", "id"], name="reliability_cluster_e16916_idx"),
        ),
        migrations.AddConstraint(
            model_name="probedjob",
            constraint=models.UniqueConstraint(fields=("cluster", "job"), name="one_probed_job_an_id"),
        ),
        migrations.AddConstraint(
            model_name="heartbeat",
            constraint=models.UniqueConstraint(fields=("job", "rank"), name="one_heartbeat_a_rank"),
        ),
        migrations.AddIndex(
            model_name="report",
            index=models.Index(fields=["end", "id"], name="reliability_end_3afb88_idx"),
        ),
        migrations.AddConstraint(
            model_name="report",
            constraint=models.UniqueConstraint(fields=("cluster", "start", "end", "issue"), name="one_report_an_issue"),
        ),
        migrations.AddIndex(
            model_name="message",
            index=models.Index(fields=["target", "created_at"], name="reliability_target__144ae2_idx"),
        ),
        migrations.AddIndex(
            model_name="message",
            index=models.Index(fields=["created_at", "id"], name="reliability_created_63d06e_idx"),
        ),
        migrations.AddConstraint(
            model_name="reportedmark",
            constraint=models.UniqueConstraint(fields=("cluster", "job", "time", "kind"), name="one_mark_a_moment"),
        ),
        migrations.AddIndex(
            model_name="resume",
            index=models.Index(fields=["cluster", "at"], name="reliability_cluster_da7f4b_idx"),
        ),
        migrations.AddIndex(
            model_name="rollup",
            index=models.Index(
                condition=models.Q(("detail", 1)), fields=["account", "monthly", "day"], name="rollups_of_teams"
            ),
        ),
        migrations.AddIndex(
            model_name="rollup",
            index=models.Index(
                condition=models.Q(("detail", 2)), fields=["user", "monthly", "day"], name="rollups_of_users"
            ),
        ),
        migrations.AddConstraint(
            model_name="rollup",
            constraint=models.UniqueConstraint(
                fields=("cluster", "detail", "monthly", "day", "key"), name="one_rollup_a_slice"
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(fields=["cluster", "end"], name="reliability_cluster_9c0352_idx"),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(fields=["cluster", "gpu_hours_lost", "id"], name="reliability_cluster_b9f813_idx"),
        ),
        migrations.AddIndex(
            model_name="storedtie",
            index=models.Index(fields=["key", "end"], name="reliability_key_ba4d5f_idx"),
        ),
        migrations.AddIndex(
            model_name="storedtie",
            index=models.Index(fields=["member_id", "member_kind"], name="reliability_member__f4c1eb_idx"),
        ),
        migrations.AddIndex(
            model_name="training",
            index=models.Index(fields=["family", "end"], name="reliability_family_34ab3c_idx"),
        ),
        migrations.AddIndex(
            model_name="verdict",
            index=models.Index(
                condition=models.Q(("sub_domain", "none"), _negated=True),
                fields=["sub_domain", "when", "attempt"],
                name="verdicts_by_sub_domain",
            ),
        ),
        migrations.AddIndex(
            model_name="verdict",
            index=models.Index(
                condition=models.Q(("cause", "none"), _negated=True),
                fields=["cause", "when", "attempt"],
                name="verdicts_by_cause",
            ),
        ),
        migrations.AddIndex(
            model_name="verdict",
            index=models.Index(
                condition=models.Q(("incident__isnull", False)),
                fields=["partition", "incident", "gpu_hours_lost"],
                name="grouped_by_partition",
            ),
        ),
        migrations.AddIndex(
            model_name="verdict",
            index=models.Index(
                condition=models.Q(("incident__isnull", False)),
                fields=["account", "incident", "gpu_hours_lost"],
                name="grouped_by_account",
            ),
        ),
        migrations.AddIndex(
            model_name="verdict",
            index=models.Index(
                condition=models.Q(("incident__isnull", False)),
                fields=["user", "incident", "gpu_hours_lost"],
                name="grouped_by_user",
            ),
        ),
        migrations.AddIndex(
            model_name="verdict",
            index=models.Index(
                condition=models.Q(("incident__isnull", False)),
                fields=["gpus", "incident", "gpu_hours_lost"],
                name="grouped_by_gpus",
            ),
        ),
        migrations.AddIndex(
            model_name="verdict",
            index=models.Index(condition=models.Q(("engine_changed", True)), fields=["when"], name="outdated_reviews"),
        ),
        migrations.AddIndex(
            model_name="verdict",
            index=models.Index(
                condition=models.Q(("incident__isnull", False)),
                fields=["incident", "fault_time"],
                name="grouped_verdicts",
            ),
        ),
        migrations.AddIndex(
            model_name="verdict",
            index=models.Index(
                condition=models.Q(("override__isnull", False)), fields=["override"], name="reviewed_verdicts"
            ),
        ),
        migrations.AddIndex(
            model_name="verdict",
            index=models.Index(condition=models.Q(("overridden", True)), fields=["when"], name="overridden_verdicts"),
        ),
    ]
