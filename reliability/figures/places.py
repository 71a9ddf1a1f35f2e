"""Racks and NVLink blocks: which nodes are in each, which incidents happened there, and the figures of each."""

from operator import itemgetter
from typing import NamedTuple

import numpy as np
from django.db.models import Q
from more_itertools import map_reduce

from attribution.topology import ComponentKind, is_named_by_fabric
from ingest.models import Cluster, Component
from reliability.figures.columns import Indexes, Numbers, Packed, columns_of
from reliability.figures.downtime import FleetDowntime
from reliability.figures.scope import FiguresScope, stored_name
from reliability.figures.types import PlaceFigures
from reliability.metrics.intervals import share
from reliability.metrics.rates import mean_time_between
from reliability.models import Incident


class IncidentNodes(NamedTuple):
    """Pairs of an incident and a node where it happened."""

    incidents: Numbers
    nodes: Numbers


def blocks_of(links: Q) -> dict[int, str]:
    """Each node's block, by its id. When both the topology and the GPUs name a block, the topology's name wins."""
    rows = Component.nodes.through.objects.filter(links, component__kind=ComponentKind.BLOCK)
    blocks = rows.values_list("component", "component__name").annotate(nodes=Packed("node"))
    ranked = sorted(blocks, key=lambda block: (not is_named_by_fabric(block[1]), block[0]))
    return {node: name for _, name, nodes in ranked for node in nodes.astype(int).tolist()}


def places_of(cluster: Cluster, kind: str) -> dict[int, str]:
    """The rack or the block of each node that has one, as it is now."""
    if kind == "block":
        return blocks_of(Q(component__cluster=cluster))
    return dict(cluster.nodes.exclude(rack="").values_list("pk", "rack"))


def nodes_in(cluster: Cluster, scope: FiguresScope) -> list[int]:
    nodes = cluster.nodes.filter(Q(rack=stored_name(scope.rack)) if scope.rack else Q()).values_list("pk", flat=True)
    if not scope.block:
        return list(nodes)
    blocks, wanted = places_of(cluster, "block"), stored_name(scope.block)
    return [pk for pk in nodes if blocks.get(pk, "") == wanted]


def incident_nodes(cluster: Cluster) -> IncidentNodes:
    """An incident happened at the nodes that were at fault, and at all nodes of a block that was.

    The nodes that only ran its jobs, or only saw a file server fail, are not blamed.
    """
    shared = list(cluster.incidents.exclude(component="").values_list("pk", "component"))
    blocks = cluster.components.filter(kind=ComponentKind.BLOCK, name__among={name for _, name in shared})
    members = map_reduce(blocks.filter(nodes__isnull=False).values_list("name", "nodes"), itemgetter(0), itemgetter(1))
    in_blocks = np.array([(pk, node) for pk, name in shared for node in members.get(name, ())]).reshape(-1, 2).T
    at_fault = columns_of(Incident.nodes.through.objects.all(), "incident", "node")
    return IncidentNodes(*np.concatenate([at_fault, in_blocks], axis=1))


def figures_by_place(cluster: Cluster, kind: str, fleet: FleetDowntime, failures: Numbers) -> list[PlaceFigures]:
    """The most failures first. A failure that happened in several places counts in each."""
    if not (places := places_of(cluster, kind)):
        return []
    names = ["", *sorted(set(places.values()))]
    index_of = {name: index for index, name in enumerate(names)}
    placed = np.array(sorted(places))
    of_placed = np.array([index_of[places[pk]] for pk in placed.tolist()])

    def place_of(nodes: Numbers) -> Indexes:
        rows = np.searchsorted(placed, nodes).clip(max=len(placed) - 1)
        return np.where(placed[rows] == nodes, of_placed[rows], 0)

    incidents, nodes = incident_nodes(cluster)
    counted = np.isin(incidents, failures) & fleet.covers(nodes)
    pairs = np.unique(incidents[counted].astype(np.int64) * len(names) + place_of(nodes[counted]))
    counts = np.bincount(pairs % len(names), minlength=len(names)).tolist()
    repairs = fleet.repair_rows(finished=True)
    repaired, repair_hours = (
        np.bincount(place_of(repairs.node), weights, len(names)).tolist() for weights in (None, repairs.hours)
    )
    figures = [
        PlaceFigures(
            name=name,
            failures=counts[index],
            mtbf_gpu_hours=mean_time_between(capacity.gpu_hours.up, counts[index]),
            repairs=repaired[index],
            mttr_hours=share(repair_hours[index], repaired[index]),
            availability=capacity.availability,
            downtime_gpu_hours=capacity.gpu_hours.fault if capacity.gpu_hours.in_service else None,
        )
        for index, (name, capacity) in enumerate(zip(names, fleet.capacity_by_place(place_of, len(names)), strict=True))
        if capacity.node_hours.in_service or counts[index] or repaired[index]
    ]
    return sorted(figures, key=lambda place: (-place.failures, -(place.downtime_gpu_hours or 0), place.name))
