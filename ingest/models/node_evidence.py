"""Evidence that belongs to a node and a time. Days are as written; a yearless one lies in the placeholder year."""

from functools import cached_property

import msgspec
from django.db import models

from attribution.evidence import RuleMatch
from ingest.models.clusters import Node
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
    """One match. Without a node or a day it serves only the attempts that were uploaded with it."""

    stream = models.ForeignKey(Stream, models.CASCADE, related_name="events", db_index=False)
    position = models.IntegerField()  # among the scan's matches
    node = models.ForeignKey(Node, models.CASCADE, null=True, related_name="events", db_index=False)
    day = models.DateField(null=True)
    symptom = models.TextField()
    line = models.BigIntegerField(null=True)
    packed = models.BinaryField()

    class Meta:
        indexes = [models.Index(fields=["node", "day"]), models.Index(fields=["stream", "day"])]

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
