"""A diagnosis's events by node and time, in a number of lanes that does not grow with the job."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from enum import StrEnum

from msgspec import Struct

from attribution.attempt import AttemptRecord
from attribution.diagnosis import Citation, DiagnosisResult
from attribution.enums import EvidenceRole
from attribution.hostlist import HostListError, expand_hosts, fold_hosts, short_host
from attribution.rule_schema import SymptomKind

MAX_SINGLE_NODE_LANES = 6
MAX_NODES_SINGLED_OUT = 2  # a line from more nodes than this singles out none of them


class NodeRole(StrEnum):
    BLAMED = "blamed"  # where it began, or where a shared part's fault showed
    SUSPECT = "suspect"  # it has a fault of its own
    OTHER = "other"
    EVERY_NODE = "every_node"  # none stands out, so all share one lane
    NO_NODE = "no_node"  # the scheduler's lines, and those that name no node


class LaneEvent(Struct, frozen=True):
    evidence: int  # an index of the diagnosis's evidence
    time: datetime  # where to draw it; of a storm, its first line's
    earliest: datetime | None = None  # with `latest`, for a line that has no time of its own
    latest: datetime | None = None


class NodeLane(Struct, frozen=True):
    standing: NodeRole
    nodes: str  # a host list
    count: int
    events: tuple[LaneEvent, ...]


def lanes_of(diagnosis: DiagnosisResult, attempt: AttemptRecord) -> list[NodeLane]:
    """Empty if no event has a time."""
    hosts = [hosts_of(citation) for citation in diagnosis.evidence]
    allocation = {short_host(node) for node in attempt.nodes}
    causal = (
        nodes for item, nodes in zip(diagnosis.evidence, hosts, strict=True) if item.role is not EvidenceRole.CONTEXT
    )
    # A demoted event may come from a neighbouring node that the job never ran on.
    involved = allocation.union(*(causal if allocation else hosts))
    events = list(_placed(diagnosis))
    if not events:
        return []
    lanes = [
        NodeLane(role, fold_hosts(nodes), len(nodes), tuple(event for event in events if hosts[event.evidence] & nodes))
        for role, nodes in _groups(diagnosis, hosts, involved, attempt)
    ]
    unplaced = tuple(event for event in events if not hosts[event.evidence])
    return [*lanes, NodeLane(NodeRole.NO_NODE, "", 0, unplaced)] if unplaced else lanes


def hosts_of(citation: Citation) -> set[str]:
    folded = citation.nodes or citation.node or ""
    try:
        return set(expand_hosts(folded))
    except HostListError:  # a log can call its host anything
        return {folded}


def _groups(
    diagnosis: DiagnosisResult, hosts: Sequence[set[str]], involved: set[str], attempt: AttemptRecord
) -> Iterator[tuple[NodeRole, set[str]]]:
    roots = [nodes for item, nodes in zip(diagnosis.evidence, hosts, strict=True) if item.role is EvidenceRole.ROOT]
    blamed = set(diagnosis.nodes).union(*(roots if diagnosis.component else []))
    suspects = set(diagnosis.suspect_nodes) - blamed
    others = involved - blamed - suspects
    singled_out = (
        node
        for citation, nodes in zip(diagnosis.evidence, hosts, strict=True)
        if len(nodes) <= MAX_NODES_SINGLED_OUT and _singles_out(citation, attempt)
        for node in sorted(nodes & others)
    )
    room = MAX_SINGLE_NODE_LANES
    for role, nodes, worth_a_lane in (
        (NodeRole.BLAMED, blamed, sorted(blamed) if len(blamed) <= MAX_SINGLE_NODE_LANES else []),
        (NodeRole.SUSPECT, suspects, sorted(suspects)),
        (NodeRole.OTHER, others, list(dict.fromkeys(singled_out))),
    ):
        named = sorted(nodes) if len(nodes) <= max(room, 1) else worth_a_lane[:room]
        room = max(0, room - len(named))
        yield from ((role, {node}) for node in named)
        if rest := nodes.difference(named):
            yield NodeRole.EVERY_NODE if rest == others and not blamed | suspects else role, rest


def _singles_out(citation: Citation, attempt: AttemptRecord) -> bool:
    """Some node is always the first to be torn down, and a lane of its own would make it look suspect."""
    if citation.role is not EvidenceRole.CONTEXT:
        return citation.kind in (SymptomKind.FAULT, SymptomKind.VICTIM)
    time = citation.time or citation.latest
    return (
        citation.kind == SymptomKind.FAULT
        and time is not None
        and (attempt.start or time) <= time <= (attempt.end or time)
    )


def _placed(diagnosis: DiagnosisResult) -> Iterator[LaneEvent]:
    times: dict[int | None, datetime] = {}
    for index, citation in enumerate(diagnosis.evidence):
        # A hang is noticed when the job is killed, and a dead node when Slurm misses it. They began sooner.
        began = diagnosis.fault_time if index == 0 and citation.role is EvidenceRole.ROOT else None
        if event := _place(index, citation, began, times.get(citation.explained_by)):
            times[index] = event.time
            yield event


def _place(index: int, citation: Citation, began: datetime | None, cause: datetime | None) -> LaneEvent | None:
    if citation.time:
        return LaneEvent(index, began or citation.time)
    earliest, latest = citation.earliest, citation.latest
    if cause and earliest and earliest < cause <= (latest or cause):
        earliest = cause
    time = began or latest or earliest
    return LaneEvent(index, time, earliest, latest) if time else None
