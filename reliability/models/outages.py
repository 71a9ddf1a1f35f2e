"""Intervals in which a node could not take work."""

from datetime import datetime, timedelta
from typing import Self

from django.db import models
from django.db.models import Q
from django.utils import timezone

from attribution.enums import SubDomain
from ingest.models import Cluster, Node
from reliability.models.incidents import Incident, IncidentMember

CORDONED = "Cordoned"  # the reason that the Kubernetes collector gives a cordon which has none
BY_SITE_PATTERN = "Its reason matches the site's pattern"  # how such an outage's `basis` begins
CLOCK_ERROR = timedelta(minutes=5)  # a time that is no further ahead than this is not in the future
REPAIR_BEGINS_WITHIN = timedelta(hours=24)  # of the fault
PATTERN_FIELDS = ("pattern", "kind", "sub_domain", "cause")  # those of a ReasonPattern that people set


class OutageQuerySet(models.QuerySet["Outage"]):
    def at(self, time: datetime) -> Self:
        return self.filter(Q(end=None) | Q(end__gt=time), start__lte=time)


class Outage(models.Model):
    """A period in which a node was out, derived from its records. One node's outages never overlap.

    Each fault outage is in an incident. A planned one may lie in the future.
    """

    class Kind(models.TextChoices):
        FAULT = "fault"
        PLANNED = "planned"
        NEITHER = "neither"  # power saving, a controller restart

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="outages", db_index=False)
    node = models.ForeignKey(Node, models.CASCADE, related_name="outages", db_index=False)
    start = models.DateTimeField()
    end = models.DateTimeField(null=True)  # null while it is open
    reason = models.TextField(blank=True)
    gpus = models.IntegerField(null=True)  # the node's, if known: capacity loss is these times the hours
    recorded_kind = models.CharField(max_length=10, choices=Kind, default=Kind.FAULT)  # before any override
    basis = models.TextField(blank=True)  # why it was classed as that kind
    origins = models.JSONField(default=list)  # of the records behind it
    edited = models.BooleanField(default=False)  # a reviewer added it, or corrected its times or its reason

    # These follow the effective override, if there is one.
    kind = models.CharField(max_length=10, choices=Kind, default=Kind.FAULT)
    override = models.ForeignKey("Override", models.SET_NULL, null=True, related_name="+")
    # What the reason says of whose problem it is. An override's sub-domain and cause come before these.
    sub_domain = models.CharField(max_length=20, default=SubDomain.UNATTRIBUTED.value)
    cause = models.TextField(blank=True)

    objects = OutageQuerySet.as_manager()

    class Meta:
        indexes = [
            models.Index(fields=["node", "start"]),
            models.Index(fields=["cluster", "start"]),
            # The figures read a year of outages from this index alone.
            models.Index(fields=["cluster", "end", "start", "kind", "node", "id"], name="outages_by_end"),
            models.Index(fields=["start", "id"]),
        ]

    def __str__(self) -> str:
        return f"outage from {self.start.day} {self.start:%b %Y %H:%M %Z}"

    @property
    def incident(self) -> Incident | None:
        """Select `grouping__incident` with the outage."""
        return self.grouping.incident if hasattr(self, "grouping") else None

    @property
    def incident_id(self) -> int | None:
        return self.grouping.incident_id if hasattr(self, "grouping") else None

    @property
    def overridden(self) -> bool:
        return self.override_id is not None

    @property
    def effective_sub_domain(self) -> str:
        """Empty unless it is a fault."""
        if self.kind != self.Kind.FAULT:
            return ""
        return (self.override and self.override.sub_domain) or self.sub_domain

    @property
    def effective_cause(self) -> str:
        if self.kind != self.Kind.FAULT:
            return ""
        return self.override.cause if self.override and self.override.sub_domain else self.cause


class IncidentOutage(IncidentMember):
    """The incident that grouping has put an outage in. An outage that has never been a fault has no row."""

    outage = models.OneToOneField(
        Outage, models.CASCADE, primary_key=True, related_name="grouping", db_constraint=False
    )

    def __str__(self) -> str:
        return f"outage {self.pk} in incident {self.incident_id}"


class OutageEdit(models.Model):
    """A reviewer's added outage, or correction to one. Each derivation applies it, so it outlives new imports."""

    node = models.ForeignKey(Node, models.CASCADE, related_name="outage_edits")
    outage = models.ForeignKey(Outage, models.SET_NULL, null=True, related_name="edits")
    original_start = models.DateTimeField(
        null=True
    )  # the start of the outage as the reviewer saw it; null when it adds one
    # For a correction, null and blank leave it to the records.
    start = models.DateTimeField(null=True)
    end = models.DateTimeField(null=True)
    reopens = models.BooleanField(default=False)
    kind = models.CharField(max_length=10, choices=Outage.Kind, blank=True)
    text = models.TextField(blank=True)  # the outage's reason
    created_at = models.DateTimeField(default=timezone.now)
    withdrawn_at = models.DateTimeField(null=True)

    def __str__(self) -> str:
        return self.text


class ReasonPattern(models.Model):
    """A site's rule for classing outages by their reason. The newest is tried first."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="reason_patterns")
    pattern = models.CharField(max_length=500)
    kind = models.CharField(max_length=10, choices=Outage.Kind, blank=True)
    sub_domain = models.CharField(max_length=20, blank=True)
    cause = models.CharField(max_length=100, blank=True)
    created_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return self.pattern
