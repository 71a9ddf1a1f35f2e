"""The arithmetic of node outages: capacity, repair times, and episodes of related faults."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise
from math import inf
from typing import NamedTuple

from msgspec import Struct

from reliability.metrics.intervals import DAY, share

OUTAGE_KINDS = ("fault", "planned", "neither")

RELAPSE_SECONDS = DAY
TOGETHER_SECONDS = 60


class ServiceHours(Struct):
    in_service: float = 0.0
    fault: float = 0.0
    planned: float = 0.0
    neither: float = 0.0

    @property
    def up(self) -> float:
        return max(0.0, self.in_service - self.fault - self.planned - self.neither)

    @property
    def availability(self) -> float | None:
        """Planned and power-saving downtime counts neither for the fleet nor against it."""
        return share(self.up, self.up + self.fault)


class Capacity(NamedTuple):
    gpu_hours: ServiceHours
    node_hours: ServiceHours
    hours: float  # how long the fleet had at least one node

    @property
    def counted_hours(self) -> ServiceHours:
        """Weighted by GPUs, unless the inventory gives none."""
        return self.gpu_hours if self.gpu_hours.in_service else self.node_hours

    @property
    def availability(self) -> float | None:
        return self.counted_hours.availability

    @property
    def mean_gpus(self) -> float | None:
        return share(self.gpu_hours.in_service, self.hours) or None


class Repairs(Struct, frozen=True):
    """How long repairs took."""

    mean_hours: float | None
    median_hours: float | None
    p90_hours: float | None
    finished: int
    open: int
    oldest_open_hours: float | None
    median_with_open_hours: float | None  # null while more than half are still open


class Fault(NamedTuple):
    """One fault of one node, from its first sign to the node's return."""

    node: int
    start: float
    end: float
    incident: int
    is_outage: bool = True  # False if the fault was only seen in the node's evidence


def percentile(ordered: Sequence[float], level: float) -> float | None:
    """The percentile of sorted values, interpolated linearly."""
    if not ordered:
        return None
    below, fraction = divmod(level * (len(ordered) - 1), 1)
    low, high = ordered[int(below)], ordered[min(int(below) + 1, len(ordered) - 1)]
    return low + (high - low) * fraction


def node_episodes(faults: Iterable[Fault]) -> list[list[Fault]]:
    """Group each node's faults into episodes. A fault within a day of the node's return continues the episode."""
    by_node = defaultdict(list)
    for fault in sorted(faults, key=lambda fault: (fault.start, fault.end)):
        by_node[fault.node].append(fault)
    episodes: list[list[Fault]] = []
    for node_faults in by_node.values():
        returned_at = -inf
        for fault in node_faults:
            if fault.start > returned_at + RELAPSE_SECONDS:
                episodes.append([])
            episodes[-1].append(fault)
            returned_at = max(returned_at, fault.end)
    return episodes


def count_episodes(failures: Sequence[int], faults: Sequence[Fault]) -> int:
    """Count the failures, taking relapses and outages that start together as one, since faults come in bursts.

    `faults` may include faults of earlier failures. A relapse from an earlier failure does not start a new episode.
    """
    parents: dict[int, int] = {}

    def root(failure: int) -> int:
        while (parent := parents.get(failure, failure)) != failure:
            parents[failure] = parents.get(parent, parent)
            failure = parent
        return failure

    in_order = sorted(faults, key=lambda fault: fault.start)
    together = [(a, b) for a, b in pairwise(in_order) if b.start - a.start <= TOGETHER_SECONDS]
    for a, b in (*together, *(pair for episode in node_episodes(faults) for pair in pairwise(episode))):
        parents[root(b.incident)] = root(a.incident)
    earlier = {fault.incident for fault in faults}.difference(failures)
    return len({root(failure) for failure in failures} - {root(failure) for failure in earlier})
