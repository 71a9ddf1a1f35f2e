"""Which nodes are the worst: the orders of a list, and the levels by which a map colours failures."""

from collections import Counter
from collections.abc import Callable, Sequence
from heapq import nsmallest
from typing import Any, NamedTuple

from more_itertools import divide

from reliability.nodes.status import NodeStatus, NodeSummary

MAX_WORST = 12
TOP_LEVEL = 4
SEVERITY = {status: rank for rank, status in enumerate(NodeStatus)}


class FailureLevel(NamedTuple):
    level: int  # 0 for no failure, and TOP_LEVEL for the highest count alone
    fewest: int
    most: int
    nodes: int


def by_latest_failure(node: NodeSummary) -> float:
    return -node.last_failure.timestamp() if node.last_failure else 0


def by_failures(node: NodeSummary) -> tuple[int, float]:
    return -node.failures, by_latest_failure(node)


ORDERS: dict[str, Callable[[NodeSummary], Any]] = {
    "status": lambda node: SEVERITY[node.status],
    "name": lambda node: 0,
    "failures": by_failures,
    "downtime": lambda node: -node.hours_down,
    "recent": by_latest_failure,
}


def with_failures_between(nodes: Sequence[NodeSummary], fewest: int | None, most: int | None) -> list[NodeSummary]:
    return [node for node in nodes if node.failures >= (fewest or 0) and (most is None or node.failures <= most)]


def worst_nodes(nodes: Sequence[NodeSummary]) -> list[NodeSummary]:
    """The most failures first, and among equals the latest."""
    return nsmallest(MAX_WORST, (node for node in nodes if node.failures), key=by_failures)


def failure_levels(nodes: Sequence[NodeSummary]) -> list[FailureLevel]:
    """The levels follow the highest count, so that the worst node stands out in a week as in a year."""
    counts = Counter(node.failures for node in nodes)
    highest = max(counts, default=0)
    between = [part for part in map(list, divide(TOP_LEVEL - 1, range(highest - 1, 0, -1))) if part]
    ranges = [*enumerate([[0], *reversed(between)]), *([(TOP_LEVEL, [highest])] if highest else [])]
    return [FailureLevel(level, part[-1], part[0], sum(counts[count] for count in part)) for level, part in ranges]
