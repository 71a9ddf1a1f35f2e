"""Reliability reports, when they are drafted, and the targets that they show."""

from hashlib import sha256

from django.core.exceptions import ValidationError
from django.db import models
from django.utils import timezone

from ingest.models import Cluster
from reliability.metrics.intervals import Interval

MAX_TARGET_HOURS = 10**12


class Report(models.Model):
    """A draft follows the facts. Publishing stores its content, which then never changes."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="reports", db_index=False)
    start = models.DateTimeField()
    end = models.DateTimeField()
    account = models.TextField(blank=True)  # it covers only this account's jobs
    issue = models.IntegerField(default=1)  # raised by each reissue of the period
    commentary = models.TextField(blank=True)  # Markdown; secrets are masked before it is stored
    created_at = models.DateTimeField(default=timezone.now)
    publish_at = models.DateTimeField(null=True)  # when this draft is to publish itself
    published_at = models.DateTimeField(null=True)
    published_by = models.TextField(blank=True)
    frozen = models.JSONField(null=True)  # a ReportContent

    class Meta:
        indexes = [models.Index(fields=["end", "id"])]
        constraints = [
            models.UniqueConstraint(fields=["cluster", "start", "end", "account", "issue"], name="one_report_an_issue")
        ]

    def __str__(self) -> str:
        return f"report {self.pk}"

    @property
    def window(self) -> Interval:
        return Interval(self.start.timestamp(), self.end.timestamp())

    @property
    def commentary_version(self) -> str:
        """A change may name the version that its sender saw, so that it cannot undo a newer one unseen."""
        return sha256(self.commentary.encode()).hexdigest()[:16]

    @property
    def status(self) -> str:
        return "published" if self.published_at else "draft"


class ReportSchedule(models.Model):
    """A cluster without one has the default mode."""

    class Mode(models.TextChoices):
        DRAFT = "draft", "Draft it, for a reviewer to publish"
        PUBLISH = "publish", "Publish it automatically, after an hour"
        OFF = "off", "No weekly report"

    cluster = models.OneToOneField(Cluster, models.CASCADE, primary_key=True, related_name="+")
    mode = models.CharField(max_length=10, choices=Mode, default=Mode.DRAFT)
    next_week = models.DateField()  # the Monday of the first week that has not had its turn
    accounts = models.JSONField(default=list)  # each gets a weekly report of its own too

    def __str__(self) -> str:
        return self.mode


def validate_goodput(share: float) -> None:
    if not 0 < share <= 1:
        raise ValidationError("A target for goodput is more than 0 and at most 100%, which the API writes as 1.")


def validate_hours(hours: float) -> None:
    if not 0 < hours <= MAX_TARGET_HOURS:
        raise ValidationError(f"A target for MTBF or MTTR is more than 0 and at most {MAX_TARGET_HOURS:,} hours.")


class ReliabilityTargets(models.Model):
    """What a site aims for. Null means no target."""

    cluster = models.OneToOneField(Cluster, models.CASCADE, primary_key=True, related_name="+")
    goodput = models.FloatField(null=True, blank=True, validators=[validate_goodput], help_text="At least this share.")
    mtbf_gpu_hours = models.FloatField(null=True, blank=True, validators=[validate_hours], help_text="At least this.")
    mttr_hours = models.FloatField(null=True, blank=True, validators=[validate_hours], help_text="At most this mean.")

    class Meta:
        verbose_name_plural = "reliability targets"

    def __str__(self) -> str:
        return f"targets of cluster {self.pk}"
