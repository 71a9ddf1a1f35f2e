"""Overrides, verdicts, each attempt's place in an incident, and error lines that no rule explains."""

import msgspec
from django.db import models
from django.db.models import Q
from django.utils import timezone

from attribution.diagnosis import AttemptSlowdown
from ingest.models import Attempt, Cluster, Diagnosis, Node, Stream
from reliability.fleet.findings import Finding
from reliability.models.incidents import Incident, IncidentMember
from reliability.models.outages import Outage


class OverrideBatch(models.Model):
    """The overrides that a reviewer saved at one time, and what withdrawing them has to put back."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+")
    incident = models.ForeignKey(Incident, models.SET_NULL, null=True, related_name="+")  # the attempts were in it
    size = models.IntegerField()  # the number of attempts
    created_at = models.DateTimeField(default=timezone.now)
    # Members of the incident, each as [kind, id]: those that were pinned to it before, and those that this pinned.
    pins_before = models.JSONField(default=list)
    pins_added = models.JSONField(default=list)
    # The incident as it was before the reviewer dismissed it too. The status is empty if no such dismissal stands.
    status_before = models.CharField(max_length=15, blank=True)
    resolved_at_before = models.DateTimeField(null=True)
    auto_resolution_before = models.CharField(max_length=15, blank=True)

    class Meta:
        verbose_name_plural = "override batches"

    def __str__(self) -> str:
        return f"overrides in incident {self.incident_id}"


class Override(models.Model):
    """A reviewer's answer for one attempt or one outage. The newest that is not withdrawn is in effect.

    An override is never deleted, and never changed except by being withdrawn. For an outage, Undo can reverse that.
    """

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="overrides")
    attempt = models.ForeignKey(Attempt, models.CASCADE, null=True, related_name="overrides")
    outage = models.ForeignKey(Outage, models.CASCADE, null=True, related_name="overrides")
    batch = models.ForeignKey(OverrideBatch, models.SET_NULL, null=True, related_name="overrides")
    diagnosis = models.ForeignKey(Diagnosis, models.SET_NULL, null=True, related_name="+")  # what the person saw
    confirms = models.BooleanField(default=False)  # it repeats that diagnosis
    sub_domain = models.CharField(max_length=20, blank=True)  # for an outage it may be empty
    cause = models.TextField(blank=True)
    nodes = models.JSONField(default=list)
    component = models.TextField(blank=True)
    kind = models.CharField(max_length=10, choices=Outage.Kind, blank=True)  # for an outage only
    reason = models.TextField(blank=True)  # empty only where it confirms
    author = models.TextField()
    created_at = models.DateTimeField(default=timezone.now)
    withdrawn_at = models.DateTimeField(null=True)
    withdrawn_by = models.TextField(blank=True)
    withdrawal_reason = models.TextField(blank=True)
    # The reason was written for several owners' jobs at once, so no limited viewer may read it.
    reason_restricted = models.BooleanField(default=False)
    withdrawal_restricted = models.BooleanField(default=False)

    class Meta:
        constraints = [
            models.CheckConstraint(condition=Q(attempt=None) ^ Q(outage=None), name="override_has_one_subject")
        ]

    def __str__(self) -> str:
        return f"{self.sub_domain or self.kind}, by {self.author}"


class Verdict(models.Model):
    """An attempt's effective override, or else its newest diagnosis with what the fleet's history adds to it.

    Every list, chart and export uses this.
    An attempt gets its row in the transaction of its first diagnosis, and its `grouping` a moment later.
    To list attempts by verdict, filter on `verdict__sub_domain` and order by `verdict__when`, `verdict__attempt`.
    """

    attempt = models.OneToOneField(
        Attempt, models.CASCADE, primary_key=True, related_name="verdict", db_constraint=False
    )
    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="verdicts", db_index=False, db_constraint=False)
    # These five are copied from the attempt, so that verdicts can be filtered without a join.
    when = models.DateTimeField()
    partition = models.TextField(blank=True)
    account = models.TextField(blank=True)
    user = models.TextField(blank=True)
    gpus = models.BigIntegerField(null=True)
    fault_time = models.DateTimeField()  # the diagnosis's, else `when`
    sub_domain = models.CharField(max_length=20)
    cause = models.TextField()
    nodes = models.JSONField(default=list)  # where it began; a user's exception has one too
    component = models.TextField(blank=True)
    at_fault = models.ManyToManyField(Node, related_name="blamed_by")  # the `nodes` that were themselves faulty
    finding_json = models.JSONField(null=True)  # read it through `finding`

    # The override that is in effect.
    override = models.ForeignKey(Override, models.SET_NULL, null=True, related_name="+", db_index=False)
    overridden = models.BooleanField(default=False)  # false also where a confirmed diagnosis still holds
    engine_changed = models.BooleanField(default=False)  # its sub-domain, cause or place is not what the person saw

    slowdown_json = models.JSONField(null=True)  # the diagnosis's, as far as the override leaves it standing
    is_slowdown = models.BooleanField(default=False)  # no fault ended it, so its incident is that of its slowdown

    version = models.IntegerField(default=1)  # raised each time that it is worked out again
    needs_grouping = models.BooleanField(default=False)  # some version of it has shown a fault

    class Meta:
        indexes = [
            *(
                models.Index(fields=[by, "when", "attempt"], condition=~Q(**{by: "none"}), name=f"verdicts_by_{by}")
                for by in ("sub_domain", "cause")
            ),
            models.Index(fields=["when"], condition=Q(engine_changed=True), name="outdated_reviews"),
            models.Index(fields=["override"], condition=Q(override__isnull=False), name="reviewed_verdicts"),
            models.Index(fields=["when"], condition=Q(overridden=True), name="overridden_verdicts"),
        ]

    def __str__(self) -> str:
        return f"{self.sub_domain}: {self.cause}"

    @property
    def finding(self) -> Finding | None:
        """What the fleet's history adds, unless an override says otherwise."""
        return msgspec.convert(self.finding_json, Finding) if self.finding_json else None

    @property
    def slowdown(self) -> AttemptSlowdown | None:
        return msgspec.convert(self.slowdown_json, AttemptSlowdown) if self.slowdown_json else None

    @property
    def incident(self) -> Incident | None:
        """Select `grouping__incident` with the verdict."""
        return self.grouping.incident if hasattr(self, "grouping") else None

    @property
    def incident_id(self) -> int | None:
        return self.grouping.incident_id if hasattr(self, "grouping") else None

    @property
    def gpu_hours_lost(self) -> float:
        return self.grouping.gpu_hours_lost + self.grouping.other_loss if hasattr(self, "grouping") else 0.0


class IncidentAttempt(IncidentMember):
    """What grouping has worked out for one attempt: its incident, if it has one, and what it cost.

    Its primary key is the attempt's id. An attempt that has never had a fault or a loss has no row.
    """

    verdict = models.OneToOneField(
        Verdict, models.CASCADE, primary_key=True, related_name="grouping", db_constraint=False
    )
    incident = models.ForeignKey(Incident, models.SET_NULL, null=True, related_name="attempts", db_index=False)

    # These five are copied from the verdict, so that an owner's incidents are found without reading its other jobs.
    partition = models.TextField(blank=True)
    account = models.TextField(blank=True)
    user = models.TextField(blank=True)
    gpus = models.BigIntegerField(null=True)
    fault_time = models.DateTimeField()

    gpu_hours_lost = models.FloatField(default=0)
    loss_estimated = models.BooleanField(default=False)
    other_loss = models.FloatField(
        default=0
    )  # of one that was both slowed and interrupted: the part outside its incident

    class Meta:
        indexes = [
            *(
                models.Index(
                    fields=[by, "incident", "gpu_hours_lost"],
                    condition=Q(incident__isnull=False),
                    name=f"grouped_by_{by}",
                )
                for by in ("partition", "account", "user", "gpus")
            ),
            models.Index(
                fields=["incident", "fault_time"], condition=Q(incident__isnull=False), name="grouped_by_incident"
            ),
        ]

    def __str__(self) -> str:
        return f"attempt {self.pk} in incident {self.incident_id}"


class UnexplainedLine(models.Model):
    """An error line that no exact rule matches: one for each attempt and shape, remade with each diagnosis."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+")
    attempt = models.ForeignKey(Attempt, models.CASCADE, related_name="+")
    stream = models.ForeignKey(Stream, models.CASCADE, related_name="+")
    line = models.BigIntegerField()
    text = models.TextField()  # masked
    shape = models.TextField()  # the text without what varies from job to job
    caught = models.BooleanField()  # a catch-all rule took it for the root

    def __str__(self) -> str:
        return self.shape
