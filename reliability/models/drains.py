"""Requests to take a node out of service, or to put it back."""

from datetime import timedelta
from typing import Self

from django.db import models
from django.db.models import Q
from django.utils import timezone

from ingest.models import Cluster, Feed, Node
from reliability.models.incidents import Incident

# A collector that comes back next week must not carry out what was wanted today.
ACTION_LIFETIME = timedelta(hours=6)
SIGNATURE = "(Firstfault"  # in the reason of every drain that was requested here


class NodeActionQuerySet(models.QuerySet["NodeAction"]):
    def pending(self) -> Self:
        return self.filter(status__in=NodeAction.UNFINISHED, created_at__gt=timezone.now() - ACTION_LIFETIME)


class NodeAction(models.Model):
    """Made and changed only by `reliability.drains`, which audits it."""

    class Kind(models.TextChoices):
        DRAIN = "drain"
        RETURN = "return"

    class Status(models.TextChoices):
        REQUESTED = "requested"
        TAKEN = "taken"  # a collector is carrying it out
        DONE = "done"
        FAILED = "failed"
        WITHDRAWN = "withdrawn"

    UNFINISHED = (Status.REQUESTED, Status.TAKEN)

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="actions", db_index=False)
    node = models.ForeignKey(Node, models.CASCADE, related_name="actions")
    kind = models.CharField(max_length=10, choices=Kind)
    reason = models.TextField(blank=True)
    planned = models.BooleanField(null=True)  # whether a drain is planned, or for a fault; null if nobody said
    incident = models.ForeignKey(Incident, models.SET_NULL, null=True, related_name="actions")
    requested_by = models.TextField()
    automatic = models.BooleanField(default=False)
    created_at = models.DateTimeField(default=timezone.now)
    status = models.CharField(max_length=10, choices=Status, default=Status.REQUESTED)
    feed = models.ForeignKey(Feed, models.SET_NULL, null=True, related_name="+")  # the collector that took it
    result = models.TextField(blank=True)
    finished_at = models.DateTimeField(null=True)

    objects = NodeActionQuerySet.as_manager()

    class Meta:
        indexes = [models.Index(fields=["cluster", "created_at"])]
        constraints = [
            models.UniqueConstraint(
                fields=["node"], condition=Q(status__in=["requested", "taken"]), name="one_pending_action_a_node"
            )
        ]

    def __str__(self) -> str:
        return f"{self.kind} of {self.node}"

    @property
    def signed_reason(self) -> str:
        """The reason that the scheduler is given, and shows beside the node."""
        incident = f", incident {self.incident_id}" if self.incident_id else ""
        return f"{self.marked_reason}, {'automatic' if self.automatic else self.requested_by}{incident})"

    @property
    def marked_reason(self) -> str:
        """The start of `signed_reason`, which stays the same when incidents are merged or deleted."""
        return f"{'Planned: ' if self.planned else ''}{self.reason} {SIGNATURE}"
