"""What has changed, and has not yet been followed up."""

from django.db import models

from ingest.models import Cluster


class Pending(models.Model):
    """Ids that one piece of news left for later. See `reliability.pending`."""

    class Task(models.TextChoices):
        TALLY_ATTEMPTS = "tally-attempts"
        GROUP_ATTEMPTS = "group-attempts"
        GROUP_NODES = "group-nodes"  # their events or outages have changed
        DERIVE_OUTAGES = "derive-outages"  # of nodes

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+", db_index=False)
    task = models.CharField(max_length=20, choices=Task)
    ids = models.JSONField()

    class Meta:
        verbose_name_plural = "pending"
        indexes = [models.Index(fields=["cluster", "task", "id"])]

    def __str__(self) -> str:
        return f"{self.task}: {len(self.ids)}"
