"""Finds and locks the members and incidents that a change can affect, without reading any others."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from operator import attrgetter

from django.db.models import Max, Min, Q, QuerySet
from more_itertools import chunked, map_reduce

from ingest.locks import lock_keys, lock_rows
from reliability.incidents.groups import KeyedMember, by_digest, overlapping_runs
from reliability.incidents.keys import GroupingKey, GroupMember, KeyRole, MemberId, MemberKind, keys_interact
from reliability.models import Incident, StoredGroupingKey

BATCH_SIZE = 2000


@dataclass
class StoredGrouping:
    """Members as they were last grouped."""

    members: dict[MemberId, GroupMember] = field(default_factory=dict)
    # Each member has one incident, except an attempt that another attempt was merged into.
    incidents: dict[MemberId, set[int]] = field(default_factory=lambda: defaultdict(set))

    locked: set[int] = field(default_factory=set)  # the incidents that this transaction has locked

    def lock(self, incident_ids: Iterable[int]) -> bool:
        """False if all these incidents were locked already, so that what has been read about them still holds."""
        new = set(incident_ids) - self.locked
        self.locked |= new
        lock_incidents(new)
        return bool(new)

    def read(self, rows: QuerySet[StoredGroupingKey]) -> list[GroupMember]:
        """Add the members of these rows, which must hold all their keys. Returns the members that are new."""
        keys: dict[MemberId, list[GroupingKey]] = defaultdict(list)
        pins = {}
        columns = ("member_kind", "member_id", "incident_id", "pinned", "start", "end", "digest", "role", "machine")
        for kind, pk, incident, pinned, start, end, digest, role, machine in rows.values_list(*columns):
            member = MemberId(MemberKind(kind), pk)
            if member not in self.members:
                keys[member].append(GroupingKey(start, end, digest, KeyRole(role), machine))
                self.incidents[member].add(incident)
                pins[member] = incident if pinned else None
        found = [GroupMember(member, tuple(sorted(own)), pins[member]) for member, own in keys.items()]
        self.members.update((member.id, member) for member in found)
        return found


def lock_and_read(cluster_id: int, members: Sequence[GroupMember]) -> StoredGrouping:
    """Read how these members were last grouped. Locks their keys, and the incidents they may leave or join."""
    stored, is_first = StoredGrouping(), True
    while True:
        stored = StoredGrouping(locked=stored.locked)
        for rows in stored_keys_of(member.id for member in members):
            stored.read(rows)
        changed = [member for member in members if member != stored.members.get(member.id, GroupMember(member.id, ()))]
        keys = [key for one in changed for key in (*one.keys, *stored.members.get(one.id, one).keys)]
        if is_first:
            lock_keys(cluster_id, "grouping key", (key.digest for key in keys))
        is_first, pins = False, filter(None, (member.pin for member in members))
        if not stored.lock(
            itertools.chain(*stored.incidents.values(), pins, _incidents_sharing_keys(cluster_id, keys))
        ):
            return stored


def neighbourhood(cluster_id: int, changed: Sequence[GroupMember], stored: StoredGrouping) -> list[GroupMember]:
    """The changed members, and every member linked to them by keys or incidents, directly or through others."""
    members = {member.id: member for member in changed}
    frontier = [*changed, *(stored.members[member.id] for member in changed if member.id in stored.members)]
    incidents = {pk for member in changed for pk in (*stored.incidents.get(member.id, ()), member.pin) if pk}
    seen: set[int] = set()
    while frontier:
        related = _incidents_sharing_keys(cluster_id, [key for member in frontier for key in member.keys])
        if stored.lock(related):
            continue  # their members may have moved while this waited for the locks
        incidents |= related
        unread = incidents - seen
        frontier = stored.read(StoredGroupingKey.objects.filter(incident_id__among=unread)) if unread else []
        seen |= incidents
        members.update((member.id, member) for member in frontier)
        # A series is always read whole, so its keys would find only its own incident.
        frontier = [member for member in frontier if member.pin or not member.is_only_in_series]
    for member, own in stored.incidents.items():
        if own & seen:
            members.setdefault(member, stored.members[member])
    return list(members.values())


def series_continuations(cluster_id: int, new: Sequence[GroupMember]) -> dict[MemberId, int]:
    """The incident of each new member that only extends one owner's series, which then need not be read."""
    entries = [KeyedMember(member.keys[0], member) for member in new if member.is_only_in_series]
    if not entries:
        return {}
    incidents = {}
    for number, (pk, pinned, span) in enumerate(_incident_spans(cluster_id, [one.key for one in entries]), start=1):
        placeholder = GroupMember(MemberId(MemberKind.VERDICT, -number), (span,), pk if pinned else None)
        incidents[placeholder.id] = pk
        entries.append(KeyedMember(span, placeholder))
    keyed = by_digest(sorted(entries, key=attrgetter("key")))
    joining = {}
    for run in (run for same_digest in keyed.values() for run in overlapping_runs(same_digest)):
        found = {incidents[member.id] for _, member in run if member.id in incidents}
        if len(found) == 1 and not any(member.pin for _, member in run):
            joining.update({member.id: min(found) for _, member in run if member.id not in incidents})
    return joining


def lock_incidents(incident_ids: Iterable[int | None]) -> None:
    """An incident's lock covers its fields, its notes, and which members it has."""
    if ids := list(filter(None, incident_ids)):
        lock_rows(Incident.objects.filter(pk__among=ids))


def by_kind(members: Iterable[MemberId]) -> Iterable[tuple[MemberKind, list[int]]]:
    return map_reduce(members, attrgetter("kind"), attrgetter("pk")).items()


def stored_keys_of(members: Iterable[MemberId]) -> Iterator[QuerySet[StoredGroupingKey]]:
    return (StoredGroupingKey.objects.filter(member_kind=kind, member_id__among=ids) for kind, ids in by_kind(members))


def _incidents_sharing_keys(cluster_id: int, keys: Iterable[GroupingKey]) -> set[int]:
    found = set()
    for batch in chunked(sorted(set(keys)), BATCH_SIZE):
        keyed = map_reduce(batch, attrgetter("digest"))
        for incident, _, span in _incident_spans(cluster_id, batch):
            if any(keys_interact(key, span) for key in keyed[span.digest]):
                found.add(incident)
    return found


def _incident_spans(cluster_id: int, keys: Collection[GroupingKey]) -> Iterator[tuple[int, bool, GroupingKey]]:
    """One key for all of an incident's keys with the same digest and role, so a large incident is one row."""
    near = Q(end__gte=min(key.start for key in keys), start__lte=max(key.end for key in keys))
    stored = StoredGroupingKey.objects.filter(near, cluster_id=cluster_id, digest__among={key.digest for key in keys})
    rows = stored.values_list("incident_id", "pinned", "digest", "role")
    spans: Iterable[tuple[int, bool, str, str, datetime, datetime]] = rows.annotate(Min("start"), Max("end"))
    return (
        (pk, pinned, GroupingKey(start, end, digest, KeyRole(role))) for pk, pinned, digest, role, start, end in spans
    )
