"""List the ledger's losses in a table of their own, and add targets and reports for one account."""

from typing import Any

import django.db.models.deletion
import msgspec
from django.db import migrations, models
from django.db.models import OuterRef, Q, Subquery
from more_itertools import chunked

import reliability.models.reports

MAX_ESTIMATED_SECONDS = 1800


class Usage(msgspec.Struct, array_like=True):
    """A ledger entry as it is stored at this point. A span is a bucket, a start, an end, GPUs and an attempt."""

    partition: str
    account: str
    user: str
    gpus: int
    start: float
    end: float
    running: bool
    sub_domain: str
    failed_at: float | None
    estimated: bool = False
    measured: bool = False
    spans: list[tuple[str, float, float, int, int]] | None = None
    resumptions: list[tuple[float, float]] = []
    estimated_since: float | None = None


def gpu_milliseconds(start: float, end: float, gpus: int) -> int:
    return max(0, round(end * 1000) - round(start * 1000)) * gpus


def loss_of(entry: Usage) -> dict[str, Any] | None:
    """The fields of its LossEntry that come from the packed entry, or None if it has no loss."""
    work, recovery = (
        [span[1:4] for span in entry.spans or () if span[0] == name] for name in ("lost_work", "recovery")
    )
    if not (entry.estimated or entry.failed_at is not None or work or recovery):
        return None
    size = 8
    while size < entry.gpus:
        size *= 4
    since = max(entry.start, entry.estimated_since or entry.end - MAX_ESTIMATED_SECONDS)
    return {
        **{name: getattr(entry, name) for name in ("partition", "account", "user", "sub_domain")},
        "size": size if entry.gpus else 0,
        "stopped_at": entry.failed_at or (recovery[0][0] if recovery else entry.end),
        "lost_work": sum(gpu_milliseconds(*span) for span in work),
        "recovery": sum(gpu_milliseconds(*span) for span in recovery),
        "estimated": gpu_milliseconds(since, entry.end, entry.gpus) if entry.estimated else 0,
        "interruptions": int(entry.failed_at is not None),
    }


def fill_losses(apps: Any, _: Any) -> None:
    ledger, losses, verdicts = (apps.get_model("reliability", name) for name in ("LedgerEntry", "LossEntry", "Verdict"))
    # Outside a run, an attempt has a loss only if that is estimated.
    entries = ledger.objects.filter(Q(loss__isnull=False) | Q(loss_estimated=True))
    verdict = (Subquery(verdicts.objects.filter(pk=OuterRef("pk")).values(name)) for name in ("sub_domain", "cause"))
    rows = entries.values_list("pk", "cluster", "start", "end", "packed", *verdict)
    for batch in chunked(rows.iterator(1000), 1000):
        losses.objects.bulk_create(
            losses(
                pk=pk,
                cluster_id=cluster,
                start=start,
                end=end,
                cause=cause if sub_domain == loss["sub_domain"] else "unknown",
                **loss,
            )
            for pk, cluster, start, end, packed, sub_domain, cause in batch
            if (loss := loss_of(msgspec.msgpack.decode(packed, type=Usage)))
        )


class Migration(migrations.Migration):
    dependencies = [
        ("ingest", "0010_streams_with_offsets"),
        ("reliability", "0013_corrections_and_history"),
    ]

    operations = [
        migrations.CreateModel(
            name="LossEntry",
            fields=[
                ("partition", models.TextField(blank=True)),
                ("account", models.TextField(blank=True)),
                ("user", models.TextField(blank=True)),
                ("size", models.IntegerField()),
                ("sub_domain", models.CharField(blank=True, max_length=20)),
                ("attempt_id", models.BigIntegerField(primary_key=True, serialize=False)),
                ("cause", models.TextField(blank=True)),
                ("start", models.FloatField()),
                ("end", models.FloatField()),
                ("stopped_at", models.FloatField()),
                ("lost_work", models.BigIntegerField()),
                ("recovery", models.BigIntegerField()),
                ("estimated", models.BigIntegerField()),
                ("interruptions", models.BigIntegerField()),
            ],
            options={
                "verbose_name_plural": "loss entries",
            },
        ),
        migrations.CreateModel(
            name="ReliabilityTargets",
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
                    "goodput",
                    models.FloatField(
                        blank=True,
                        help_text="At least this share.",
                        null=True,
                        validators=[reliability.models.reports.validate_goodput],
                    ),
                ),
                (
                    "mtbf_gpu_hours",
                    models.FloatField(
                        blank=True,
                        help_text="At least this.",
                        null=True,
                        validators=[reliability.models.reports.validate_hours],
                    ),
                ),
                (
                    "mttr_hours",
                    models.FloatField(
                        blank=True,
                        help_text="At most this mean.",
                        null=True,
                        validators=[reliability.models.reports.validate_hours],
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "reliability targets",
            },
        ),
        migrations.RemoveConstraint(
            model_name="report",
            name="one_report_an_issue",
        ),
        migrations.AddField(
            model_name="report",
            name="account",
            field=models.TextField(blank=True),
        ),
        migrations.AddField(
            model_name="reportschedule",
            name="accounts",
            field=models.JSONField(default=list),
        ),
        migrations.AddConstraint(
            model_name="report",
            constraint=models.UniqueConstraint(
                fields=("cluster", "start", "end", "account", "issue"), name="one_report_an_issue"
            ),
        ),
        migrations.AddField(
            model_name="lossentry",
            name="cluster",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="+",
                to="ingest.cluster",
            ),
        ),
        migrations.AddIndex(
            model_name="lossentry",
            index=models.Index(fields=["cluster", "end"], name="losses_by_end"),
        ),
        migrations.RunPython(fill_losses),
    ]
