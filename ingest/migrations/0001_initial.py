import django.core.validators
import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models

import ingest.models.clusters
import ingest.models.sources


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Attempt",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("job", models.TextField()),
                ("number", models.IntegerField(default=1)),
                ("provisional", models.BooleanField(default=False)),
                ("record_json", models.JSONField(default=dict)),
                ("name", models.TextField(blank=True)),
                ("user", models.TextField(blank=True)),
                ("account", models.TextField(blank=True)),
                ("partition", models.TextField(blank=True)),
                ("state", models.TextField(blank=True)),
                ("submit", models.DateTimeField(null=True)),
                ("start", models.DateTimeField(null=True)),
                ("end", models.DateTimeField(null=True)),
                ("when", models.DateTimeField()),
                ("gpus", models.BigIntegerField(null=True)),
                ("node_count", models.IntegerField(default=0)),
                ("node_list", models.TextField(blank=True)),
                ("first_day", models.DateField(null=True)),
                ("last_day", models.DateField(null=True)),
                ("pruned_at", models.DateTimeField(null=True)),
                ("outcome", models.CharField(default="unknown", max_length=20)),
                ("sub_domain", models.CharField(blank=True, max_length=20)),
                ("cause", models.TextField(blank=True)),
                ("confidence", models.CharField(blank=True, max_length=10)),
                ("summary", models.TextField(blank=True)),
            ],
        ),
        migrations.CreateModel(
            name="Cluster",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "name",
                    models.CharField(
                        max_length=100,
                        unique=True,
                        validators=[
                            django.core.validators.RegexValidator(
                                "^[A-Za-z0-9][A-Za-z0-9._-]{0,99}\\Z",
                                "A cluster's name has up to 100 letters, digits, dots, hyphens and underscores, and starts with a letter or digit.",
                            )
                        ],
                    ),
                ),
                (
                    "timezone",
                    models.CharField(
                        default="UTC", max_length=64, validators=[ingest.models.clusters.validate_timezone]
                    ),
                ),
                ("simulated", models.BooleanField(default=False)),
                (
                    "gpu_hour_price",
                    models.FloatField(
                        blank=True,
                        null=True,
                        validators=[
                            django.core.validators.MinValueValidator(0),
                            django.core.validators.MaxValueValidator(1000000000),
                        ],
                        verbose_name="price of a GPU-hour",
                    ),
                ),
                (
                    "currency",
                    models.CharField(
                        default="USD",
                        max_length=3,
                        validators=[
                            django.core.validators.RegexValidator(
                                "^[A-Z]{3}\\Z", "A currency is three capital letters, such as USD or EUR."
                            )
                        ],
                    ),
                ),
                ("created_at", models.DateTimeField(auto_now_add=True)),
            ],
            options={
                "ordering": ["name"],
            },
        ),
        migrations.CreateModel(
            name="Dossier",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("job", models.TextField()),
                ("unnamed", models.BooleanField(default=False)),
                ("records", models.BinaryField(default=b"")),
                ("version", models.BigIntegerField(default=1)),
                ("stale", models.BooleanField(default=True)),
                (
                    "cluster",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="dossiers",
                        to="ingest.cluster",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Stream",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("path", models.TextField()),
                ("generation", models.IntegerField(default=1)),
                ("host", models.TextField(blank=True)),
                ("kind", models.CharField(max_length=40)),
                ("format", models.TextField(blank=True)),
                ("size", models.BigIntegerField(default=0)),
                ("lines", models.BigIntegerField(default=0)),
                ("head", models.TextField(blank=True)),
                ("digest", models.CharField(blank=True, max_length=64)),
                ("updated_at", models.DateTimeField(auto_now=True)),
                ("pruned_at", models.DateTimeField(null=True)),
                ("came_with", models.TextField(blank=True)),
                ("begun_at", models.DateTimeField(null=True)),
                ("written_at", models.DateTimeField(null=True)),
                (
                    "cluster",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="streams",
                        to="ingest.cluster",
                    ),
                ),
                (
                    "dossier",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="streams",
                        to="ingest.dossier",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Allocation",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "attempt",
                    models.ForeignKey(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="ingest.attempt",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Revision",
            fields=[
                (
                    "cluster",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="revision",
                        serialize=False,
                        to="ingest.cluster",
                    ),
                ),
                ("evidence", models.BigIntegerField(default=0)),
                ("topology", models.BigIntegerField(default=0)),
            ],
        ),
        migrations.CreateModel(
            name="Attributor",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("owner_key", models.CharField(max_length=100)),
                ("public_id", models.BigIntegerField()),
                ("workload", models.BinaryField()),
                ("size", models.BigIntegerField(default=0)),
                ("filed", models.IntegerField(null=True)),
                ("used_at", models.DateTimeField()),
                (
                    "cluster",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="attributors", to="ingest.cluster"
                    ),
                ),
            ],
        ),
        migrations.AddField(
            model_name="attempt",
            name="cluster",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="attempts",
                to="ingest.cluster",
            ),
        ),
        migrations.CreateModel(
            name="Diagnosis",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                ("body", models.JSONField()),
                ("digest", models.CharField(max_length=64)),
                (
                    "attempt",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="diagnoses", to="ingest.attempt"
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "diagnoses",
            },
        ),
        migrations.AddField(
            model_name="attempt",
            name="diagnosis",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to="ingest.diagnosis",
            ),
        ),
        migrations.CreateModel(
            name="Watch",
            fields=[
                (
                    "dossier",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="watch",
                        serialize=False,
                        to="ingest.dossier",
                    ),
                ),
                ("seen_at", models.DateTimeField(null=True)),
                ("alive_at", models.DateTimeField(null=True)),
                ("silent_since", models.DateTimeField()),
                ("longest_pause", models.FloatField(default=0)),
                ("check_at", models.DateTimeField()),
                ("as_of", models.DateTimeField(null=True)),
            ],
            options={
                "verbose_name_plural": "watches",
            },
        ),
        migrations.CreateModel(
            name="CoverageGap",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("start", models.DateTimeField(null=True)),
                ("source", models.CharField(max_length=20)),
                ("subject", models.TextField()),
                ("reason", models.TextField()),
                (
                    "dossier",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="gaps", to="ingest.dossier"
                    ),
                ),
            ],
        ),
        migrations.AddField(
            model_name="attempt",
            name="dossier",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="attempts", to="ingest.dossier"
            ),
        ),
        migrations.CreateModel(
            name="DossierAlias",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("alias", models.TextField()),
                (
                    "dossier",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="aliases", to="ingest.dossier"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Feed",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=100)),
                ("kind", models.CharField(max_length=40)),
                ("host", models.TextField(blank=True)),
                ("first_contact", models.DateTimeField(default=django.utils.timezone.now)),
                ("last_contact", models.DateTimeField(default=django.utils.timezone.now)),
                ("quiet_at", models.DateTimeField(null=True)),
                ("backlog_bytes", models.BigIntegerField(default=0)),
                ("acts", models.BooleanField(default=False)),
                ("errors", models.JSONField(default=list)),
                ("failing", models.BooleanField(default=False)),
                ("last_error", models.TextField(blank=True)),
                ("last_error_at", models.DateTimeField(null=True)),
                (
                    "cluster",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="feeds",
                        to="ingest.cluster",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Delivery",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("size", models.BigIntegerField()),
                ("packed", models.BinaryField()),
                (
                    "feed",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="deliveries", to="ingest.feed"
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "deliveries",
            },
        ),
        migrations.CreateModel(
            name="Node",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.TextField()),
                ("stem", models.TextField()),
                ("listed", models.BooleanField(default=False)),
                ("gpus", models.BigIntegerField(null=True)),
                ("rack", models.TextField(blank=True)),
                ("retired_at", models.DateTimeField(null=True)),
                ("state", models.TextField(blank=True)),
                ("state_at", models.DateTimeField(null=True)),
                (
                    "cluster",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="nodes",
                        to="ingest.cluster",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="InventoryEntry",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("path", models.TextField(blank=True)),
                ("sent_at", models.DateTimeField()),
                ("gpus", models.BigIntegerField(null=True)),
                ("rack", models.TextField(blank=True)),
                ("start", models.DateTimeField(null=True)),
                ("end", models.DateTimeField(null=True)),
                (
                    "node",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="inventory_entries", to="ingest.node"
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "inventory entries",
            },
        ),
        migrations.CreateModel(
            name="GpuSighting",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("uuid", models.TextField(blank=True, db_index=True)),
                ("serial", models.TextField(blank=True, db_index=True)),
                ("pci", models.TextField(blank=True)),
                ("index", models.IntegerField(null=True)),
                ("first_seen", models.DateTimeField()),
                ("last_seen", models.DateTimeField()),
                (
                    "node",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="gpu_sightings", to="ingest.node"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Component",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("kind", models.CharField(max_length=20)),
                ("name", models.TextField()),
                (
                    "cluster",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="components",
                        to="ingest.cluster",
                    ),
                ),
                ("nodes", models.ManyToManyField(related_name="components", to="ingest.node")),
            ],
        ),
        migrations.AddField(
            model_name="attempt",
            name="nodes",
            field=models.ManyToManyField(related_name="attempts", through="ingest.Allocation", to="ingest.node"),
        ),
        migrations.AddField(
            model_name="attempt",
            name="other_hosts",
            field=models.ManyToManyField(related_name="+", to="ingest.node"),
        ),
        migrations.AddField(
            model_name="allocation",
            name="node",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="+",
                to="ingest.node",
            ),
        ),
        migrations.CreateModel(
            name="Observation",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("public_id", models.BigIntegerField()),
                ("source", models.CharField(max_length=20)),
                ("packed", models.BinaryField()),
                (
                    "attributor",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="observations",
                        to="ingest.attributor",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="ServiceSpell",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("start", models.DateTimeField(null=True)),
                ("end", models.DateTimeField(null=True)),
                ("gpus", models.BigIntegerField(null=True)),
                (
                    "cluster",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="service_spells", to="ingest.cluster"
                    ),
                ),
                (
                    "node",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="spells", to="ingest.node"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Snapshot",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("taken_at", models.DateTimeField()),
                ("nodes", models.TextField(blank=True)),
                ("lists_all_down", models.BooleanField(default=False)),
                (
                    "cluster",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="snapshots",
                        to="ingest.cluster",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Source",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("kind", models.CharField(choices=[("prometheus", "Prometheus"), ("loki", "Loki")], max_length=20)),
                (
                    "url",
                    models.CharField(
                        max_length=500, validators=[ingest.models.sources.validate_service_url], verbose_name="address"
                    ),
                ),
                (
                    "username",
                    models.CharField(
                        blank=True,
                        max_length=200,
                        validators=[
                            django.core.validators.RegexValidator(
                                "^[ -~]+\\Z", "Use only ASCII letters, digits, spaces and punctuation."
                            )
                        ],
                        verbose_name="user name",
                    ),
                ),
                (
                    "secret",
                    models.CharField(
                        blank=True,
                        max_length=8000,
                        validators=[
                            django.core.validators.RegexValidator(
                                "^[ -~]+\\Z", "Use only ASCII letters, digits, spaces and punctuation."
                            )
                        ],
                        verbose_name="password or token",
                    ),
                ),
                (
                    "tenant",
                    models.CharField(
                        blank=True,
                        max_length=500,
                        validators=[
                            django.core.validators.RegexValidator(
                                "^[ -~]+\\Z", "Use only ASCII letters, digits, spaces and punctuation."
                            )
                        ],
                    ),
                ),
                (
                    "ca_certificate",
                    models.TextField(
                        blank=True,
                        validators=[ingest.models.sources.validate_certificate],
                        verbose_name="CA certificate",
                    ),
                ),
                (
                    "query",
                    models.CharField(blank=True, max_length=4000, validators=[ingest.models.sources.validate_query]),
                ),
                (
                    "host_labels",
                    models.CharField(
                        blank=True,
                        max_length=400,
                        validators=[
                            django.core.validators.RegexValidator(
                                "^[A-Za-z_][A-Za-z0-9_]*(?:, *[A-Za-z_][A-Za-z0-9_]*){0,7}\\Z",
                                "Give up to eight label names, with commas between.",
                            )
                        ],
                    ),
                ),
                (
                    "window_minutes",
                    models.IntegerField(
                        default=120,
                        validators=[
                            django.core.validators.MinValueValidator(5),
                            django.core.validators.MaxValueValidator(10080),
                        ],
                    ),
                ),
                (
                    "timeout_seconds",
                    models.IntegerField(
                        default=30,
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(120),
                        ],
                    ),
                ),
                (
                    "requests_per_minute",
                    models.IntegerField(
                        default=60,
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(6000),
                        ],
                    ),
                ),
                ("revision", models.IntegerField(default=0)),
                ("resting_until", models.DateTimeField(default=django.utils.timezone.now)),
                ("failures", models.IntegerField(default=0)),
                (
                    "cluster",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="sources",
                        to="ingest.cluster",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Inquiry",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("ended_at", models.DateTimeField()),
                ("node_count", models.IntegerField()),
                ("periods", models.JSONField()),
                ("due_at", models.DateTimeField(null=True)),
                ("empty_answers", models.IntegerField(default=0)),
                ("failures", models.IntegerField(default=0)),
                (
                    "attempt",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="ingest.attempt"
                    ),
                ),
                (
                    "source",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="inquiries",
                        to="ingest.source",
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "inquiries",
            },
        ),
        migrations.CreateModel(
            name="Answered",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("start", models.BigIntegerField()),
                ("end", models.BigIntegerField()),
                ("empty", models.BooleanField()),
                ("asked_at", models.DateTimeField()),
                (
                    "node",
                    models.ForeignKey(
                        db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name="+", to="ingest.node"
                    ),
                ),
                (
                    "source",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="answers",
                        to="ingest.source",
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "answered",
            },
        ),
        migrations.CreateModel(
            name="StoredScan",
            fields=[
                (
                    "stream",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="scan",
                        serialize=False,
                        to="ingest.stream",
                    ),
                ),
                ("ruleset", models.CharField(max_length=64)),
                ("outline", models.BinaryField()),
                ("whole", models.BinaryField(default=b"")),
            ],
        ),
        migrations.CreateModel(
            name="Segment",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("offset", models.BigIntegerField()),
                ("size", models.IntegerField()),
                ("sha256", models.CharField(db_index=True, max_length=64)),
                ("newlines_before", models.BigIntegerField()),
                ("newlines", models.JSONField()),
                ("inline", models.BinaryField(null=True)),
                (
                    "stream",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="segments",
                        to="ingest.stream",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="OutputRange",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("first_line", models.BigIntegerField()),
                ("last_line", models.BigIntegerField()),
                (
                    "attempt",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="outputs", to="ingest.attempt"
                    ),
                ),
                (
                    "stream",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="owners", to="ingest.stream"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="NodeState",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("origin", models.CharField(max_length=20)),
                ("start", models.DateTimeField(null=True)),
                ("end", models.DateTimeField(null=True)),
                ("state", models.TextField(blank=True)),
                ("reason", models.TextField(blank=True)),
                ("who", models.TextField(blank=True)),
                ("planned", models.BooleanField(null=True)),
                ("first_said", models.DateTimeField()),
                ("last_said", models.DateTimeField()),
                ("dated", models.BooleanField(default=False)),
                ("path", models.TextField()),
                ("line", models.BigIntegerField(null=True)),
                (
                    "node",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="states",
                        to="ingest.node",
                    ),
                ),
                (
                    "stream",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="node_states",
                        to="ingest.stream",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="NodeEvent",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("position", models.IntegerField()),
                ("day", models.DateField(null=True)),
                ("symptom", models.TextField()),
                ("line", models.BigIntegerField(null=True)),
                ("packed", models.BinaryField()),
                (
                    "node",
                    models.ForeignKey(
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="events",
                        to="ingest.node",
                    ),
                ),
                (
                    "stream",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="events",
                        to="ingest.stream",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="MetricSeries",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.TextField()),
                ("labels", models.JSONField()),
                ("first", models.FloatField()),
                ("last", models.FloatField()),
                ("packed", models.BinaryField()),
                (
                    "node",
                    models.ForeignKey(
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="series",
                        to="ingest.node",
                    ),
                ),
                (
                    "stream",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="series", to="ingest.stream"
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "metric series",
            },
        ),
        migrations.CreateModel(
            name="KeptLine",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("number", models.BigIntegerField()),
                ("text", models.TextField()),
                ("cut", models.BooleanField()),
                (
                    "stream",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="kept_lines",
                        to="ingest.stream",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Hearing",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("first_day", models.DateField(null=True)),
                ("last_day", models.DateField(null=True)),
                (
                    "node",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="hearings",
                        to="ingest.node",
                    ),
                ),
                (
                    "stream",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="hearings", to="ingest.stream"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="CitedFile",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("file", models.TextField()),
                (
                    "diagnosis",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="cited_files", to="ingest.diagnosis"
                    ),
                ),
                (
                    "stream",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="citations", to="ingest.stream"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="StreamHint",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("hint", models.TextField(db_index=True)),
                (
                    "stream",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="hints", to="ingest.stream"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Tail",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("key", models.CharField(max_length=200)),
                ("received", models.BigIntegerField(default=0)),
                ("batches", models.JSONField(default=list)),
                ("pause", models.BinaryField(null=True)),
                ("diagnosed_lines", models.BigIntegerField(default=0)),
                ("progress", models.BigIntegerField(default=0)),
                (
                    "feed",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="tails",
                        to="ingest.feed",
                    ),
                ),
                (
                    "stream",
                    models.OneToOneField(
                        null=True, on_delete=django.db.models.deletion.CASCADE, related_name="tail", to="ingest.stream"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Upload",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("sender", models.TextField(blank=True)),
                ("sender_key", models.CharField(blank=True, db_index=True, max_length=100)),
                (
                    "status",
                    models.CharField(
                        choices=[("queued", "Queued"), ("running", "Running"), ("done", "Done"), ("failed", "Failed")],
                        default="queued",
                        max_length=10,
                    ),
                ),
                ("error", models.TextField(blank=True)),
                ("size", models.BigIntegerField(default=0)),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                ("finished_at", models.DateTimeField(null=True)),
                (
                    "cluster",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="uploads", to="ingest.cluster"
                    ),
                ),
                ("dossiers", models.ManyToManyField(related_name="uploads", to="ingest.dossier")),
                (
                    "feed",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="uploads",
                        to="ingest.feed",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="UploadFile",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("path", models.TextField()),
                (
                    "fate",
                    models.CharField(
                        choices=[
                            ("new", "New"),
                            ("extended", "Extended"),
                            ("unchanged", "Unchanged"),
                            ("skipped", "Skipped"),
                        ],
                        max_length=10,
                    ),
                ),
                ("kind", models.CharField(blank=True, max_length=40)),
                ("format", models.TextField(blank=True)),
                ("attached_to", models.TextField(blank=True)),
                ("reason", models.TextField(blank=True)),
                ("warnings", models.JSONField(default=list)),
                (
                    "stream",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="arrivals",
                        to="ingest.stream",
                    ),
                ),
                (
                    "upload",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="files", to="ingest.upload"
                    ),
                ),
            ],
            options={
                "ordering": ["path", "id"],
            },
        ),
        migrations.CreateModel(
            name="UploadPart",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("path", models.TextField()),
                ("size", models.BigIntegerField()),
                ("stored_as", models.TextField()),
                ("job", models.TextField(blank=True)),
                (
                    "upload",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="parts", to="ingest.upload"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Work",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("kind", models.CharField(max_length=50)),
                ("key", models.CharField(blank=True, max_length=200)),
                ("ids", models.TextField(blank=True)),
                (
                    "queue",
                    models.CharField(
                        choices=[("default", "Default"), ("large", "Large")], default="default", max_length=10
                    ),
                ),
                ("version", models.BigIntegerField(default=1)),
                ("fence", models.BigIntegerField(default=0)),
                ("tries", models.IntegerField(default=0)),
                ("due_at", models.DateTimeField(null=True)),
                ("leased", models.BooleanField(default=False)),
                ("error", models.TextField(blank=True)),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                (
                    "cluster",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="work",
                        to="ingest.cluster",
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "work",
            },
        ),
        migrations.CreateModel(
            name="Wait",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("version", models.BigIntegerField()),
                (
                    "upload",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="waits", to="ingest.upload"
                    ),
                ),
                (
                    "work",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="waits", to="ingest.work"
                    ),
                ),
            ],
        ),
        migrations.AddConstraint(
            model_name="attributor",
            constraint=models.UniqueConstraint(fields=("owner_key", "public_id"), name="one_attributor_a_request"),
        ),
        migrations.AddIndex(
            model_name="dossier",
            index=models.Index(
                condition=models.Q(("unnamed", True)), fields=["cluster", "job"], name="unnamed_dossiers"
            ),
        ),
        migrations.AddConstraint(
            model_name="dossier",
            constraint=models.UniqueConstraint(
                condition=models.Q(("unnamed", False)), fields=("cluster", "job"), name="one_dossier_a_job"
            ),
        ),
        migrations.AddConstraint(
            model_name="dossieralias",
            constraint=models.UniqueConstraint(fields=("alias", "dossier"), name="one_alias_a_dossier"),
        ),
        migrations.AddConstraint(
            model_name="feed",
            constraint=models.UniqueConstraint(fields=("cluster", "name"), name="one_feed_a_name"),
        ),
        migrations.AddIndex(
            model_name="node",
            index=models.Index(fields=["stem", "cluster"], name="ingest_node_stem_32840b_idx"),
        ),
        migrations.AddConstraint(
            model_name="node",
            constraint=models.UniqueConstraint(fields=("cluster", "name"), name="one_node_a_name"),
        ),
        migrations.AddConstraint(
            model_name="component",
            constraint=models.UniqueConstraint(fields=("cluster", "kind", "name"), name="one_component_a_name"),
        ),
        migrations.AddIndex(
            model_name="attempt",
            index=models.Index(fields=["job"], name="attempts_by_job", opclasses=["text_pattern_ops"]),
        ),
        migrations.AddIndex(
            model_name="attempt",
            index=models.Index(fields=["when", "id"], name="ingest_atte_when_a09792_idx"),
        ),
        migrations.AddIndex(
            model_name="attempt",
            index=models.Index(fields=["cluster", "id"], name="ingest_atte_cluster_c6af5c_idx"),
        ),
        migrations.AddIndex(
            model_name="attempt",
            index=models.Index(fields=["cluster", "when", "id"], name="ingest_atte_cluster_bf70b5_idx"),
        ),
        migrations.AddIndex(
            model_name="attempt",
            index=models.Index(fields=["cluster", "last_day"], name="ingest_atte_cluster_3e609b_idx"),
        ),
        migrations.AddIndex(
            model_name="attempt",
            index=models.Index(fields=["outcome", "when"], name="ingest_atte_outcome_e8e59e_idx"),
        ),
        migrations.AddIndex(
            model_name="attempt",
            index=models.Index(fields=["user", "when"], name="ingest_atte_user_026be1_idx"),
        ),
        migrations.AddIndex(
            model_name="attempt",
            index=models.Index(fields=["account", "when"], name="ingest_atte_account_d2fefb_idx"),
        ),
        migrations.AddIndex(
            model_name="attempt",
            index=models.Index(fields=["partition", "when"], name="ingest_atte_partiti_2736d3_idx"),
        ),
        migrations.AddIndex(
            model_name="attempt",
            index=models.Index(
                condition=models.Q(("confidence", "high"), _negated=True),
                fields=["confidence", "id"],
                name="unsure_attempts",
            ),
        ),
        migrations.AddIndex(
            model_name="allocation",
            index=models.Index(fields=["node", "attempt"], name="ingest_allo_node_id_1576b3_idx"),
        ),
        migrations.AddConstraint(
            model_name="observation",
            constraint=models.UniqueConstraint(fields=("attributor", "public_id"), name="one_observation_a_request"),
        ),
        migrations.AddIndex(
            model_name="snapshot",
            index=models.Index(fields=["cluster", "taken_at"], name="ingest_snap_cluster_5babf1_idx"),
        ),
        migrations.AddConstraint(
            model_name="source",
            constraint=models.UniqueConstraint(fields=("cluster", "kind"), name="one_source_a_kind"),
        ),
        migrations.AddIndex(
            model_name="inquiry",
            index=models.Index(fields=["source", "due_at"], name="ingest_inqu_source__1ee2d6_idx"),
        ),
        migrations.AddConstraint(
            model_name="inquiry",
            constraint=models.UniqueConstraint(fields=("source", "attempt"), name="one_inquiry_an_attempt"),
        ),
        migrations.AddIndex(
            model_name="answered",
            index=models.Index(fields=["node", "end"], name="ingest_answ_node_id_fb191e_idx"),
        ),
        migrations.AddIndex(
            model_name="answered",
            index=models.Index(fields=["source", "asked_at"], name="ingest_answ_source__86232d_idx"),
        ),
        migrations.AddIndex(
            model_name="stream",
            index=models.Index(fields=["cluster", "pruned_at", "updated_at"], name="ingest_stre_cluster_b4e95c_idx"),
        ),
        migrations.AddIndex(
            model_name="stream",
            index=models.Index(fields=["digest"], name="ingest_stre_digest_37b565_idx"),
        ),
        migrations.AddConstraint(
            model_name="stream",
            constraint=models.UniqueConstraint(
                fields=("cluster", "path", "generation"), name="one_stream_a_generation"
            ),
        ),
        migrations.AddConstraint(
            model_name="segment",
            constraint=models.UniqueConstraint(fields=("stream", "offset"), name="one_segment_an_offset"),
        ),
        migrations.AddIndex(
            model_name="nodestate",
            index=models.Index(fields=["node", "start"], name="ingest_node_node_id_b2f26f_idx"),
        ),
        migrations.AddIndex(
            model_name="nodestate",
            index=models.Index(fields=["origin", "end"], name="ingest_node_origin_c6a5a2_idx"),
        ),
        migrations.AddIndex(
            model_name="nodeevent",
            index=models.Index(fields=["node", "day"], name="ingest_node_node_id_21e51b_idx"),
        ),
        migrations.AddIndex(
            model_name="nodeevent",
            index=models.Index(fields=["stream", "day"], name="ingest_node_stream__44172b_idx"),
        ),
        migrations.AddIndex(
            model_name="metricseries",
            index=models.Index(fields=["node", "last"], name="ingest_metr_node_id_9d48c5_idx"),
        ),
        migrations.AddConstraint(
            model_name="keptline",
            constraint=models.UniqueConstraint(fields=("stream", "number"), name="one_kept_line_a_number"),
        ),
        migrations.AddIndex(
            model_name="hearing",
            index=models.Index(fields=["node", "last_day"], name="ingest_hear_node_id_e3a43e_idx"),
        ),
        migrations.AddConstraint(
            model_name="tail",
            constraint=models.UniqueConstraint(fields=("feed", "key"), name="one_tail_a_key"),
        ),
        migrations.AddIndex(
            model_name="upload",
            index=models.Index(
                condition=models.Q(("feed", None), ("status", "failed"), _connector="OR"),
                fields=["created_at", "id"],
                name="listed_uploads",
            ),
        ),
        migrations.AddIndex(
            model_name="work",
            index=models.Index(fields=["queue", "due_at"], name="ingest_work_queue_5b19e4_idx"),
        ),
        migrations.AddConstraint(
            model_name="work",
            constraint=models.UniqueConstraint(fields=("cluster", "kind", "key"), name="one_work_a_key"),
        ),
    ]
