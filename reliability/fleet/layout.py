"""The fleet by NVLink block or by rack, and how many of those are whole."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from enum import StrEnum

from more_itertools import chunked
from msgspec import Struct

from attribution.hostlist import fold_hosts
from reliability.fleet.roster import USABLE, NodeStanding, NodeStatus, natural

LOOSE_NODES_A_GROUP = 32


class Grouping(StrEnum):
    BLOCK = "block"
    RACK = "rack"


class NodeGroup(Struct):
    name: str
    placed: bool  # False: some of the nodes that are in no block or rack, and `name` is their host list
    usable: int
    whole: bool  # a job could have all of it
    nodes: list[NodeStanding]

    @property
    def gravest(self) -> NodeStatus:
        present = {node.status for node in self.nodes}
        return next(status for status in NodeStatus if status in present)


class FleetMap(Struct):
    by: Grouping
    total: int  # blocks or racks
    whole: int
    gpus: int | None
    usable_gpus: int | None
    gpus_in_whole: int | None
    statuses: dict[NodeStatus, int]
    groups: list[NodeGroup]


def fleet_map(nodes: Sequence[NodeStanding], by: Grouping | None = None) -> FleetMap:
    """Without `by`, blocks if any are known. Retired nodes are counted, and are in no group."""
    by = by or (Grouping.BLOCK if any(node.block for node in nodes) else Grouping.RACK)
    retired, by_block = NodeStatus.RETIRED, by is Grouping.BLOCK  # an enum's members are slow to look up
    serving = [node for node in nodes if node.status is not retired]
    members: dict[str, list[NodeStanding]] = defaultdict(list)
    for node in serving:
        members[node.block if by_block else node.rack].append(node)
    loose = chunked(members.pop("", []), LOOSE_NODES_A_GROUP)
    placed = [_group(name, members[name], placed=True) for name in sorted(members, key=natural)]
    counts, counted = Counter(node.status for node in nodes), any(node.gpus is not None for node in serving)

    def gpus(some: Sequence[NodeStanding]) -> int | None:
        return sum(node.gpus or 0 for node in some) if counted else None

    return FleetMap(
        by=by,
        total=len(placed),
        whole=sum(group.whole for group in placed),
        gpus=gpus(serving),
        usable_gpus=gpus([node for node in serving if node.status in USABLE]),
        gpus_in_whole=gpus([node for group in placed if group.whole for node in group.nodes]) if placed else None,
        statuses={status: counts[status] for status in NodeStatus},
        groups=[*placed, *(_group(fold_hosts(node.name for node in some), some, placed=False) for some in loose)],
    )


def _group(name: str, nodes: list[NodeStanding], *, placed: bool) -> NodeGroup:
    usable = sum(node.status in USABLE for node in nodes)
    return NodeGroup(name, placed, usable, usable == len(nodes), nodes)
