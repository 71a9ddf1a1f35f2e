"""Work that is still to be done. A finished row is deleted."""

from django.db import models

from ingest.models.clusters import Cluster
from ingest.models.uploads import Upload


class Work(models.Model):
    class Queue(models.TextChoices):
        DEFAULT = "default"
        LARGE = "large"  # large files and long batches, which must not hold up the rest

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="work", db_index=False)
    kind = models.CharField(max_length=50)
    key = models.CharField(max_length=200, blank=True)
    ids = models.TextField(blank=True)  # of what it is to take up, each followed by a space
    queue = models.CharField(max_length=10, choices=Queue, default=Queue.DEFAULT)
    version = models.BigIntegerField(default=1)  # raised each time the work is asked for again
    fence = models.BigIntegerField(default=0)  # raised by each lease; only the newest may write
    tries = models.IntegerField(default=0)
    due_at = models.DateTimeField(null=True)  # while it is leased, when the lease runs out; null once it has failed
    leased = models.BooleanField(default=False)
    error = models.TextField(blank=True)
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        verbose_name_plural = "work"
        indexes = [models.Index(fields=["queue", "due_at"])]
        constraints = [models.UniqueConstraint(fields=["cluster", "kind", "key"], name="one_work_a_key")]

    def __str__(self) -> str:
        return f"{self.kind} {self.key}"


class Wait(models.Model):
    """An upload is not done until this version of the work is."""

    upload = models.ForeignKey(Upload, models.CASCADE, related_name="waits")
    work = models.ForeignKey(Work, models.CASCADE, related_name="waits")
    version = models.BigIntegerField()

    def __str__(self) -> str:
        return f"version {self.version}"
