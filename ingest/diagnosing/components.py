"""A cluster's topology as the engine takes it. A large one takes longer to read than a job to diagnose."""

from collections import defaultdict
from functools import lru_cache

from django.db.models import Sum

from attribution import topology
from ingest.models import Cluster, Component


def components_of(cluster: Cluster) -> topology.Topology:
    return _read(cluster.pk, (cluster.created_at, cluster.components.aggregate(version=Sum("version"))["version"]))


@lru_cache(maxsize=8)
def _read(cluster_id: int, version: object) -> topology.Topology:
    members: dict[tuple[str, str], set[str]] = defaultdict(set)
    for kind, name, node in Component.objects.filter(cluster=cluster_id).values_list("kind", "name", "nodes__name"):
        members[kind, name].update([node] if node else [])
    return topology.Topology(
        topology.TopologyComponent(topology.ComponentKind(kind), name, frozenset(nodes))
        for (kind, name), nodes in sorted(members.items())
    )
