"""What is known about nodes: events, metrics, inventory, states out of service, versions, and which GPU sits where.

A day is stored as it was written. A day with no year lies in the placeholder year.
"""

from collections.abc import Iterable
from functools import cached_property

import msgspec
from django.db import models
from django.db.models import Q

from attribution.evidence import RuleMatch
from ingest.days import DayRange
from ingest.models.clusters import Cluster, Node
from ingest.models.streams import Stream


class NodeLogCoverage(models.Model):
    """A stream covers a node on these days, whether or not it shows a fault there."""

    stream = models.ForeignKey(Stream, models.CASCADE, related_name="log_coverage")
    node = models.ForeignKey(Node, models.CASCADE, related_name="log_coverage", db_index=False)
    first_day = models.DateField(null=True)  # null when the stream has no wall-clock time
    last_day = models.DateField(null=True)

    class Meta:
        indexes = [models.Index(fields=["node", "last_day"])]

    def __str__(self) -> str:
        return f"{self.first_day} to {self.last_day}"


class NodeEvent(models.Model):
    """One rule match in a node's log. Without a node or a day, only attempts from the same upload use it."""

    stream = models.ForeignKey(Stream, models.CASCADE, related_name="events", db_index=False)
    position = models.IntegerField()  # among the scan's matches
    node = models.ForeignKey(Node, models.CASCADE, null=True, related_name="events", db_index=False)
    day = models.DateField(null=True)
    symptom = models.TextField()
    line = models.BigIntegerField(null=True)
    packed = models.BinaryField()

    class Meta:
        indexes = [
            models.Index(fields=["node", "day"]),
            models.Index(fields=["stream", "day"]),
            models.Index(
                fields=["symptom", "id"], opclasses=["text_pattern_ops", "int8_ops"], name="events_by_symptom"
            ),
        ]

    def __str__(self) -> str:
        return self.symptom

    @cached_property
    def match(self) -> RuleMatch:
        return msgspec.msgpack.decode(self.packed, type=RuleMatch)


class MetricSeries(models.Model):
    stream = models.ForeignKey(Stream, models.CASCADE, related_name="series")
    node = models.ForeignKey(Node, models.CASCADE, null=True, related_name="series", db_index=False)
    name = models.TextField()
    labels = models.JSONField()
    first = models.FloatField()  # epoch seconds, as the samples are
    last = models.FloatField()
    packed = models.BinaryField()

    class Meta:
        verbose_name_plural = "metric series"
        indexes = [models.Index(fields=["node", "last"])]

    def __str__(self) -> str:
        return self.name

    @cached_property
    def samples(self) -> list[tuple[float, float]]:
        return msgspec.msgpack.decode(self.packed, type=list[tuple[float, float]])


class InventoryEntry(models.Model):
    """One row of an inventory, or a GPU count from a snapshot. Read ServicePeriod instead."""

    node = models.ForeignKey(Node, models.CASCADE, related_name="inventory_entries")
    path = models.TextField(blank=True)  # blank for a snapshot
    sent_at = models.DateTimeField()
    gpus = models.BigIntegerField(null=True)
    rack = models.TextField(blank=True)
    start = models.DateTimeField(null=True)
    end = models.DateTimeField(null=True)

    class Meta:
        verbose_name_plural = "inventory entries"

    def __str__(self) -> str:
        return self.path


class ServicePeriod(models.Model):
    """A period in which a node belonged to the cluster, derived from its inventory entries. They never overlap."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="service_periods")
    node = models.ForeignKey(Node, models.CASCADE, related_name="service_periods")
    start = models.DateTimeField(null=True)  # null: as far back as anything is known
    end = models.DateTimeField(null=True)  # null: still in service
    gpus = models.BigIntegerField(null=True)  # null: no file says

    def __str__(self) -> str:
        return f"{self.start} to {self.end}"


class Snapshot(models.Model):
    """The nodes' states at one time. It ends an outage of a node that it covers and shows as up."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="snapshots", db_index=False)
    taken_at = models.DateTimeField()
    nodes = models.TextField(blank=True)  # folded
    lists_all_down = models.BooleanField(default=False)  # as `sinfo -R` does

    class Meta:
        indexes = [models.Index(fields=["cluster", "taken_at"])]

    def __str__(self) -> str:
        return str(self.taken_at)


class NodeState(models.Model):
    """One source's report that a node was out of service. Reports may overlap, and outages are derived from them."""

    node = models.ForeignKey(Node, models.CASCADE, related_name="states", db_index=False)
    origin = models.CharField(max_length=20)  # an Origin
    start = models.DateTimeField(null=True)  # null: the source does not say
    end = models.DateTimeField(null=True)  # from a snapshot: when the next snapshot no longer showed it
    state = models.TextField(blank=True)
    reason = models.TextField(blank=True)
    who = models.TextField(blank=True)
    planned = models.BooleanField(null=True)
    # When the source first and last reported it: a snapshot's own time if it has one, or else the upload's.
    first_reported_at = models.DateTimeField()
    last_reported_at = models.DateTimeField()
    dated = models.BooleanField(default=False)  # `last_reported_at` is a snapshot's own time
    path = models.TextField()
    stream = models.ForeignKey(Stream, models.SET_NULL, null=True, related_name="node_states")
    line = models.BigIntegerField(null=True)

    class Meta:
        indexes = [models.Index(fields=["node", "start"]), models.Index(fields=["origin", "end"])]

    def __str__(self) -> str:
        return f"{self.state} {self.reason}".strip()


class GpuLocation(models.Model):
    """A GPU in a node. Sources give different parts of its identity, so one GPU may have several rows."""

    node = models.ForeignKey(Node, models.CASCADE, related_name="gpu_locations")
    uuid = models.TextField(blank=True, db_index=True)
    serial = models.TextField(blank=True)
    pci = models.TextField(blank=True)
    index = models.IntegerField(null=True)
    first_seen = models.DateTimeField()
    last_seen = models.DateTimeField()

    class Meta:
        indexes = [
            models.Index(fields=["last_seen", "id"], name="gpus_by_last_seen"),
            # With the node, the GPUs that have moved are found from the index alone.
            *(models.Index(fields=[by, "node"], name=f"gpus_by_{by}") for by in ("serial", "uuid")),
        ]

    def __str__(self) -> str:
        return self.uuid or self.serial


class VersionSighting(models.Model):
    """A file's word that a node had a driver, firmware, kernel or GPU model at one time. Read VersionPeriod instead."""

    node = models.ForeignKey(Node, models.CASCADE, related_name="version_sightings")
    stream = models.ForeignKey(Stream, models.SET_NULL, null=True, related_name="+")
    kind = models.CharField(max_length=20)  # a VersionKind
    value = models.TextField()
    time = models.DateTimeField()
    is_dated = models.BooleanField()  # otherwise `time` is when the file was sent
    is_vague = models.BooleanField()  # as a VersionRecord's

    def __str__(self) -> str:
        return f"{self.kind} {self.value}"


class VersionPeriod(models.Model):
    """A period in which a node had one value, derived from its sightings. Those of one kind never overlap."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="version_periods")
    node = models.ForeignKey(Node, models.CASCADE, related_name="version_periods")
    kind = models.CharField(max_length=20)  # a VersionKind
    value = models.TextField()
    start = models.DateTimeField(null=True)  # when it was first seen; null: as far back as anything is known
    last_seen = models.DateTimeField()
    end = models.DateTimeField(null=True)  # when the next value was first seen
    # The period before it, so that an upgrade is read from one row.
    previous = models.TextField(blank=True)
    previous_start = models.DateTimeField(null=True)

    def __str__(self) -> str:
        return f"{self.kind} {self.value}"


def overlapping(runs: Iterable[DayRange], first: str = "first_day", last: str = "last_day") -> Q:
    """Matches rows whose days, from column `first` to column `last`, overlap any of these ranges."""
    matches = Q(pk__in=[])
    for run in runs:
        matches |= Q(**{f"{first}__lte": run.last, f"{last}__gte": run.first})
    return matches
