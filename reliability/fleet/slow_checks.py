"""Compares the runs of one health check on similar nodes, and finds those that are slow. This module has no Django."""

from collections.abc import Iterator, Sequence
from enum import StrEnum
from statistics import median, quantiles
from typing import NamedTuple

from msgspec import Struct

from attribution.hostlist import fold_hosts
from reliability.metrics.intervals import DAY

# A run's peers are among this many runs before it and after it, and no further from it in time than this.
NEIGHBOURS, REACH = 100, 90 * DAY
MIN_PEERS, MIN_PEERS_IF_HALVED = 5, 3
MAX_CITED = 8

SLOW_SHARE = 0.8  # of the peers' median
MIN_DEVIATIONS = 5
MAD_TO_DEVIATION = 1.4826
ALIKE = 0.9  # two values are alike if the lower is at least this share of the higher
SAME_KIND = 1.5  # faster peers than this many times the lower quartile are of another kind

# Nodes that are slow alike are a kind of their own, if there are this many of them and they are this share of all.
KINDS = ((2, 1 / 4), (3, 1 / 10), (8, 0))
# Nodes with the same GPUs seldom differ this much by design, so it takes more of them to make a kind.
FAR_SLOWER, SHARE_OF_FAR_SLOWER_KIND = 1 / 3, 0.3


class Standing(StrEnum):
    TOO_FEW_PEERS = "too_few_peers"
    USUAL = "usual"
    SLOW = "slow"
    SLOW_TOGETHER = "slow_together"  # a test over several nodes was slow, and nothing singles out this node


class CheckRun(NamedTuple):
    """Runs sort by their time and then by their nodes, so that the order of arrival does not matter."""

    time: float
    nodes: tuple[str, ...]
    value: float  # higher is better
    log: int
    line: int | None


class PeerValue(Struct, frozen=True):
    nodes: str  # a host list
    value: float
    log: int
    line: int | None


class PeerValues(Struct, frozen=True):
    """What similar nodes measured. `nearest` are those tested nearest in time, and only a slow run has them."""

    count: int
    median: float
    lowest: float
    highest: float
    nearest: tuple[PeerValue, ...] = ()


class ComparedRun(NamedTuple):
    run: CheckRun
    is_slow: bool | None  # None with too few peers
    peers: PeerValues | None
    culprit: str | None = None

    def standing_of(self, node: str) -> Standing:
        if not self.is_slow:
            return Standing.TOO_FEW_PEERS if self.is_slow is None else Standing.USUAL
        return Standing.SLOW if node == self.culprit else Standing.SLOW_TOGETHER


def compare_runs(runs: Sequence[CheckRun]) -> list[ComparedRun]:
    """`runs` are sorted, and have the same test, message size, GPUs and number of nodes."""
    compared = [_compare(run, _peers(run, [runs[i] for i in _near(index, runs)])) for index, run in enumerate(runs)]
    return [
        one._replace(culprit=_culprit(one.run, [compared[i] for i in _near(index, runs)])) if one.is_slow else one
        for index, one in enumerate(compared)
    ]


def is_back(value: float, peers: PeerValues) -> bool:
    """Whether a later value is as good as the peers of a slow run were. Its own peers may be too few to tell."""
    return value >= ALIKE * peers.median


def _near(index: int, runs: Sequence[CheckRun]) -> Iterator[int]:
    around = range(max(0, index - NEIGHBOURS), min(len(runs), index + NEIGHBOURS + 1))
    return (other for other in around if abs(runs[other].time - runs[index].time) <= REACH)


def _peers(run: CheckRun, near: Sequence[CheckRun]) -> list[CheckRun]:
    """One run for each other set of nodes, the nearest in time first."""
    own, peers = set(run.nodes), {run.nodes: run}
    for other in sorted(near, key=lambda other: abs(other.time - run.time)):
        # A run that shares a node may be slow for the same reason, so it cannot vouch for this one.
        if other.value * ALIKE > run.value or own.isdisjoint(other.nodes):
            peers.setdefault(other.nodes, other)
    return list(peers.values())[1:]


def _compare(run: CheckRun, peers: Sequence[CheckRun]) -> ComparedRun:
    if not (values := [peer.value for peer in peers]):
        return ComparedRun(run, None, None)
    is_slow = _is_slow(run.value, values)
    cited = peers[:MAX_CITED] if is_slow else ()
    nearest = tuple(PeerValue(fold_hosts(peer.nodes), peer.value, peer.log, peer.line) for peer in cited)
    return ComparedRun(run, is_slow, PeerValues(len(values), median(values), min(values), max(values), nearest))


def _is_slow(value: float, peers: Sequence[float]) -> bool | None:
    faster = [peer for peer in peers if peer * ALIKE > value]
    if len(peers) < (MIN_PEERS_IF_HALVED if 2 * value < median(peers) else MIN_PEERS):
        return None
    if len(faster) < MIN_PEERS_IF_HALVED:
        return False
    # Where there are several kinds of node, it has to be slow beside the slowest kind that is faster than itself.
    quartile = quantiles(faster, method="inclusive")[0]
    kind = [
        peer
        for peer in (*faster, *(peer for peer in peers if value <= peer <= value / ALIKE))
        if peer <= SAME_KIND * quartile
    ]
    usual = median(kind)
    deviation = MAD_TO_DEVIATION * median(abs(peer - usual) for peer in kind)
    if value >= min(SLOW_SHARE * usual, usual - MIN_DEVIATIONS * deviation):
        return False
    alike = 1 + sum(ALIKE * value <= peer <= value / ALIKE for peer in peers)
    share = alike / (len(peers) + 1)
    if value < FAR_SLOWER * usual:
        return alike == 1 or share < SHARE_OF_FAR_SLOWER_KIND
    return not any(alike >= count and share >= least for count, least in KINDS)


def _culprit(run: CheckRun, near: Sequence[ComparedRun]) -> str | None:
    """The one node that was slow with other partners too, if no run at about that time clears it."""
    if len(run.nodes) == 1:
        return run.nodes[0]
    others = [one for one in near if abs(one.run.time - run.time) <= DAY and one.run.nodes != run.nodes]
    cleared = {node for one in others if one.is_slow is False and _is_as_fast_as_peers(one) for node in one.run.nodes}
    mended = {node for node in cleared if _was_slow_until_cleared(node, run, others)}
    suspects = set(run.nodes) - (cleared - mended)
    shared = [common for one in others if one.is_slow and (common := suspects.intersection(one.run.nodes))]
    common = set.intersection(*shared) if shared else set()
    return common.pop() if len(common) == 1 else None


def _is_as_fast_as_peers(compared: ComparedRun) -> bool:
    return compared.peers is not None and compared.run.value >= SLOW_SHARE * compared.peers.median


def _was_slow_until_cleared(node: str, run: CheckRun, others: Sequence[ComparedRun]) -> bool:
    """Whether the node was slow in several runs, and well only in later runs."""
    own = [one for one in others if node in one.run.nodes]
    slow = [one.run.time for one in own if one.is_slow]
    return bool(slow) and all(one.run.time > max(run.time, *slow) for one in own if one.is_slow is False)
