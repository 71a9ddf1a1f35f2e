"""Reviewers' changes that can be undone."""

from typing import TYPE_CHECKING

from django.db import models
from django.utils import timezone

if TYPE_CHECKING:
    from reliability.models import AuditEntry


class Change(models.Model):
    """All that one request of a reviewer did to incidents, outages or reason patterns.

    Its audit `entries` say what that was. They may be of several clusters, and it is deleted with any of them.
    """

    at = models.DateTimeField(default=timezone.now)
    actor = models.TextField()
    steps = models.JSONField(default=list)  # each a `reliability.review.changes.Step`
    undone_at = models.DateTimeField(null=True)
    undone_by = models.TextField(blank=True)

    def __str__(self) -> str:
        return f"change by {self.actor}"

    def entries_by_actor(self) -> "models.QuerySet[AuditEntry]":
        """Without what Firstfault did as a result, such as reopening an incident."""
        return self.entries.exclude(actor_key="").order_by("pk")


class OverrideOrigin(models.Model):
    """The incident that an overridden attempt or outage returns to when the override is withdrawn.

    If a merge brought it, this is the incident that it came from, so that it follows that one through later splits.
    """

    override = models.OneToOneField("Override", models.CASCADE, primary_key=True, related_name="origin")
    incident = models.ForeignKey("Incident", models.CASCADE, related_name="+")

    def __str__(self) -> str:
        return f"incident {self.incident_id}"
