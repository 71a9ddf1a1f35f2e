"""What health checks measured on each node, and how that compares with similar nodes."""

from functools import cached_property

import msgspec
from django.db import models

from ingest.models import Cluster, Node, Stream
from reliability.fleet.slow_checks import PeerValues, Standing


class CheckResult(models.Model):
    """One speed from a node's health check. A test over several nodes has a row for each of them."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+", db_index=False)
    node = models.ForeignKey(Node, models.CASCADE, related_name="check_results", db_index=False)
    stream = models.ForeignKey(Stream, models.CASCADE, related_name="+")
    line = models.BigIntegerField(null=True)
    time = models.DateTimeField()
    peer_key = models.CharField(max_length=20)  # a digest that comparable results share
    test = models.TextField()
    setup = models.TextField()
    unit = models.TextField()
    value = models.FloatField()
    device = models.TextField(blank=True)
    node_count = models.IntegerField()
    text = models.TextField()  # masked

    # Set by the comparison.
    standing = models.CharField(max_length=15, default=Standing.TOO_FEW_PEERS.value)
    peers_json = models.JSONField(null=True)

    class Meta:
        indexes = [
            models.Index(fields=["node", "time"], name="checks_by_node"),
            models.Index(fields=["cluster", "peer_key", "time"], name="checks_by_peers"),
        ]

    def __str__(self) -> str:
        return f"{format_speed(self.value)} {self.unit}"

    @cached_property
    def peers(self) -> PeerValues | None:
        return msgspec.convert(self.peers_json, PeerValues) if self.peers_json else None


def format_speed(value: float) -> str:
    return f"{value:.3g}" if value < 100 else f"{value:,.0f}"
