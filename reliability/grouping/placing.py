"""Putting changed members into incidents, and their neighbours with them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from django.db.models import F

from ingest.bulk import insert_rows, new_ids, update_rows
from reliability.grouping.neighbours import (
    Stored,
    by_kind,
    lock_and_read,
    lock_incidents,
    neighbourhood,
    row_continuations,
    ties_of,
)
from reliability.grouping.partition import Group, partition
from reliability.grouping.succession import heirs_of, succeed, survivor
from reliability.grouping.summing import sum_up
from reliability.grouping.ties import Member, MemberId, MemberKind, Tie
from reliability.models import Incident, NodeFault, Outage, StoredTie, Verdict

MODELS: Mapping[MemberKind, type[Verdict | NodeFault | Outage]] = {
    MemberKind.VERDICT: Verdict,
    MemberKind.FAULT: NodeFault,
    MemberKind.OUTAGE: Outage,
}


def place(cluster_id: int, members: Sequence[Member]) -> None:
    """Call it with their jobs and nodes locked. A member that is gone, or needs no incident, comes with no ties."""
    stored = lock_and_read(cluster_id, members)
    touched = {pk for its in stored.incidents.values() for pk in its}
    changed = [member for member in members if member != stored.members.get(member.id, Member(member.id, ()))]
    continuing = row_continuations(cluster_id, [member for member in changed if member.id not in stored.members])
    _store(cluster_id, [member for member in changed if member.id in continuing], continuing)
    _move(continuing)
    touched.update(continuing.values())
    opened: list[int] = []
    if changed := [member for member in changed if member.id not in continuing]:
        opened = _regroup(cluster_id, changed, stored, touched)
    sum_up(cluster_id, touched, opened)


def _regroup(cluster_id: int, changed: Sequence[Member], stored: Stored, touched: set[int]) -> list[int]:
    """Adds the incidents concerned to `touched`, and returns the ids of those that `sum_up` is to open."""
    groups, excused = partition(neighbourhood(cluster_id, changed, stored))
    returning = _returning([member.id for member in changed if member.ties and member.id not in stored.members])
    incidents = _carry_on(groups, {**stored.incidents, **returning})
    new = [group for group in groups if group not in incidents]
    opened = new_ids(Incident, len(new))
    incidents.update(zip(new, opened, strict=True))
    now = {member.id: incidents[group] for group in groups for member in group.members}
    moved = {member: pk for member, pk in now.items() if stored.incidents.get(member) != {pk}}
    rewritten = {member: stored.members[member] for member in moved if member in stored.members}
    rewritten.update((member.id, member) for member in changed)

    for rows in ties_of(member for member in rewritten if member in stored.members):
        rows.delete()
    _move(moved)
    _store(cluster_id, rewritten.values(), now)
    _release([member.id for member in changed if not member.ties])
    for kind, ids in by_kind(member for member in now if member.kind is MemberKind.FAULT):
        shared = [pk for pk in ids if (kind, pk) in excused]
        NodeFault.objects.filter(pk__among=ids, excused=True).exclude(pk__among=shared).update(excused=False)
        NodeFault.objects.filter(pk__among=shared, excused=False).update(excused=True)
    touched.update(now.values(), *stored.incidents.values())
    return opened


def _returning(members: Sequence[MemberId]) -> dict[MemberId, set[int]]:
    """Withdrawing the override that emptied an incident brings that incident back."""
    former = {
        MemberId(kind, pk): incident
        for kind, ids in by_kind(members)
        for pk, incident in MODELS[kind].objects.filter(pk__among=ids).values_list("pk", "former_incident_id")
        if incident
    }
    lock_incidents(former.values())
    empty = Incident.objects.filter(retracted=True, merged_into=None).in_bulk(set(former.values()))
    return {member: {incident} for member, incident in former.items() if incident in empty}


def _carry_on(groups: Sequence[Group], was_in: Mapping[MemberId, set[int]]) -> dict[Group, int]:
    heirs = heirs_of(groups, was_in)
    claims = defaultdict(list)
    for pk, incident in Incident.objects.filter(merged_into=None).in_bulk(list(heirs)).items():
        claims[heirs[pk]].append(incident)
    carried = {}
    for group, claimed in claims.items():
        heir = survivor(group, claimed)
        carried[group] = heir.pk
        for old in claimed:
            if old is not heir:
                succeed(old, heir)
    return carried


def _move(incidents: Mapping[MemberId, int]) -> None:
    for kind, ids in by_kind(incidents):
        update_rows(MODELS[kind], ["incident"], ((pk, incidents[MemberId(kind, pk)]) for pk in ids))


def _release(members: Sequence[MemberId]) -> None:
    for kind, ids in by_kind(members):
        MODELS[kind].objects.filter(pk__among=ids).update(former_incident_id=F("incident"), incident=None, pinned=False)


def _store(cluster_id: int, members: Iterable[Member], incidents: Mapping[MemberId, int]) -> None:
    rows = (
        (cluster_id, *member.id, incidents[member.id], member.pin is not None, *tie)
        for member in members
        for tie in member.ties
    )
    insert_rows(StoredTie, ("cluster", "member_kind", "member_id", "incident_id", "pinned", *Tie._fields), rows)
