"""The node faults that slow health checks show, and the results that they rest on."""

from collections.abc import Collection, Iterator, Sequence
from datetime import datetime
from operator import attrgetter

from django.db.models import Q, QuerySet
from more_itertools import map_reduce
from msgspec import Struct

from attribution.enums import Confidence, EvidenceSource, SubDomain
from reliability.fleet.slow_checks import PeerValues, Standing, is_back
from reliability.models import CheckResult, NodeFault
from reliability.models.checks import format_speed
from reliability.models.incidents import SLOW_CHECK

CAUSE = "slow_health_check"
MAX_LISTED = 100


class ComparedCheck(Struct):
    """A speed that a health check measured, and what similar nodes measured.

    `standing` is `usual`, `slow`, `too_few_peers`, or `slow_together` if a test over several nodes was slow and
    nothing singles out this node.
    """

    node: str
    time: datetime
    test: str
    setup: str
    device: str
    value: float
    unit: str
    standing: str
    peers: PeerValues | None
    log: int
    line: int | None


def faults_in_checks(node_ids: Collection[int]) -> list[NodeFault]:
    """Unsaved faults. One lasts from a node's first slow result in a test until a later result is back to normal."""
    own = CheckResult.objects.filter(node__among=node_ids)
    if not (slow := set(own.filter(standing=Standing.SLOW).values_list("node", "peer_key"))):
        return []
    results = own.filter(node__among={node for node, _ in slow}, peer_key__among={key for _, key in slow})
    ordered = results.select_related("node").order_by("time", "-value", "stream__path")
    return [
        fault for alike in map_reduce(ordered, attrgetter("node_id", "peer_key")).values() for fault in _faults(alike)
    ]


def listed_checks(results: QuerySet[CheckResult]) -> list[ComparedCheck]:
    """The newest first."""
    return [
        ComparedCheck(
            *(row.node.name, row.time, row.test, row.setup, row.device, row.value, row.unit, row.standing, row.peers),
            log=row.stream_id,
            line=row.line,
        )
        for row in results.select_related("node").order_by("-time", "test", "value")[:MAX_LISTED]
    ]


def checks_behind(faults: Sequence[NodeFault]) -> list[ComparedCheck]:
    """The slow results of these faults, and the later results of the same tests up to their recovery."""
    during = Q()
    for fault in [fault for fault in faults if fault.symptom == SLOW_CHECK][:MAX_LISTED]:
        own = Q(node=fault.node_id, time__range=(fault.start, fault.recovered_at or fault.end))
        during |= own & Q(peer_key__in=CheckResult.objects.filter(own, standing=Standing.SLOW).values("peer_key"))
    return listed_checks(CheckResult.objects.filter(during)) if during else []


def _faults(results: Sequence[CheckResult]) -> Iterator[NodeFault]:
    slow: list[CheckResult] = []
    for result in results:
        if result.standing == Standing.SLOW:
            slow.append(result)
        elif slow and result.time > slow[-1].time and _has_recovered(result, slow[-1]):
            yield _fault(slow, recovered_at=result.time)
            slow = []
    if slow:
        yield _fault(slow, recovered_at=None)


def _has_recovered(result: CheckResult, slow: CheckResult) -> bool:
    return result.standing == Standing.USUAL or (slow.peers is not None and is_back(result.value, slow.peers))


def _fault(slow: Sequence[CheckResult], recovered_at: datetime | None) -> NodeFault:
    first, node = slow[0], slow[0].node.name
    assert first.peers
    who = f"GPU {first.device} of {node}" if first.device else node
    usual = f"compared with {format_speed(first.peers.median)} {first.unit}"
    if first.node_count > 1:
        summary = (
            f"A test with {node} reached {first} in {first.test}, {usual} in {first.peers.count} similar tests. "
            f"{node} was slow with other partners too."
        )
        action = f"Drain {node}, and check its network adapters, cables and switch ports."
    else:
        summary = f"{who} reached {first} in {first.test}, {usual} on {first.peers.count} similar nodes."
        action = f"Drain {node}, and check its GPUs' links, clocks and temperature."
    return NodeFault(
        cluster_id=first.cluster_id,
        node=first.node,
        start=first.time,
        end=slow[-1].time,
        recovered_at=recovered_at,
        symptom=SLOW_CHECK,
        sub_domain=slow_sub_domain(first.node_count),
        cause=CAUSE,
        confidence=Confidence.MEDIUM,
        title=slow_title(first.test),
        summary=summary,
        action=f"{action} The fault ends when the same test is back to normal.",
        device=first.device,
        source=EvidenceSource.HEALTH,
        stream_id=first.stream_id,
        line=first.line,
        text=first.text,
    )


def slow_title(test: str) -> str:
    return f"Far slower than similar nodes in {test}"


def slow_sub_domain(node_count: int) -> SubDomain:
    return SubDomain.NETWORK if node_count > 1 else SubDomain.HARDWARE
