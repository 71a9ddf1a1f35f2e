"""Job owners' addresses, and what each owner has been told, by mail or in a job's comment."""

from uuid import uuid4

from django.db import models
from django.utils import timezone

from ingest.models import Attempt, Cluster


class OwnerAddress(models.Model):
    """Most owners have no account here, so an address belongs to the scheduler's name for the user."""

    user = models.CharField(max_length=150, unique=True)
    address = models.CharField(max_length=254, blank=True)  # empty: this user gets no mail
    from_sign_on = models.BooleanField(default=False)  # the identity provider gave it, and may change it

    class Meta:
        verbose_name_plural = "owner addresses"

    def __str__(self) -> str:
        return self.user


class OwnerNotice(models.Model):
    """All that one owner is told of one job, with its requeues, or of one whole array."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="owner_notices", db_index=False)
    job = models.TextField()  # of an array, the part of the id that its tasks share
    user = models.TextField()
    key = models.UUIDField(default=uuid4, unique=True)  # links to the owner's page hold this, signed
    told = models.JSONField(default=list)  # each Trouble that has had its message
    corrections = models.IntegerField(default=0)
    updated_at = models.DateTimeField(default=timezone.now)
    # Both are null unless something has changed that the owner may have to hear of.
    waiting_since = models.DateTimeField(null=True)
    due_at = models.DateTimeField(null=True)

    class Meta:
        indexes = [models.Index(fields=["cluster", "job"]), models.Index(fields=["due_at"])]

    def __str__(self) -> str:
        return f"notice of job {self.job}"


class NoticeAttempt(models.Model):
    """An attempt that has shown trouble. `seen` and `told` each hold an Assessment."""

    attempt = models.OneToOneField(Attempt, models.CASCADE, primary_key=True, related_name="+")
    notice = models.ForeignKey(OwnerNotice, models.CASCADE, related_name="attempts")
    version = models.IntegerField()  # of the verdict that `seen` comes from
    watch_until = models.DateTimeField(null=True, db_index=True)  # null while it runs
    seen = models.JSONField()
    told = models.JSONField(null=True)
    message = models.ForeignKey("Message", models.SET_NULL, null=True, related_name="+")  # the one that told it

    def __str__(self) -> str:
        return f"attempt {self.pk} in notice {self.notice_id}"


class JobComment(models.Model):
    """The verdict that a collector has put in the scheduler's comment on an attempt, or has found no room for."""

    attempt = models.OneToOneField(Attempt, models.CASCADE, primary_key=True, related_name="+")
    version = models.IntegerField()  # of the verdict
    text = models.TextField()
    updated_at = models.DateTimeField(default=timezone.now, db_index=True)

    def __str__(self) -> str:
        return self.text
