"""Grouping keys, and the rules that give each verdict, node fault and outage its keys."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from functools import lru_cache
from hashlib import blake2b
from typing import NamedTuple

from attribution.diagnosis import DiagnosisResult
from attribution.enums import INFRASTRUCTURE, EvidenceRole, EvidenceSource, SubDomain
from attribution.hostlist import HostListError, expand_hosts
from attribution.report.blame import MIN_SHARED_FAULT_NODES
from attribution.rule_schema import Trait
from ingest.clusters import node_name, stem_of
from ingest.models import Attempt, Component
from ingest.rules import rules_for_tasks
from reliability.models import NodeFault, Outage, Verdict
from reliability.verdicts import BLAMELESS, nodes_at_fault

# How far each kind of tie reaches beyond its fault. docs/incidents.md lists them.
BURST_WINDOW = timedelta(minutes=2)
SAME_MOMENT_WINDOW = timedelta(minutes=15)
FOLLOW_UP_WINDOW = timedelta(hours=1)
SAME_ERROR_WINDOW = timedelta(hours=6)
RELAPSE_WINDOW = timedelta(hours=24)
FAR_FUTURE = datetime(9000, 1, 1, tzinfo=UTC)

# Jobs of different owners meet the same trouble here at the same moment. Only a quota is one owner's.
SHARED_SERVICES = (SubDomain.STORAGE, SubDomain.NETWORK)


class MemberKind(StrEnum):
    VERDICT = "verdict"
    FAULT = "fault"
    OUTAGE = "outage"


class MemberId(NamedTuple):
    kind: MemberKind
    pk: int


class KeyRole(StrEnum):
    """What it means when ties with one key overlap in time."""

    SAME = "same"  # they are one fault, unless they have a place and it was repaired in between
    ROW = "row"  # likewise, for members that have no other tie
    PART = "part"  # likewise, and the key names a diagnosed component
    EXCUSABLE = "excusable"  # likewise, unless a shared fault struck the place at that moment
    BURST = "burst"  # they are one shared fault, if enough places have them
    EXCUSES = "excuses"  # what else this place shows is part of a shared fault
    LEADS = "leads"  # an outage of this place follows from it
    MAY_LEAD = "may lead"  # likewise, unless its group is mainly about something else
    OUTAGE = "outage"


class GroupingKey(NamedTuple):
    start: datetime
    end: datetime
    digest: str
    role: KeyRole
    machine: str = ""  # stands for one machine, under all its names


class GroupMember(NamedTuple):
    id: MemberId
    ties: tuple[GroupingKey, ...]  # sorted; with none, it is in no incident
    pin: int | None = None  # the incident that a person put it in


def keys_interact(one: GroupingKey, other: GroupingKey) -> bool:
    """For ties with one key. Those that wait for an outage say nothing to each other."""
    waiting = (KeyRole.LEADS, KeyRole.MAY_LEAD)
    return one.start <= other.end and other.start <= one.end and not (one.role in waiting and other.role in waiting)


def digest_of(*words: object) -> str:
    return blake2b(repr(tuple(map(str, words))).encode(), digest_size=10).hexdigest()


@lru_cache(maxsize=65536)
def machine_of(node: str) -> str:
    return digest_of(stem_of(node_name(node)))


def outage_digest(machine: str) -> str:
    return digest_of("down", machine)


def verdict_members(cluster_id: int, verdicts: Sequence[Verdict]) -> list[GroupMember]:
    """They need their attempts and diagnoses loaded."""
    below: dict[str, list[str]] = {}
    named = Component.objects.filter(cluster_id=cluster_id, name__in={v.component for v in verdicts if v.component})
    for name, node in named.exclude(nodes=None).values_list("name", "nodes__name"):
        below.setdefault(name, []).append(node)
    return [_member(MemberKind.VERDICT, verdict, _verdict_keys(verdict, below)) for verdict in verdicts]


def fault_member(fault: NodeFault) -> GroupMember:
    machine = machine_of(fault.node.name)
    ties = list(_node_fault_keys(machine, fault.sub_domain, fault.start, fault.end))
    # A health check of the whole fleet finds unrelated faults at one moment.
    if fault.source == EvidenceSource.SYSLOG:
        ties.append(_key_from(fault.start, BURST_WINDOW, KeyRole.BURST, digest_of("burst", fault.symptom), machine))
    return _member(MemberKind.FAULT, fault, ties)


def outage_member(outage: Outage) -> GroupMember:
    if outage.kind != Outage.Kind.FAULT:
        return _member(MemberKind.OUTAGE, outage, [])
    # A node that restarts at once is back before the scheduler has ended its jobs.
    machine, end = machine_of(outage.node.name), max(outage.end or FAR_FUTURE, _after(outage.start, SAME_MOMENT_WINDOW))
    return _member(
        MemberKind.OUTAGE, outage, [GroupingKey(outage.start, end, outage_digest(machine), KeyRole.OUTAGE, machine)]
    )


def pin_of(row: Verdict | NodeFault | Outage) -> int | None:
    """The incident that a reviewer has put this member in, if any."""
    member = getattr(row, "grouping", None) if isinstance(row, Verdict) else row
    return member.incident_id if member and member.pinned else None


def _member(kind: MemberKind, row: Verdict | NodeFault | Outage, ties: Iterable[GroupingKey]) -> GroupMember:
    ordered = tuple(sorted(set(ties)))
    return GroupMember(MemberId(kind, row.pk), ordered, pin_of(row) if ordered else None)


def _after(time: datetime, reach: timedelta) -> datetime:
    return max(time, min(time, FAR_FUTURE) + reach)


def _key_from(time: datetime, reach: timedelta, role: KeyRole, key: str, machine: str = "") -> GroupingKey:
    return GroupingKey(time, _after(time, reach), key, role, machine)


def _node_fault_keys(machine: str, sub_domain: str, start: datetime, end: datetime) -> Iterator[GroupingKey]:
    yield GroupingKey(start, _after(end, SAME_MOMENT_WINDOW), digest_of("node", machine), KeyRole.EXCUSABLE, machine)
    yield GroupingKey(start, _after(end, RELAPSE_WINDOW), digest_of("node", machine, sub_domain), KeyRole.SAME, machine)
    yield GroupingKey(start, _after(end, RELAPSE_WINDOW), outage_digest(machine), KeyRole.LEADS, machine)


def _possible_outage_keys(nodes: Iterable[str], start: datetime, end: datetime) -> Iterator[GroupingKey]:
    return (
        GroupingKey(start, end, outage_digest(machine), KeyRole.MAY_LEAD, machine) for machine in map(machine_of, nodes)
    )


def _verdict_keys(verdict: Verdict, below: Mapping[str, list[str]]) -> Iterator[GroupingKey]:
    if verdict.sub_domain in BLAMELESS or verdict.attempt.diagnosis is None:
        return
    answer, time = verdict.attempt.diagnosis.answer, verdict.fault_time
    if own := nodes_at_fault(verdict, verdict.attempt.diagnosis.body):
        for node in own:
            yield from _node_fault_keys(machine_of(node), verdict.sub_domain, time, time)
    elif verdict.sub_domain in INFRASTRUCTURE:
        yield from _infrastructure_keys(verdict, answer, below.get(verdict.component, []))
    elif verdict.sub_domain != SubDomain.APPLICATION and 0 < len(verdict.nodes) < MIN_SHARED_FAULT_NODES:
        yield _owner_key(verdict, answer, KeyRole.SAME)
        yield from _possible_outage_keys(verdict.nodes, time, _after(max(time, verdict.when), FOLLOW_UP_WINDOW))
    else:
        yield _owner_key(verdict, answer, KeyRole.ROW)


def _infrastructure_keys(verdict: Verdict, answer: DiagnosisResult, below: Collection[str]) -> Iterator[GroupingKey]:
    """For a fault that is no node's own."""
    time, attempt = verdict.fault_time, verdict.attempt
    roots = [item for item in answer.evidence if item.role is EvidenceRole.ROOT]
    struck = {node for item in roots for node in _hosts(item.nodes)}
    hardware, until = verdict.sub_domain == SubDomain.HARDWARE, max(time, verdict.when)
    if verdict.component:
        yield _key_from(time, SAME_ERROR_WINDOW, KeyRole.PART, digest_of("part", verdict.component))
        yield from _possible_outage_keys({*struck, *below}, time, _after(until, FOLLOW_UP_WINDOW))
    elif hardware:
        # Two jobs of one owner that lost a node each have met two failures.
        yield _key_from(time, SAME_MOMENT_WINDOW, KeyRole.SAME, digest_of("attempt", attempt.job, attempt.number))
        yield from _possible_outage_keys(
            verdict.nodes or struck or _hosts(attempt.node_list), time, _after(until, SAME_MOMENT_WINDOW)
        )
    else:
        yield _owner_key(verdict, answer, KeyRole.SAME)
        yield from (
            _key_from(time, SAME_ERROR_WINDOW, KeyRole.SAME, digest_of("error", machine_of(n), verdict.cause))
            for n in verdict.nodes
        )
        yield from _possible_outage_keys(verdict.nodes or struck, time, _after(until, SAME_MOMENT_WINDOW))
    if verdict.sub_domain in SHARED_SERVICES:
        owners_own = rules_for_tasks().ids_by_trait[Trait.OWNERS_OWN]
        if not any(item.symptom in owners_own for item in roots):
            yield _key_from(
                time, SAME_MOMENT_WINDOW, KeyRole.SAME, digest_of("error", verdict.sub_domain, verdict.cause)
            )
    if (verdict.component or len(struck) >= MIN_SHARED_FAULT_NODES) and verdict.sub_domain != SubDomain.STORAGE:
        for machine in map(machine_of, struck - set(answer.suspect_nodes)):
            yield _key_from(time, SAME_MOMENT_WINDOW, KeyRole.EXCUSES, digest_of("node", machine), machine)


def _owner_key(verdict: Verdict, answer: DiagnosisResult, role: KeyRole) -> GroupingKey:
    """It begins at the submit time, so that an array's tasks are one row however long they queue."""
    attempt, time = verdict.attempt, verdict.fault_time
    error = answer.fingerprint or (attempt.name, attempt.record.exit_code)
    key = digest_of(role, _owner(attempt), verdict.sub_domain, verdict.cause, error)
    return GroupingKey(min(attempt.submit or time, time), _after(max(time, verdict.when), SAME_ERROR_WINDOW), key, role)


def _owner(attempt: Attempt) -> tuple[str, str]:
    if attempt.user or attempt.account:
        return ("user", attempt.user) if attempt.user else ("account", attempt.account)
    return "job", attempt.job.partition("_")[0] if attempt.job[:1].isdigit() else attempt.job


def _hosts(folded: str) -> tuple[str, ...]:
    try:
        return expand_hosts(folded)
    except HostListError:  # a host's name came from a log, and has a bracket in it
        return ()
