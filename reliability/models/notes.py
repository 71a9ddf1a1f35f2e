"""Notes and the audit trail."""

from datetime import datetime

import msgspec
from django.db import models
from django.utils import timezone

from ingest.models import Attempt, Cluster, Node, Stream
from reliability.models.changes import Change
from reliability.models.incidents import Incident
from reliability.models.outages import Outage


class NoteVersion(msgspec.Struct):
    text: str
    author: str
    time: datetime


class Note(models.Model):
    """Markdown on exactly one of: an incident, an attempt, a node, or a line (`stream` and `line`)."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="notes")
    incident = models.ForeignKey(Incident, models.CASCADE, null=True, related_name="notes")
    attempt = models.ForeignKey(Attempt, models.CASCADE, null=True, related_name="notes")
    node = models.ForeignKey(Node, models.CASCADE, null=True, related_name="notes")
    stream = models.ForeignKey(Stream, models.CASCADE, null=True, related_name="notes")
    line = models.BigIntegerField(null=True)
    text = models.TextField()  # secrets are masked before it is stored
    author = models.TextField()
    author_key = models.CharField(max_length=50)
    created_at = models.DateTimeField(default=timezone.now)
    edited_at = models.DateTimeField(null=True)
    edited_by = models.TextField(blank=True)
    history = models.JSONField(default=list)  # read it through `earlier_versions`

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return f"note by {self.author}"

    @property
    def version(self) -> int:
        return len(self.history) + 1

    @property
    def earlier_versions(self) -> list[NoteVersion]:
        """Oldest first."""
        return msgspec.convert(self.history, list[NoteVersion])


class AuditEntry(models.Model):
    """Who changed what, when and why. Written by `reliability.audit.record`, and never changed."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, null=True, related_name="audit")
    at = models.DateTimeField(default=timezone.now)
    actor = models.TextField()  # a name; "Firstfault" for what it did by itself
    actor_key = models.CharField(max_length=50, blank=True)
    action = models.CharField(max_length=50)  # "attempt.overridden", "incident.merged"
    summary = models.TextField()  # one sentence, for people
    reason = models.TextField(blank=True)
    reason_restricted = models.BooleanField(default=False)  # as an override's
    changes = models.JSONField(default=dict)  # {field: [before, after]}
    revision = models.IntegerField(null=True)  # the incident's, after these changes
    change = models.ForeignKey(Change, models.SET_NULL, null=True, related_name="entries")  # if it can be undone

    # The entry appears in the history of each of these.
    incident = models.ForeignKey(Incident, models.SET_NULL, null=True, related_name="audit")
    attempt = models.ForeignKey(Attempt, models.SET_NULL, null=True, related_name="audit")
    node = models.ForeignKey(Node, models.SET_NULL, null=True, related_name="audit")
    outage = models.ForeignKey(Outage, models.SET_NULL, null=True, related_name="audit")

    class Meta:
        verbose_name_plural = "audit entries"
        indexes = [models.Index(fields=["at", "id"])]

    def __str__(self) -> str:
        return self.summary
