"""The log of changed rows, which programs poll."""

from django.db import models
from django.db.models import Q
from django.utils import timezone

from ingest.models import Cluster


class PolledList(models.TextChoices):
    ATTEMPTS = "attempts"
    INCIDENTS = "incidents"
    OUTAGES = "outages"
    NODES = "nodes"


class ListChange(models.Model):
    """Some rows of a list were added, changed or removed. The triggers in `reliability.polling.triggers` write it."""

    kind = models.CharField(max_length=10, choices=PolledList)
    # It counts from 1 in each list, in the order in which changes became visible. It is null until it is numbered.
    position = models.BigIntegerField(null=True)
    ids = models.JSONField()
    at = models.DateTimeField(default=timezone.now)

    # These three say where the rows were, if they may have left the list or their owner's part of it.
    cluster = models.ForeignKey(
        Cluster, models.DO_NOTHING, null=True, related_name="+", db_index=False, db_constraint=False
    )
    user = models.TextField(db_default="")
    account = models.TextField(db_default="")

    class Meta:
        indexes = [
            models.Index(fields=["kind", "position"], condition=Q(position__isnull=False), name="numbered_changes"),
            models.Index(fields=["kind"], condition=Q(position=None), name="unnumbered_changes"),
        ]

    def __str__(self) -> str:
        return f"change {self.position} of {self.kind}"


class AttemptMerge(models.Model):
    """An attempt proved to be part of another, and was deleted."""

    merged_id = models.BigIntegerField(primary_key=True)
    target_id = models.BigIntegerField(db_index=True)
    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+")
    at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return f"attempt {self.merged_id} into {self.target_id}"


class ClockCheck(models.Model):
    """Up to when the log has the changes that time alone makes, such as the start of a planned outage."""

    cluster = models.OneToOneField(Cluster, models.CASCADE, primary_key=True, related_name="+")
    at = models.DateTimeField()

    def __str__(self) -> str:
        return f"clock check of cluster {self.pk}"
