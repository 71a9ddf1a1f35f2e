from datetime import timedelta

import django.db.models.deletion
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models
from django.db.backends.base.schema import BaseDatabaseSchemaEditor
from django.db.migrations.state import StateApps


def mark_history(apps: StateApps, _: BaseDatabaseSchemaEditor) -> None:
    """A periodic task then resolves those that need nobody."""
    late = models.Q(created_at__gt=models.F("end") + timedelta(days=14))
    incidents = apps.get_model("reliability", "Incident").objects
    incidents.filter(late, status="open", revision=1, merged_into=None, retracted=False).update(is_history=True)


class Migration(migrations.Migration):
    dependencies = [
        ("ingest", "0010_streams_with_offsets"),
        ("reliability", "0012_last_delivery_of_target"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="OverrideBatch",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("size", models.IntegerField()),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("pins_before", models.JSONField(default=list)),
                ("pins_added", models.JSONField(default=list)),
                ("status_before", models.CharField(blank=True, max_length=15)),
                ("resolved_at_before", models.DateTimeField(null=True)),
                ("auto_resolution_before", models.CharField(blank=True, max_length=15)),
            ],
            options={
                "verbose_name_plural": "override batches",
            },
        ),
        migrations.AddField(
            model_name="incident",
            name="auto_resolution",
            field=models.CharField(
                blank=True,
                choices=[
                    ("repaired", "every node in it came back into service"),
                    ("node_worked", "every node in it was later repaired or ran a job that completed"),
                    ("no_node", "no node is at fault"),
                ],
                max_length=15,
            ),
        ),
        migrations.AddField(
            model_name="incident",
            name="is_history",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="note",
            name="edited_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="note",
            name="edited_by",
            field=models.TextField(blank=True),
        ),
        migrations.AddField(
            model_name="note",
            name="history",
            field=models.JSONField(default=list),
        ),
        migrations.AddIndex(
            model_name="incident",
            index=models.Index(
                condition=models.Q(("is_history", True), ("revision", 1), ("status", "open")),
                fields=["cluster"],
                name="unresolved_history",
            ),
        ),
        migrations.AddField(
            model_name="overridebatch",
            name="cluster",
            field=models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name="+", to="ingest.cluster"),
        ),
        migrations.AddField(
            model_name="overridebatch",
            name="incident",
            field=models.ForeignKey(
                null=True, on_delete=django.db.models.deletion.SET_NULL, related_name="+", to="reliability.incident"
            ),
        ),
        migrations.AddField(
            model_name="override",
            name="batch",
            field=models.ForeignKey(
                null=True,
                on_delete=django.db.models.deletion.SET_NULL,
                related_name="overrides",
                to="reliability.overridebatch",
            ),
        ),
        migrations.RunPython(mark_history, migrations.RunPython.noop),
    ]
