"""Which members are one fault. It depends on their ties and pins alone, never on their ids or their order."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from attribution.report.blame import MIN_SHARED_FAULT_NODES
from reliability.incidents.keys import (
    FOLLOW_UP_WINDOW,
    SAME_MOMENT_WINDOW,
    GroupingKey,
    GroupMember,
    KeyRole,
    MemberId,
    MemberKind,
)


@dataclass(eq=False)
class MemberGroup:
    members: list[GroupMember]
    pin: int | None = None
    parts: set[str] = field(default_factory=set)  # the diagnosed components
    outages: int = 0


class Partition(NamedTuple):
    groups: list[MemberGroup]
    excused: set[MemberId]  # they show a shared fault, not one of their node's own


class KeyedMember(NamedTuple):
    tie: GroupingKey
    member: GroupMember


class _Groups:
    def __init__(self, members: Iterable[GroupMember]) -> None:
        self.of: dict[MemberId, MemberGroup] = {}
        pinned: dict[int, MemberGroup] = {}
        for member in members:
            group = (
                MemberGroup([]) if member.pin is None else pinned.setdefault(member.pin, MemberGroup([], member.pin))
            )
            group.members.append(member)
            group.parts.update(tie.digest for tie in member.ties if tie.role is KeyRole.PART)
            group.outages += member.id.kind is MemberKind.OUTAGE
            self.of[member.id] = group

    def may_join(self, one: GroupMember, other: GroupMember) -> bool:
        """Not what a person has parted, not two components, and two outages only through a component."""
        a, b = self.of[one.id], self.of[other.id]
        parted = a.pin is not None and b.pin is not None
        two_parts = a.parts and b.parts and not a.parts & b.parts
        two_outages = a.outages and b.outages and not (a.parts or b.parts)
        return a is b or not (parted or two_parts or two_outages)

    def join(self, one: GroupMember, other: GroupMember) -> bool:
        if not self.may_join(one, other):
            return False
        small, large = sorted((self.of[one.id], self.of[other.id]), key=lambda group: len(group.members))
        if small is not large:
            large.members += small.members
            large.pin = small.pin if large.pin is None else large.pin
            large.parts |= small.parts
            large.outages += small.outages
            self.of.update((member.id, large) for member in small.members)
        return True


def partition(members: Collection[GroupMember]) -> Partition:
    held = sorted((KeyedMember(tie, member) for member in members for tie in member.ties), key=_sort_order)
    by_role: dict[KeyRole, list[KeyedMember]] = defaultdict(list)
    for one in held:
        by_role[one.tie.role].append(one)
    groups = _Groups(member for member in members if member.ties)
    _join_overlapping(groups, by_role[KeyRole.PART], {})
    excused = _join_shared_faults(groups, by_role)
    repairs = _repair_times(by_role[KeyRole.OUTAGE])
    same = [*by_role[KeyRole.EXCUSABLE], *by_role[KeyRole.SAME], *by_role[KeyRole.ROW]]
    own = [one for one in same if not (one.tie.machine and one.member.id in excused)]
    _join_overlapping(groups, own, repairs)
    _join_outages(groups, by_role, repairs, excused)
    return Partition(list(dict.fromkeys(groups.of[one.member.id] for one in held)), excused)


def _sort_order(held: KeyedMember) -> tuple[object, ...]:
    return held.tie, held.member.id.kind, held.member.ties, held.member.pin or 0


def overlapping_runs(held: Iterable[KeyedMember]) -> Iterator[list[KeyedMember]]:
    """The runs of overlapping ties, given those of one key in order of their start."""
    chain: list[KeyedMember] = []
    reach = None
    for one in held:
        if reach and one.tie.start > reach:
            yield chain
            chain = []
        reach = max(reach, one.tie.end) if reach else one.tie.end
        chain.append(one)
    if chain:
        yield chain


def _by_digest(held: Iterable[KeyedMember]) -> dict[str, list[KeyedMember]]:
    keyed = defaultdict(list)
    for one in held:
        keyed[one.tie.digest].append(one)
    return keyed


def _repair_times(outages: Iterable[KeyedMember]) -> dict[str, list[datetime]]:
    ends = defaultdict(list)
    for tie, _ in outages:
        ends[tie.machine].append(tie.end)
    return {machine: sorted(times) for machine, times in ends.items()}


def _repairs_before(machine: str, time: datetime, repairs: dict[str, list[datetime]]) -> int:
    """A fault after a repair is a new failure."""
    return bisect_left(repairs.get(machine, ()), time)


def _join_overlapping(groups: _Groups, held: Iterable[KeyedMember], repairs: dict[str, list[datetime]]) -> None:
    furthest: dict[tuple[str, int], KeyedMember] = {}
    for one in held:
        key = one.tie.digest, _repairs_before(one.tie.machine, one.tie.start, repairs)
        earlier = furthest.get(key)
        if earlier and one.tie.start <= earlier.tie.end:
            groups.join(earlier.member, one.member)
        if not earlier or one.tie.end >= earlier.tie.end:
            furthest[key] = one


def _join_shared_faults(groups: _Groups, by_role: dict[KeyRole, list[KeyedMember]]) -> set[MemberId]:
    """What many nodes show at once is one fault, and so is whatever else those nodes show at that moment."""
    excusing = list(by_role[KeyRole.EXCUSES])
    for alike in _by_digest(by_role[KeyRole.BURST]).values():
        for chain in (
            chain
            for chain in overlapping_runs(alike)
            if len({one.tie.machine for one in chain}) >= MIN_SHARED_FAULT_NODES
        ):
            for _, member in chain:
                groups.join(chain[0].member, member)
                excusing += [KeyedMember(tie, member) for tie in member.ties if tie.role is KeyRole.EXCUSABLE]
    excuses = _by_digest(excusing)
    excused = set()
    for tie, member in by_role[KeyRole.EXCUSABLE]:
        for excuse in excuses.get(tie.digest, ()):
            if abs(tie.start - excuse.tie.start) <= SAME_MOMENT_WINDOW and groups.join(excuse.member, member):
                excused.add(member.id)
    return excused


def _join_outages(
    groups: _Groups,
    by_role: dict[KeyRole, list[KeyedMember]],
    repairs: dict[str, list[datetime]],
    excused: set[MemberId],
) -> None:
    leads = _by_digest([*by_role[KeyRole.LEADS], *by_role[KeyRole.MAY_LEAD]])
    for outage, member in by_role[KeyRole.OUTAGE]:
        era = _repairs_before(outage.machine, outage.end, repairs)
        found = [
            lead
            for lead in leads.get(outage.digest, ())
            if _repairs_before(outage.machine, lead.tie.start, repairs) == era
            and outage.start <= (lead.tie.start + FOLLOW_UP_WINDOW if lead.member.id in excused else lead.tie.end)
            and _points_at(groups.of[lead.member.id], lead, outage)
        ]
        # The last fault before it led to it. What was found while the node was out belongs to the same repair.
        before = [lead for lead in found if lead.tie.start <= outage.start + SAME_MOMENT_WINDOW]
        for lead in sorted(before, key=lambda lead: lead.tie.role is KeyRole.LEADS)[::-1]:
            if groups.join(member, lead.member):
                break
        for lead in found:
            if lead.tie.start >= outage.start - SAME_MOMENT_WINDOW and not groups.of[lead.member.id].parts:
                groups.join(member, lead.member)


def _points_at(group: MemberGroup, lead: KeyedMember, outage: GroupingKey) -> bool:
    if lead.tie.role is KeyRole.LEADS:
        return True
    if lead.tie.start > outage.start + FOLLOW_UP_WINDOW:
        return False
    return bool(group.parts) or all(any(tie.digest == outage.digest for tie in member.ties) for member in group.members)
