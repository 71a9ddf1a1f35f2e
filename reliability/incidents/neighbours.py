"""Finding what a change can bear on, without reading the rest."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from django.db.models import Max, Min, QuerySet
from more_itertools import chunked

from ingest.locks import lock_keys, lock_rows
from reliability.incidents.keys import GroupingKey, GroupMember, KeyRole, MemberId, MemberKind, keys_interact
from reliability.incidents.partition import KeyedMember, overlapping_runs
from reliability.models import Incident, StoredGroupingKey

BATCH_SIZE = 2000


@dataclass
class StoredGrouping:
    """Members as they were last grouped."""

    members: dict[MemberId, GroupMember] = field(default_factory=dict)
    # One each, but for an attempt that has absorbed another.
    incidents: dict[MemberId, set[int]] = field(default_factory=lambda: defaultdict(set))

    locked: set[int] = field(default_factory=set)  # the incidents that this transaction has locked

    def lock(self, incident_ids: Iterable[int]) -> bool:
        """False if all these incidents were locked already, so that what has been read about them still holds."""
        new = set(incident_ids) - self.locked
        self.locked |= new
        lock_incidents(new)
        return bool(new)

    def read(self, rows: QuerySet[StoredGroupingKey]) -> list[GroupMember]:
        """The rows must be all the ties of their members. Returns those that were not known."""
        ties: dict[MemberId, list[GroupingKey]] = defaultdict(list)
        pins = {}
        columns = ("member_kind", "member_id", "incident_id", "pinned", "start", "end", "digest", "role", "machine")
        for kind, pk, incident, pinned, start, end, key, role, machine in rows.values_list(*columns):
            member = MemberId(MemberKind(kind), pk)
            if member not in self.members:
                ties[member].append(GroupingKey(start, end, key, KeyRole(role), machine))
                self.incidents[member].add(incident)
                pins[member] = incident if pinned else None
        found = [GroupMember(member, tuple(sorted(its)), pins[member]) for member, its in ties.items()]
        self.members.update((member.id, member) for member in found)
        return found


def lock_incidents(incident_ids: Iterable[int | None]) -> None:
    """An incident's lock covers its fields, its notes, and which members it has."""
    lock_rows(Incident.objects.filter(pk__among=filter(None, incident_ids)))


def lock_and_read(cluster_id: int, members: Sequence[GroupMember]) -> StoredGrouping:
    """How these members were last grouped. It locks their keys, and the incidents that they may leave or join."""
    stored, is_first = StoredGrouping(), True
    while True:
        stored = StoredGrouping(locked=stored.locked)
        for rows in stored_keys_of(member.id for member in members):
            stored.read(rows)
        changed = [member for member in members if member != stored.members.get(member.id, GroupMember(member.id, ()))]
        ties = [tie for one in changed for tie in (*one.ties, *stored.members.get(one.id, one).ties)]
        if is_first:
            lock_keys(cluster_id, "grouping key", (tie.digest for tie in ties))
        is_first, pins = False, filter(None, (member.pin for member in members))
        if not stored.lock(
            itertools.chain(*stored.incidents.values(), pins, _incidents_sharing_keys(cluster_id, ties))
        ):
            return stored


def by_kind(members: Iterable[MemberId]) -> Iterable[tuple[MemberKind, list[int]]]:
    ids = defaultdict(list)
    for kind, pk in members:
        ids[kind].append(pk)
    return ids.items()


def stored_keys_of(members: Iterable[MemberId]) -> Iterator[QuerySet[StoredGroupingKey]]:
    return (StoredGroupingKey.objects.filter(member_kind=kind, member_id__among=ids) for kind, ids in by_kind(members))


def neighbourhood(cluster_id: int, changed: Sequence[GroupMember], stored: StoredGrouping) -> list[GroupMember]:
    """These, with all that is tied to them or shares an incident with them, now or before, and so on."""
    members = {member.id: member for member in changed}
    frontier = [*changed, *(stored.members[member.id] for member in changed if member.id in stored.members)]
    incidents = {pk for member in changed for pk in (*stored.incidents.get(member.id, ()), member.pin) if pk}
    seen: set[int] = set()
    while frontier:
        tied = _incidents_sharing_keys(cluster_id, [tie for member in frontier for tie in member.ties])
        if stored.lock(tied):
            continue  # their members may have moved while this waited for the locks
        incidents |= tied
        unread = incidents - seen
        frontier = stored.read(StoredGroupingKey.objects.filter(incident_id__among=unread)) if unread else []
        seen |= incidents
        members.update((member.id, member) for member in frontier)
        # An incident's row is whole, and would only find itself.
        frontier = [member for member in frontier if member.pin or member.ties[0].role is not KeyRole.ROW]
    for member, its in stored.incidents.items():
        if its & seen:
            members.setdefault(member, stored.members[member])
    return list(members.values())


def _near(cluster_id: int, ties: Collection[GroupingKey]) -> QuerySet[StoredGroupingKey]:
    start, end = min(tie.start for tie in ties), max(tie.end for tie in ties)
    return StoredGroupingKey.objects.filter(
        cluster_id=cluster_id, digest__among={t.digest for t in ties}, end__gte=start, start__lte=end
    )


def _incidents_sharing_keys(cluster_id: int, ties: Iterable[GroupingKey]) -> set[int]:
    found = set()
    for batch in chunked(sorted(set(ties)), BATCH_SIZE):
        keyed = defaultdict(list)
        for tie in batch:
            keyed[tie.digest].append(tie)
        for incident, _, span in _incident_spans(cluster_id, batch):
            if any(keys_interact(tie, span) for tie in keyed[span.digest]):
                found.add(incident)
    return found


def _incident_spans(cluster_id: int, ties: Collection[GroupingKey]) -> Iterator[tuple[int, bool, GroupingKey]]:
    """One tie for all that an incident has under a key, so that a large incident is one row."""
    rows = _near(cluster_id, ties).values_list("incident_id", "pinned", "digest", "role")
    spans: Iterable[tuple[int, bool, str, str, datetime, datetime]] = rows.annotate(Min("start"), Max("end"))
    return ((pk, pinned, GroupingKey(start, end, key, KeyRole(role))) for pk, pinned, key, role, start, end in spans)


def series_continuations(cluster_id: int, new: Sequence[GroupMember]) -> dict[MemberId, int]:
    """The incident of each newcomer that only lengthens one owner's row, which then need not be read."""
    held = [KeyedMember(member.ties[0], member) for member in new if member.ties and member.ties[0].role is KeyRole.ROW]
    if not held:
        return {}
    incidents = {}
    for number, (pk, pinned, span) in enumerate(_incident_spans(cluster_id, [one.tie for one in held]), start=1):
        stand_in = GroupMember(MemberId(MemberKind.VERDICT, -number), (span,), pk if pinned else None)
        incidents[stand_in.id] = pk
        held.append(KeyedMember(span, stand_in))
    keyed = defaultdict(list)
    for one in sorted(held, key=lambda one: one.tie):
        keyed[one.tie.digest].append(one)
    joining = {}
    for chain in (chain for alike in keyed.values() for chain in overlapping_runs(alike)):
        met = {incidents[member.id] for _, member in chain if member.id in incidents}
        if len(met) == 1 and not any(member.pin for _, member in chain):
            joining.update({member.id: min(met) for _, member in chain if member.id not in incidents})
    return joining
