import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("ingest", "0018_node_versions"),
        ("reliability", "0025_wider_indexes"),
    ]

    operations = [
        migrations.AlterField(
            model_name="incident",
            name="kind",
            field=models.CharField(
                choices=[
                    ("node", "Node fault"),
                    ("shared", "Shared fault"),
                    ("job", "Job failure"),
                    ("slowdown", "Slowdown"),
                    ("swap", "Swap to a spare"),
                ],
                default="job",
                max_length=10,
            ),
        ),
        migrations.CreateModel(
            name="Swap",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("job", models.CharField(max_length=200)),
                ("number", models.IntegerField()),
                ("device", models.TextField(blank=True)),
                ("ranks", models.JSONField()),
                ("spares", models.TextField()),
                (
                    "cause",
                    models.CharField(
                        choices=[("died", "died"), ("hung", "hung"), ("corrupted", "computed a wrong result")],
                        max_length=10,
                    ),
                ),
                ("is_repeat", models.BooleanField(default=False)),
                ("step", models.BigIntegerField()),
                ("resumed_at", models.FloatField()),
                ("swap_seconds", models.FloatField()),
                ("lost_seconds", models.FloatField()),
                ("gpu_hours_lost", models.FloatField(null=True)),
                (
                    "attempt",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="swaps",
                        to="ingest.attempt",
                    ),
                ),
                (
                    "cluster",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="swaps",
                        to="ingest.cluster",
                    ),
                ),
                (
                    "node",
                    models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name="+", to="ingest.node"),
                ),
            ],
        ),
        migrations.AddField(
            model_name="nodefault",
            name="swap",
            field=models.OneToOneField(
                null=True, on_delete=django.db.models.deletion.CASCADE, related_name="fault", to="reliability.swap"
            ),
        ),
        migrations.AddConstraint(
            model_name="swap",
            constraint=models.UniqueConstraint(fields=("cluster", "job", "number"), name="one_swap_a_number"),
        ),
    ]
