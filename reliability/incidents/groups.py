"""Divides members into groups, one for each fault. Only their keys and pins matter, never their ids or order."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from operator import attrgetter
from typing import NamedTuple

from more_itertools import map_reduce

from attribution.report.blame import MIN_SHARED_FAULT_NODES
from reliability.incidents.keys import (
    FOLLOW_UP_WINDOW,
    SAME_TIME_WINDOW,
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
    components: set[str] = field(default_factory=set)  # the diagnosed components
    outages: int = 0


class Partition(NamedTuple):
    groups: list[MemberGroup]
    in_shared_faults: set[MemberId]  # members that show a shared fault, not their node's own


class KeyedMember(NamedTuple):
    key: GroupingKey
    member: GroupMember


class _Groups:
    """The group that each member is in so far."""

    def __init__(self, members: Iterable[GroupMember]) -> None:
        self.of: dict[MemberId, MemberGroup] = {}
        pinned: dict[int, MemberGroup] = {}
        for member in members:
            group = (
                MemberGroup([]) if member.pin is None else pinned.setdefault(member.pin, MemberGroup([], member.pin))
            )
            group.members.append(member)
            group.components.update(key.digest for key in member.keys if key.role is KeyRole.COMPONENT)
            group.outages += member.id.kind is MemberKind.OUTAGE
            self.of[member.id] = group

    def may_join(self, one: GroupMember, other: GroupMember) -> bool:
        """Never join what a reviewer has split, or two components. Two outages join only through a component."""
        a, b = self.of[one.id], self.of[other.id]
        separated = a.pin is not None and b.pin is not None
        two_components = a.components and b.components and not a.components & b.components
        two_outages = a.outages and b.outages and not (a.components or b.components)
        return a is b or not (separated or two_components or two_outages)

    def join(self, one: GroupMember, other: GroupMember) -> bool:
        if not self.may_join(one, other):
            return False
        small, large = sorted((self.of[one.id], self.of[other.id]), key=lambda group: len(group.members))
        if small is not large:
            large.members += small.members
            large.pin = small.pin if large.pin is None else large.pin
            large.components |= small.components
            large.outages += small.outages
            self.of.update((member.id, large) for member in small.members)
        return True


def partition(members: Collection[GroupMember]) -> Partition:
    entries = sorted((KeyedMember(key, member) for member in members for key in member.keys), key=_sort_order)
    by_role: dict[KeyRole, list[KeyedMember]] = defaultdict(list)
    for one in entries:
        by_role[one.key.role].append(one)
    groups = _Groups(member for member in members if member.keys)
    _join_overlapping(groups, by_role[KeyRole.COMPONENT], {})
    in_shared_faults = _join_shared_faults(groups, by_role)
    repairs = _repair_times(by_role[KeyRole.OUTAGE])
    same = [*by_role[KeyRole.NODE], *by_role[KeyRole.SAME], *by_role[KeyRole.SERIES]]
    own = [one for one in same if not (one.key.machine and one.member.id in in_shared_faults)]
    _join_overlapping(groups, own, repairs)
    _join_outages(groups, by_role, repairs, in_shared_faults)
    return Partition(list(dict.fromkeys(groups.of[one.member.id] for one in entries)), in_shared_faults)


def overlapping_runs(entries: Iterable[KeyedMember]) -> Iterator[list[KeyedMember]]:
    """Split entries with one digest, sorted by start, into runs whose keys overlap."""
    run: list[KeyedMember] = []
    latest_end = None
    for one in entries:
        if latest_end and one.key.start > latest_end:
            yield run
            run = []
        latest_end = max(latest_end, one.key.end) if latest_end else one.key.end
        run.append(one)
    if run:
        yield run


def by_digest(entries: Iterable[KeyedMember]) -> dict[str, list[KeyedMember]]:
    return map_reduce(entries, attrgetter("key.digest"))


def _sort_order(entry: KeyedMember) -> tuple[object, ...]:
    return entry.key, entry.member.id.kind, entry.member.keys, entry.member.pin or 0


def _repair_times(outages: Iterable[KeyedMember]) -> dict[str, list[datetime]]:
    ends = defaultdict(list)
    for key, _ in outages:
        ends[key.machine].append(key.end)
    return {machine: sorted(times) for machine, times in ends.items()}


def _repairs_before(machine: str, time: datetime, repairs: dict[str, list[datetime]]) -> int:
    """How often the machine had been repaired by then. A fault after a repair is a new failure."""
    return bisect_left(repairs.get(machine, ()), time)


def _join_overlapping(groups: _Groups, entries: Iterable[KeyedMember], repairs: dict[str, list[datetime]]) -> None:
    furthest: dict[tuple[str, int], KeyedMember] = {}
    for one in entries:
        slot = one.key.digest, _repairs_before(one.key.machine, one.key.start, repairs)
        earlier = furthest.get(slot)
        if earlier and one.key.start <= earlier.key.end:
            groups.join(earlier.member, one.member)
        if not earlier or one.key.end >= earlier.key.end:
            furthest[slot] = one


def _join_shared_faults(groups: _Groups, by_role: dict[KeyRole, list[KeyedMember]]) -> set[MemberId]:
    """Join what many nodes show at once, with those nodes' other faults at that time. Returns the latter."""
    shared = list(by_role[KeyRole.SHARED])
    for same_digest in by_digest(by_role[KeyRole.BURST]).values():
        for run in overlapping_runs(same_digest):
            if len({one.key.machine for one in run}) < MIN_SHARED_FAULT_NODES:
                continue
            for _, member in run:
                groups.join(run[0].member, member)
                shared += [KeyedMember(key, member) for key in member.keys if key.role is KeyRole.NODE]
    shared_by_digest = by_digest(shared)
    in_shared_faults = set()
    for key, member in by_role[KeyRole.NODE]:
        for other in shared_by_digest.get(key.digest, ()):
            if abs(key.start - other.key.start) <= SAME_TIME_WINDOW and groups.join(other.member, member):
                in_shared_faults.add(member.id)
    return in_shared_faults


def _join_outages(
    groups: _Groups,
    by_role: dict[KeyRole, list[KeyedMember]],
    repairs: dict[str, list[datetime]],
    in_shared_faults: set[MemberId],
) -> None:
    causes = by_digest([*by_role[KeyRole.CAUSES_OUTAGE], *by_role[KeyRole.MAY_CAUSE_OUTAGE]])
    for outage, member in by_role[KeyRole.OUTAGE]:
        repair_count = _repairs_before(outage.machine, outage.end, repairs)
        found = [
            cause
            for cause in causes.get(outage.digest, ())
            if _repairs_before(outage.machine, cause.key.start, repairs) == repair_count
            and outage.start
            <= (cause.key.start + FOLLOW_UP_WINDOW if cause.member.id in in_shared_faults else cause.key.end)
            and _points_at(groups.of[cause.member.id], cause, outage)
        ]
        # The last fault before the outage caused it. Faults found during the outage belong to the same repair.
        before = [cause for cause in found if cause.key.start <= outage.start + SAME_TIME_WINDOW]
        for cause in sorted(before, key=lambda cause: cause.key.role is KeyRole.CAUSES_OUTAGE)[::-1]:
            if groups.join(member, cause.member):
                break
        for cause in found:
            if cause.key.start >= outage.start - SAME_TIME_WINDOW and not groups.of[cause.member.id].components:
                groups.join(member, cause.member)


def _points_at(group: MemberGroup, cause: KeyedMember, outage: GroupingKey) -> bool:
    """Whether the cause's group is about the outage's machine."""
    if cause.key.role is KeyRole.CAUSES_OUTAGE:
        return True
    if cause.key.start > outage.start + FOLLOW_UP_WINDOW:
        return False
    return bool(group.components) or all(
        any(key.digest == outage.digest for key in member.keys) for member in group.members
    )
