"""The ties of each kind of member: the rules of grouping."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from functools import lru_cache
from hashlib import blake2b

from attribution.diagnosis import DiagnosisResult as Answer
from attribution.enums import INFRASTRUCTURE, EvidenceSource, SubDomain
from attribution.enums import EvidenceRole as Part
from attribution.hostlist import HostListError, expand_hosts
from attribution.report.blame import MIN_SHARED_FAULT_NODES
from attribution.rule_schema import Trait
from ingest.clusters import node_name, stem_of
from ingest.models import Attempt, Component
from ingest.rules import rules_for_work
from reliability.grouping.ties import BURST, DAY, FOR_EVER, MOMENT, SHIFT, SOON, Member, MemberId, MemberKind, Role, Tie
from reliability.loss import BLAMELESS
from reliability.models import NodeFault, Outage, Verdict
from reliability.verdicts import nodes_at_fault

# Jobs of different owners meet the same trouble here at the same moment. Only a quota is one owner's.
SHARED_SERVICES = (SubDomain.STORAGE, SubDomain.NETWORK)


def key_of(*words: object) -> str:
    return blake2b(repr(tuple(map(str, words))).encode(), digest_size=10).hexdigest()


@lru_cache(maxsize=65536)
def place_of(node: str) -> str:
    return key_of(stem_of(node_name(node)))


def outage_key(place: str) -> str:
    return key_of("down", place)


def verdict_members(cluster_id: int, verdicts: Sequence[Verdict]) -> list[Member]:
    """They need their attempts and diagnoses loaded."""
    below: dict[str, list[str]] = {}
    named = Component.objects.filter(cluster_id=cluster_id, name__in={v.component for v in verdicts if v.component})
    for name, node in named.exclude(nodes=None).values_list("name", "nodes__name"):
        below.setdefault(name, []).append(node)
    return [_member(MemberKind.VERDICT, verdict, _verdict_ties(verdict, below)) for verdict in verdicts]


def fault_member(fault: NodeFault) -> Member:
    place = place_of(fault.node.name)
    ties = list(_own_fault(place, fault.sub_domain, fault.start, fault.end))
    # A health check of the whole fleet finds unrelated faults at one moment.
    if fault.source == EvidenceSource.SYSLOG:
        ties.append(_tie(fault.start, BURST, Role.BURST, key_of("burst", fault.symptom), place))
    return _member(MemberKind.FAULT, fault, ties)


def outage_member(outage: Outage) -> Member:
    if outage.kind != Outage.Kind.FAULT:
        return _member(MemberKind.OUTAGE, outage, [])
    # A node that restarts at once is back before the scheduler has ended its jobs.
    place, end = place_of(outage.node.name), max(outage.end or FOR_EVER, _after(outage.start, MOMENT))
    return _member(MemberKind.OUTAGE, outage, [Tie(outage.start, end, outage_key(place), Role.OUTAGE, place)])


def _member(kind: MemberKind, row: Verdict | NodeFault | Outage, ties: Iterable[Tie]) -> Member:
    ordered = tuple(sorted(set(ties)))
    return Member(MemberId(kind, row.pk), ordered, row.incident_id if row.pinned and ordered else None)


def _after(time: datetime, reach: timedelta) -> datetime:
    return max(time, min(time, FOR_EVER) + reach)


def _tie(time: datetime, reach: timedelta, role: Role, key: str, place: str = "") -> Tie:
    return Tie(time, _after(time, reach), key, role, place)


def _own_fault(place: str, sub_domain: str, start: datetime, end: datetime) -> Iterator[Tie]:
    yield Tie(start, _after(end, MOMENT), key_of("node", place), Role.EXCUSABLE, place)
    yield Tie(start, _after(end, DAY), key_of("node", place, sub_domain), Role.SAME, place)
    yield Tie(start, _after(end, DAY), outage_key(place), Role.LEADS, place)


def _may_lead(nodes: Iterable[str], start: datetime, end: datetime) -> Iterator[Tie]:
    return (Tie(start, end, outage_key(place), Role.MAY_LEAD, place) for place in map(place_of, nodes))


def _verdict_ties(verdict: Verdict, below: Mapping[str, list[str]]) -> Iterator[Tie]:
    if verdict.sub_domain in BLAMELESS or verdict.attempt.diagnosis is None:
        return
    answer, time = verdict.attempt.diagnosis.answer, verdict.fault_time
    if own := nodes_at_fault(verdict, verdict.attempt.diagnosis.body):
        for node in own:
            yield from _own_fault(place_of(node), verdict.sub_domain, time, time)
    elif verdict.sub_domain in INFRASTRUCTURE:
        yield from _infrastructure_ties(verdict, answer, below.get(verdict.component, []))
    elif verdict.sub_domain != SubDomain.APPLICATION and 0 < len(verdict.nodes) < MIN_SHARED_FAULT_NODES:
        yield _owner_tie(verdict, answer, Role.SAME)
        yield from _may_lead(verdict.nodes, time, _after(max(time, verdict.when), SOON))
    else:
        yield _owner_tie(verdict, answer, Role.ROW)


def _infrastructure_ties(verdict: Verdict, answer: Answer, below: Collection[str]) -> Iterator[Tie]:
    """For a fault that is no node's own."""
    time, attempt = verdict.fault_time, verdict.attempt
    roots = [item for item in answer.evidence if item.role is Part.ROOT]
    struck = {node for item in roots for node in _hosts(item.nodes)}
    hardware, until = verdict.sub_domain == SubDomain.HARDWARE, max(time, verdict.when)
    if verdict.component:
        yield _tie(time, SHIFT, Role.PART, key_of("part", verdict.component))
        yield from _may_lead({*struck, *below}, time, _after(until, SOON))
    elif hardware:
        # Two jobs of one owner that lost a node each have met two failures.
        yield _tie(time, MOMENT, Role.SAME, key_of("attempt", attempt.job, attempt.number))
        yield from _may_lead(verdict.nodes or struck or _hosts(attempt.node_list), time, _after(until, MOMENT))
    else:
        yield _owner_tie(verdict, answer, Role.SAME)
        yield from (_tie(time, SHIFT, Role.SAME, key_of("error", place_of(n), verdict.cause)) for n in verdict.nodes)
        yield from _may_lead(verdict.nodes or struck, time, _after(until, MOMENT))
    if verdict.sub_domain in SHARED_SERVICES:
        owners_own = rules_for_work().ids_by_trait[Trait.OWNERS_OWN]
        if not any(item.symptom in owners_own for item in roots):
            yield _tie(time, MOMENT, Role.SAME, key_of("error", verdict.sub_domain, verdict.cause))
    if (verdict.component or len(struck) >= MIN_SHARED_FAULT_NODES) and verdict.sub_domain != SubDomain.STORAGE:
        for place in map(place_of, struck - set(answer.suspect_nodes)):
            yield _tie(time, MOMENT, Role.EXCUSES, key_of("node", place), place)


def _owner_tie(verdict: Verdict, answer: Answer, role: Role) -> Tie:
    """It begins at the submit time, so that an array's tasks are one row however long they queue."""
    attempt, time = verdict.attempt, verdict.fault_time
    error = answer.fingerprint or (attempt.name, attempt.record.exit_code)
    key = key_of(role, _owner(attempt), verdict.sub_domain, verdict.cause, error)
    return Tie(min(attempt.submit or time, time), _after(max(time, verdict.when), SHIFT), key, role)


def _owner(attempt: Attempt) -> tuple[str, str]:
    if attempt.user or attempt.account:
        return ("user", attempt.user) if attempt.user else ("account", attempt.account)
    return "job", attempt.job.partition("_")[0] if attempt.job[:1].isdigit() else attempt.job


def _hosts(folded: str) -> tuple[str, ...]:
    try:
        return expand_hosts(folded)
    except HostListError:  # a host's name came from a log, and has a bracket in it
        return ()
