"""The tasks that are still to be done, and the keys that transactions lock."""

from django.db import models

from ingest.models.clusters import Cluster
from ingest.models.uploads import Upload


class Queue(models.TextChoices):
    DEFAULT = "default"
    LARGE = "large"  # large files and long batches, which must not hold up the rest
    WEBHOOKS = "webhooks"  # these wait for other programs, so threads run them, and the broker never sees them


class OutboxEntry(models.Model):
    """One call of a Celery task. It is added in the transaction that needs the call, and deleted when the call is done.

    The broker may lose a message, or deliver it twice. This row is why neither matters.
    """

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="outbox", db_index=False)
    task = models.CharField(max_length=100)
    ids = models.JSONField(default=list)  # the task's argument
    queue = models.CharField(max_length=10, choices=Queue, default=Queue.DEFAULT)
    uploads = models.ManyToManyField(Upload, related_name="outbox")  # these are not done until this task is
    # When a worker may claim it. While it runs, this is the end of the lease. It is null once the task has failed.
    due_at = models.DateTimeField(null=True)
    sent = models.BooleanField(default=False)  # a message for it has gone to the broker
    claim = models.UUIDField(null=True)  # names the run that holds it
    batchable = models.BooleanField(default=True)  # false once it has been started, so that a faulty entry fails alone
    tries = models.IntegerField(default=0)
    error = models.TextField(blank=True)
    error_is_temporary = models.BooleanField(default=False)  # the store or the database was full or away
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        verbose_name_plural = "outbox entries"
        indexes = [models.Index(fields=["queue", "due_at"]), models.Index(fields=["cluster", "task", "due_at"])]

    def __str__(self) -> str:
        return f"{self.task} {self.pk}"


class KeyLock(models.Model):
    """This table is always empty outside a transaction. See `ingest.locks.lock_keys`."""

    key = models.BigIntegerField(primary_key=True)

    def __str__(self) -> str:
        return str(self.key)
