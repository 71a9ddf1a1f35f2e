"""Grouping keys, and the rules that give each verdict, node fault and outage its keys.

Verdicts, node faults and outages are the members of incidents. A member's keys say what it would belong with, without
naming any other member: two members are one fault when they have keys with the same digest that overlap in time.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from functools import lru_cache
from hashlib import blake2b
from operator import itemgetter
from typing import NamedTuple

from more_itertools import map_reduce

from attribution.diagnosis import DiagnosisResult
from attribution.enums import INFRASTRUCTURE, EvidenceRole, EvidenceSource, SubDomain
from attribution.hostlist import HostListError, expand_hosts
from attribution.report.blame import MIN_SHARED_FAULT_NODES
from attribution.rule_schema import Trait
from ingest.clusters import node_name, stem_of
from ingest.models import Attempt, Component
from ingest.rules import rules_for_tasks
from reliability.models import NodeFault, Outage, Verdict
from reliability.models.incidents import SLOW_RANK
from reliability.verdicts import NOT_A_FAULT, nodes_at_fault

# How far each kind of key reaches beyond its fault. docs/incidents.md lists them.
BURST_WINDOW = timedelta(minutes=2)
SAME_TIME_WINDOW = timedelta(minutes=15)
FOLLOW_UP_WINDOW = timedelta(hours=1)
SAME_ERROR_WINDOW = timedelta(hours=6)
RELAPSE_WINDOW = timedelta(hours=24)
FAR_FUTURE = datetime(9000, 1, 1, tzinfo=UTC)

# A fault in these sub-domains hits the jobs of several owners at once, unless it is one owner's quota.
SHARED_SERVICES = (SubDomain.STORAGE, SubDomain.NETWORK)


class MemberKind(StrEnum):
    VERDICT = "verdict"
    FAULT = "fault"
    OUTAGE = "outage"


class MemberId(NamedTuple):
    kind: MemberKind
    pk: int


class KeyRole(StrEnum):
    """What it means when keys with the same digest overlap in time. The values are stored."""

    SAME = "same"  # the members are one fault, unless their machine was repaired in between
    SERIES = "row"  # the members are one owner's jobs failing in the same way
    COMPONENT = "part"  # the members are one fault of the diagnosed component that the digest names
    NODE = "excusable"  # the members are one fault of this machine, unless a shared fault hit it at that time
    BURST = "burst"  # the members are one shared fault, if enough machines have this key
    SHARED = "excuses"  # this machine's other faults at that time are part of the member's shared fault
    CAUSES_OUTAGE = "leads"  # an outage of this machine follows from the member
    MAY_CAUSE_OUTAGE = "may lead"  # the same, unless the member's group is mainly about something else
    OUTAGE = "outage"


class GroupingKey(NamedTuple):
    start: datetime
    end: datetime
    digest: str
    role: KeyRole
    machine: str = ""  # a digest that is the same for all names of one machine


class GroupMember(NamedTuple):
    id: MemberId
    keys: tuple[GroupingKey, ...]  # sorted; a member without keys is in no incident
    pin: int | None = None  # the incident that a reviewer put the member in

    @property
    def is_only_in_series(self) -> bool:
        return len(self.keys) == 1 and self.keys[0].role is KeyRole.SERIES


def verdict_members(cluster_id: int, verdicts: Sequence[Verdict]) -> list[GroupMember]:
    """Load the verdicts with their attempts, diagnoses, overrides and grouping."""
    component_nodes: dict[str, list[str]] = {}
    if names := {verdict.component for verdict in verdicts if verdict.component}:
        named = Component.objects.filter(cluster_id=cluster_id, name__in=names).exclude(nodes=None)
        component_nodes = map_reduce(named.values_list("name", "nodes__name"), itemgetter(0), itemgetter(1))
    return [_member(MemberKind.VERDICT, verdict, _verdict_keys(verdict, component_nodes)) for verdict in verdicts]


def fault_member(fault: NodeFault) -> GroupMember:
    machine = machine_of(fault.node_name)
    keys = [] if fault.is_unproven else list(_node_fault_keys(machine, fault.sub_domain, fault.start, fault.end))
    if fault.symptom == SLOW_RANK and fault.attempt_id:
        keys += _slowdown_keys(fault.attempt_id, [fault.node_name] if fault.node else [], fault.start, fault.end)
    if not fault.node and fault.attempt:
        keys.append(_slow_series_key(fault.attempt, fault.start, fault.end))
    if fault.swap_id:
        # A swap goes with the node's other swaps, and with a fault or an outage that explains it.
        keys.append(_key_from(fault.start, RELAPSE_WINDOW, KeyRole.SAME, digest_of("swap", machine)))
        keys.append(_key_from(fault.start, SAME_TIME_WINDOW, KeyRole.NODE, digest_of("node", machine), machine))
        keys.append(_key_from(fault.start, SAME_TIME_WINDOW, KeyRole.MAY_CAUSE_OUTAGE, outage_digest(machine), machine))
    # Only syslog shows a burst: a health check of the whole fleet finds unrelated faults at one moment.
    if fault.source == EvidenceSource.SYSLOG:
        keys.append(_key_from(fault.start, BURST_WINDOW, KeyRole.BURST, digest_of("burst", fault.symptom), machine))
    return _member(MemberKind.FAULT, fault, keys)


def outage_member(outage: Outage) -> GroupMember:
    if outage.kind != Outage.Kind.FAULT:
        return _member(MemberKind.OUTAGE, outage, [])
    # A node that restarts at once is back before the scheduler has ended its jobs.
    machine, end = machine_of(outage.node.name), max(outage.end or FAR_FUTURE, _after(outage.start, SAME_TIME_WINDOW))
    return _member(
        MemberKind.OUTAGE, outage, [GroupingKey(outage.start, end, outage_digest(machine), KeyRole.OUTAGE, machine)]
    )


def keys_interact(one: GroupingKey, other: GroupingKey) -> bool:
    """Whether two keys with the same digest can join their members. Two possible causes of an outage cannot."""
    waiting = (KeyRole.CAUSES_OUTAGE, KeyRole.MAY_CAUSE_OUTAGE)
    return one.start <= other.end and other.start <= one.end and not (one.role in waiting and other.role in waiting)


def digest_of(*words: object) -> str:
    return blake2b(repr(tuple(map(str, words))).encode(), digest_size=10).hexdigest()


@lru_cache(maxsize=65536)
def machine_of(node: str) -> str:
    return digest_of(stem_of(node_name(node)))


def outage_digest(machine: str) -> str:
    return digest_of("down", machine)


def pin_of(row: Verdict | NodeFault | Outage) -> int | None:
    """The incident that a reviewer has put this member in, if any."""
    member = row if isinstance(row, NodeFault) else getattr(row, "grouping", None)
    return member.incident_id if member and member.pinned else None


def _member(kind: MemberKind, row: Verdict | NodeFault | Outage, keys: Iterable[GroupingKey]) -> GroupMember:
    ordered = tuple(sorted(set(keys)))
    return GroupMember(MemberId(kind, row.pk), ordered, pin_of(row) if ordered else None)


def _after(time: datetime, reach: timedelta) -> datetime:
    return max(time, min(time, FAR_FUTURE) + reach)


def _key_from(time: datetime, reach: timedelta, role: KeyRole, digest: str, machine: str = "") -> GroupingKey:
    return GroupingKey(time, _after(time, reach), digest, role, machine)


def _node_fault_keys(machine: str, sub_domain: str, start: datetime, end: datetime) -> Iterator[GroupingKey]:
    yield GroupingKey(start, _after(end, SAME_TIME_WINDOW), digest_of("node", machine), KeyRole.NODE, machine)
    yield GroupingKey(start, _after(end, RELAPSE_WINDOW), digest_of("node", machine, sub_domain), KeyRole.SAME, machine)
    yield GroupingKey(start, _after(end, RELAPSE_WINDOW), outage_digest(machine), KeyRole.CAUSES_OUTAGE, machine)


def _slowdown_keys(attempt_id: int, nodes: Iterable[str], start: datetime, end: datetime) -> Iterator[GroupingKey]:
    """One attempt's slowdown is one fault, and so are the slowdowns that follow each other on one node."""
    for subject in (attempt_id, *map(machine_of, nodes)):
        yield GroupingKey(start, _after(end, RELAPSE_WINDOW), digest_of("slow", subject), KeyRole.SAME)


def _slow_series_key(attempt: Attempt, start: datetime, end: datetime) -> GroupingKey:
    """Where no node is known, the slowdowns of one owner's jobs of one name are one fault."""
    digest = digest_of("slow", _owner(attempt), attempt.name)
    return GroupingKey(start, _after(end, SAME_ERROR_WINDOW), digest, KeyRole.SAME)


def _possible_outage_keys(nodes: Iterable[str], verdict: Verdict, window: timedelta) -> Iterator[GroupingKey]:
    """An outage of these nodes may belong to the verdict, up to `window` after the attempt's end."""
    end = _after(max(verdict.fault_time, verdict.when), window)
    for machine in map(machine_of, nodes):
        yield GroupingKey(verdict.fault_time, end, outage_digest(machine), KeyRole.MAY_CAUSE_OUTAGE, machine)


def _verdict_keys(verdict: Verdict, component_nodes: Mapping[str, list[str]]) -> Iterator[GroupingKey]:
    if verdict.is_slowdown and (slowdown := verdict.slowdown):
        end = max(verdict.fault_time, slowdown.end or verdict.when)
        yield from _slowdown_keys(verdict.pk, slowdown.nodes, verdict.fault_time, end)
        if not verdict.overridden:
            if not slowdown.nodes:
                yield _slow_series_key(verdict.attempt, verdict.fault_time, end)
            return
    if verdict.sub_domain in NOT_A_FAULT or verdict.attempt.diagnosis is None:
        return
    answer, time = verdict.attempt.diagnosis.answer, verdict.fault_time
    if (override := verdict.override) and override.batch and override.batch.size > 1 and not override.confirms:
        # Attempts that a reviewer overrode together stay together.
        yield _key_from(override.batch.created_at, timedelta(), KeyRole.SAME, digest_of("override", override.batch_id))
    if (finding := verdict.finding) and finding.since:
        # The failures of one weak GPU are one fault, however far apart they are.
        yield _key_from(finding.since, timedelta(), KeyRole.SAME, digest_of("weak", finding.node, finding.gpu))
    if faulty_nodes := nodes_at_fault(verdict, verdict.attempt.diagnosis.body):
        for node in faulty_nodes:
            yield from _node_fault_keys(machine_of(node), verdict.sub_domain, time, time)
    elif verdict.sub_domain in INFRASTRUCTURE:
        yield from _infrastructure_keys(verdict, answer, component_nodes.get(verdict.component, []))
    elif verdict.sub_domain != SubDomain.APPLICATION and 0 < len(verdict.nodes) < MIN_SHARED_FAULT_NODES:
        yield _owner_key(verdict, answer, KeyRole.SAME)
        yield from _possible_outage_keys(verdict.nodes, verdict, FOLLOW_UP_WINDOW)
    else:
        yield _owner_key(verdict, answer, KeyRole.SERIES)


def _infrastructure_keys(
    verdict: Verdict, answer: DiagnosisResult, component_nodes: Collection[str]
) -> Iterator[GroupingKey]:
    """The keys of an infrastructure fault for which no single node is at fault."""
    time, attempt = verdict.fault_time, verdict.attempt
    roots = [item for item in answer.evidence if item.role is EvidenceRole.ROOT]
    affected = {node for item in roots for node in _hosts(item.nodes)}
    if verdict.component:
        yield _key_from(time, SAME_ERROR_WINDOW, KeyRole.COMPONENT, digest_of("part", verdict.component))
        yield from _possible_outage_keys({*affected, *component_nodes}, verdict, FOLLOW_UP_WINDOW)
    elif verdict.sub_domain == SubDomain.HARDWARE:
        # Two jobs of one owner that lost a node each have met two failures.
        yield _key_from(time, SAME_TIME_WINDOW, KeyRole.SAME, digest_of("attempt", attempt.job, attempt.number))
        yield from _possible_outage_keys(
            verdict.nodes or affected or _hosts(attempt.node_list), verdict, SAME_TIME_WINDOW
        )
    else:
        yield _owner_key(verdict, answer, KeyRole.SAME)
        for machine in map(machine_of, verdict.nodes):
            yield _key_from(time, SAME_ERROR_WINDOW, KeyRole.SAME, digest_of("error", machine, verdict.cause))
        yield from _possible_outage_keys(verdict.nodes or affected, verdict, SAME_TIME_WINDOW)
    if verdict.sub_domain in SHARED_SERVICES:
        owners_own = rules_for_tasks().ids_by_trait[Trait.OWNERS_OWN]
        if not any(item.symptom in owners_own for item in roots):
            yield _key_from(time, SAME_TIME_WINDOW, KeyRole.SAME, digest_of("error", verdict.sub_domain, verdict.cause))
    if (verdict.component or len(affected) >= MIN_SHARED_FAULT_NODES) and verdict.sub_domain != SubDomain.STORAGE:
        for machine in map(machine_of, affected - set(answer.suspect_nodes)):
            yield _key_from(time, SAME_TIME_WINDOW, KeyRole.SHARED, digest_of("node", machine), machine)


def _owner_key(verdict: Verdict, answer: DiagnosisResult, role: KeyRole) -> GroupingKey:
    """The key begins at the submit time, so that an array's tasks are one series however long they queue."""
    attempt, time = verdict.attempt, verdict.fault_time
    error = answer.fingerprint or (attempt.name, attempt.record.exit_code)
    digest = digest_of(role, _owner(attempt), verdict.sub_domain, verdict.cause, error)
    return GroupingKey(
        min(attempt.submit or time, time), _after(max(time, verdict.when), SAME_ERROR_WINDOW), digest, role
    )


def _owner(attempt: Attempt) -> tuple[str, str]:
    if attempt.user or attempt.account:
        return ("user", attempt.user) if attempt.user else ("account", attempt.account)
    return "job", attempt.job.partition("_")[0] if attempt.job[:1].isdigit() else attempt.job


def _hosts(folded: str) -> tuple[str, ...]:
    try:
        return expand_hosts(folded)
    except HostListError:  # a host's name came from a log, and has a bracket in it
        return ()
