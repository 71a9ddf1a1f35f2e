"""Incidents, node faults, and the stored keys by which they are grouped."""

from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Self

from django.conf import settings
from django.db import models
from django.db.models import Q
from django.utils import timezone

from ingest.models import Attempt, Cluster, Node, Stream

if TYPE_CHECKING:
    from reliability.models import IncidentAttempt, IncidentOutage, Outage, Verdict

LIVE = Q(merged_into=None, retracted=False)
# Longer than a week, so that a site which imports once a week still reviews all of it.
HISTORY_AGE = timedelta(days=14)
SLOW_RANK, SLOW_CHECK = "fleet.slow_rank", "fleet.slow_check"  # the `symptom` of the faults that show only as slowness
OWN_FAULT = Q(is_shared=False, is_unproven=False)
NAMES_A_DEVICE = ~Q(device="") | Q(other_devices__isnull=False)
UNRESOLVED_HISTORY = Q(is_history=True, status="open", revision=1)  # and untouched by people


class IncidentQuerySet(models.QuerySet["Incident"]):
    def live(self) -> Self:
        """The incidents that lists and figures show. The others are kept so that their addresses still work."""
        return self.filter(LIVE)

    def failures(self) -> Self:
        """The incidents that MTBF counts. A failure belongs to the window of its `start`."""
        return self.live().filter(is_failure=True)


class Incident(models.Model):
    """One fault, with the `verdicts`, `outages` and node `faults` that belong to it.

    People change an incident only through `reliability.review`.
    """

    class Kind(models.TextChoices):
        NODE = "node", "Node fault"
        SHARED = "shared", "Shared fault"  # of a block, a switch or a server, whether or not `component` names it
        JOB = "job", "Job failure"  # one owner's same error, or a failure that nothing places
        SLOWDOWN = "slowdown", "Slowdown"  # jobs ran slowly, and no node is proven to be at fault
        SWAP = "swap", "Swap to a spare"  # a job replaced a node's replica, and no node is proven to be at fault

    class Status(models.TextChoices):
        OPEN = "open"
        ACKNOWLEDGED = "acknowledged"
        RESOLVED = "resolved"

    class Fix(models.TextChoices):
        RESET = "reset", "Reset"
        RESEATED = "reseated", "Reseated"
        PART_REPLACED = "part_replaced", "Part replaced"
        SOFTWARE_CHANGED = "software_changed", "Software or configuration changed"
        JOB_FIXED = "job_fixed", "Job fixed by its owner"
        NO_FAULT_FOUND = "no_fault_found", "No fault found"
        OTHER = "other", "Other"

    class AutoResolution(models.TextChoices):
        REPAIRED = "repaired", "every node in it came back into service"
        NODE_WORKED = "node_worked", "every node in it was later repaired or ran a job that completed"
        NO_NODE = "no_node", "no node is at fault"
        RECOVERED = "recovered", "a later health check was back among like nodes"

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="incidents", db_index=False, db_constraint=False)
    created_at = models.DateTimeField(default=timezone.now)

    # Derived from the members by grouping.
    kind = models.CharField(max_length=10, choices=Kind, default=Kind.JOB)
    sub_domain = models.CharField(max_length=20)
    cause = models.TextField(blank=True)
    title = models.TextField(blank=True)  # "GPU fell off the bus on gpu-07"; it names no job and no owner
    summary = models.TextField(blank=True)  # this and `action` come from the primary attempt, and may name its job
    action = models.TextField(blank=True)
    confidence = models.CharField(max_length=10, blank=True)
    # The attempt that shows the fault best.
    primary_attempt = models.ForeignKey(Attempt, models.SET_NULL, null=True, related_name="+")
    outages: "models.ManyToManyField[Outage, IncidentOutage]" = models.ManyToManyField(
        "Outage", through="IncidentOutage", related_name="+"
    )
    verdicts: "models.ManyToManyField[Verdict, IncidentAttempt]" = models.ManyToManyField(
        "Verdict", through="IncidentAttempt", related_name="+"
    )
    component = models.TextField(blank=True)
    nodes = models.ManyToManyField(Node, related_name="incidents")  # at fault, not merely in a job
    node_list = models.TextField(blank=True)  # `nodes` as a host list
    start = models.DateTimeField()
    end = models.DateTimeField(null=True)  # null while one of its jobs runs or one of its outages is open
    attempt_count = models.IntegerField(default=0)
    outage_count = models.IntegerField(default=0)
    fault_count = models.IntegerField(default=0)
    job_loss = models.FloatField(default=0)  # GPU-hours of lost work and recovery
    loss_estimated = models.BooleanField(default=False)  # some of `job_loss` is an estimate
    capacity_loss = models.FloatField(default=0)  # GPU-hours of downtime
    gpu_hours_lost = models.FloatField(default=0)  # job and capacity loss together; it orders the queue
    provisional = models.BooleanField(default=False)  # it rests only on jobs that are still running
    is_failure = models.BooleanField(default=False)  # infrastructure or with a fault outage, and not dismissed
    # The target is never itself merged into another incident.
    merged_into = models.ForeignKey("self", models.SET_NULL, null=True, related_name="+", db_index=False)
    retracted = models.BooleanField(default=False)  # nothing is left in it, as when a stalled job has gone on
    is_history = models.BooleanField(default=False)  # long over when it was imported, and not overridden since
    # Why Firstfault resolved it. It is empty once a person has decided on its status.
    auto_resolution = models.CharField(max_length=15, choices=AutoResolution, blank=True)

    # Set by people. History is also resolved by `reliability.incidents.history`.
    status = models.CharField(max_length=15, choices=Status, default=Status.OPEN)
    assignee = models.ForeignKey(
        settings.AUTH_USER_MODEL, models.SET_NULL, null=True, blank=True, related_name="+", db_index=False
    )
    ticket = models.URLField(max_length=1000, blank=True)
    fix = models.CharField(max_length=20, choices=Fix, blank=True)
    follow_up = models.TextField(blank=True)
    follow_up_done = models.BooleanField(default=False)
    dismissed = models.BooleanField(default=False)  # a false alarm: resolved, no failure, and no grounds for a drain
    resolved_at = models.DateTimeField(null=True)
    revision = models.IntegerField(default=1)  # raised by each edit; a form sends back the revision that it showed

    objects = IncidentQuerySet.as_manager()

    class Meta:
        indexes = [
            # It holds all that the figures ask of an incident, so a year of them is read from the index alone.
            models.Index(
                fields=["cluster", "start", "id", "is_failure", "sub_domain", "cause", "gpu_hours_lost", "status"],
                condition=LIVE & Q(dismissed=False),
                name="counted_incidents",
            ),
            models.Index(fields=["end"]),
            models.Index(fields=["start", "id"]),
            models.Index(fields=["gpu_hours_lost", "id"]),
            *(models.Index(fields=[by, "gpu_hours_lost", "id"]) for by in ("cluster", "status", "sub_domain")),
            models.Index(fields=["cause", "start"]),
            models.Index(fields=["id"], condition=Q(kind="shared"), name="shared_incidents"),
            models.Index(fields=["start"], condition=Q(dismissed=True), name="dismissed_incidents"),
            *(
                models.Index(fields=[by, "start"], condition=~Q(**{by: ""}), name=f"incidents_by_{by}")
                for by in ("component", "fix")
            ),
            models.Index(fields=["start"], condition=~Q(follow_up=""), name="incidents_to_follow_up"),
            models.Index(fields=["merged_into"], condition=Q(merged_into__isnull=False), name="merged_incidents"),
            models.Index(fields=["assignee"], condition=Q(assignee__isnull=False), name="assigned_incidents"),
            models.Index(fields=["cluster"], condition=UNRESOLVED_HISTORY, name="unresolved_history"),
        ]

    def __str__(self) -> str:
        return f"incident {self.pk}"


class IncidentMember(models.Model):
    """What places an attempt, an outage or a node fault in an incident. Only grouping writes these rows."""

    incident = models.ForeignKey(Incident, models.SET_NULL, null=True, related_name="+")
    pinned = models.BooleanField(default=False)  # a person's merge or split keeps it in its incident
    former_incident_id = models.BigIntegerField(null=True)  # the incident to restore if it needs one again

    class Meta:
        abstract = True


class NodeFault(IncidentMember):
    """A node's own fault that needs an operator. Exclusions and drains follow these, never a verdict's nodes.

    A fault without an attempt is a run of similar lines in the node's own logs, whether or not a job ran, or a swap.
    A fault with an attempt was found by that attempt's diagnosis or override.

    One kind has no node, and is always unproven: a slowdown that nothing places, in an attempt that another fault
    ended. The attempt is in that other fault's incident, so this row is what the slowdown's incident holds.
    """

    incident = models.ForeignKey(Incident, models.SET_NULL, null=True, related_name="faults")
    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="node_faults")
    node = models.ForeignKey(Node, models.CASCADE, null=True, related_name="faults")
    attempt = models.ForeignKey(Attempt, models.CASCADE, null=True, related_name="node_faults")
    swap = models.OneToOneField("Swap", models.CASCADE, null=True, related_name="fault")
    start = models.DateTimeField()
    end = models.DateTimeField()  # when it was last seen
    symptom = models.TextField(blank=True)
    sub_domain = models.CharField(max_length=20)
    cause = models.TextField()
    confidence = models.CharField(max_length=10)
    title = models.TextField()
    summary = models.TextField(blank=True)  # empty where the title says all that is known
    action = models.TextField(blank=True)
    device = models.TextField(blank=True)
    # When each further device first showed the same symptom in this run, in epoch seconds. Null if none did.
    other_devices = models.JSONField(null=True)
    source = models.CharField(max_length=10, blank=True)  # an EvidenceSource; empty when an attempt found it
    stream = models.ForeignKey(Stream, models.SET_NULL, null=True, related_name="+")
    line = models.BigIntegerField(null=True)
    text = models.TextField(blank=True)  # masked
    is_shared = models.BooleanField(default=False)  # it hit many nodes at once, so it is not this node's own
    is_unproven = models.BooleanField(default=False)  # its rank was slow or swapped out, perhaps by the job's fault
    recovered_at = models.DateTimeField(null=True)  # when a later health check showed that it was over
    # What its swap cost. Or what it cost by slowing an attempt down, if another fault then ended that attempt.
    gpu_hours_lost = models.FloatField(default=0)
    loss_estimated = models.BooleanField(default=False)

    def __str__(self) -> str:
        return self.title

    @property
    def node_name(self) -> str:
        return self.node.name if self.node else ""

    @property
    def device_starts(self) -> dict[str, datetime]:
        """When it began on each device that it names."""
        others = {device: datetime.fromtimestamp(time, UTC) for device, time in (self.other_devices or {}).items()}
        return {self.device: self.start, **others} if self.device else others


class StoredGroupingKey(models.Model):
    """A member's `GroupingKey` as it was last grouped, so that a change reads only its neighbours.

    The row outlives its member, which is how grouping notices a deletion.
    """

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+", db_index=False, db_constraint=False)
    digest = models.CharField(max_length=80)
    start = models.DateTimeField()
    end = models.DateTimeField()
    member_kind = models.CharField(max_length=10)
    member_id = models.BigIntegerField()
    incident_id = models.BigIntegerField(db_index=True)
    pinned = models.BooleanField(default=False)
    role = models.CharField(max_length=10)
    machine = models.CharField(max_length=20, blank=True)

    class Meta:
        indexes = [
            models.Index(fields=["digest", "end"], name="keys_by_digest"),
            models.Index(fields=["member_id", "member_kind"], name="keys_by_member"),
        ]

    def __str__(self) -> str:
        return self.digest


def unresolved_faults() -> models.QuerySet[NodeFault]:
    """The faults that are not over, and that nobody has yet resolved or dismissed."""
    unresolved = [Incident.Status.OPEN, Incident.Status.ACKNOWLEDGED]
    return NodeFault.objects.filter(OWN_FAULT, recovered_at=None, incident__status__in=unresolved)
