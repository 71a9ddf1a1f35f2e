"""The assignment of groups of members to incidents, which keeps the incidents' ids stable."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set

from django.db.models import F

from ingest.bulk import insert_rows, new_ids, update_rows
from reliability import audit
from reliability.audit import Actor
from reliability.incidents.groups import MemberGroup, partition
from reliability.incidents.keys import GroupingKey, GroupMember, MemberId, MemberKind
from reliability.incidents.neighbours import (
    StoredGrouping,
    by_kind,
    lock_and_read,
    lock_incidents,
    neighbourhood,
    series_continuations,
    stored_keys_of,
)
from reliability.incidents.summaries import update_summaries
from reliability.models import Incident, IncidentAttempt, IncidentOutage, NodeFault, StoredGroupingKey

MERGED_FIELDS = ("assignee", "ticket", "fix", "follow_up")

MEMBER_MODELS: Mapping[MemberKind, type[IncidentAttempt | NodeFault | IncidentOutage]] = {
    MemberKind.VERDICT: IncidentAttempt,
    MemberKind.FAULT: NodeFault,
    MemberKind.OUTAGE: IncidentOutage,
}


def assign_incidents(cluster_id: int, members: Sequence[GroupMember]) -> None:
    """Put changed members into incidents, and regroup their neighbours.

    Call it with their jobs and nodes locked. A member that is deleted, or needs no incident, is passed with no keys.
    """
    stored = lock_and_read(cluster_id, members)
    touched = {pk for own in stored.incidents.values() for pk in own}
    changed = [member for member in members if member != stored.members.get(member.id, GroupMember(member.id, ()))]
    continuing = series_continuations(cluster_id, [member for member in changed if member.id not in stored.members])
    _store_keys(cluster_id, [member for member in changed if member.id in continuing], continuing)
    _set_incidents(continuing)
    touched.update(continuing.values())
    opened: list[int] = []
    if changed := [member for member in changed if member.id not in continuing]:
        opened = _regroup(cluster_id, changed, stored, touched)
    update_summaries(cluster_id, touched, opened)


def merge_into(old: Incident, target: Incident, actor: Actor | None = None, reason: str = "") -> None:
    """Move an incident's notes and history to the target, and redirect its address.

    The target also takes the assignee, ticket and fix if it has none, and the follow-up.
    """
    before = {name: str(getattr(target, name) or "") for name in (*MERGED_FIELDS, "status")}
    for name in MERGED_FIELDS:
        setattr(target, name, getattr(target, name) or getattr(old, name))
    if old.follow_up not in target.follow_up:
        target.follow_up += f"\n{old.follow_up}"
    if target.follow_up != before["follow_up"]:
        target.follow_up_done = old.follow_up_done and (target.follow_up_done or not before["follow_up"])
    if target.status == Incident.Status.OPEN and old.status == Incident.Status.ACKNOWLEDGED:
        target.status = old.status
    changes = audit.differences(before, {name: str(getattr(target, name) or "") for name in before})
    if changes:
        target.revision += 1
        target.save(update_fields=[*before, "follow_up_done", "revision"])
    old.notes.update(incident=target)
    if old.audit.update(incident=target, revision=None) or actor:
        ticket = f" Its ticket was {old.ticket}" if old.ticket not in ("", target.ticket) else ""
        summary = f"Merged incident {old.pk} into incident {target.pk}.{ticket}"
        reason = reason if actor else "They turned out to be one fault."
        audit.record(actor, "incident.merged", summary, reason=reason, changes=changes, incident=target)
    Incident.objects.filter(merged_into=old).update(merged_into=target)
    Incident.objects.filter(pk=old.pk).update(merged_into=target)


def _successor_groups(groups: Sequence[MemberGroup], was_in: Mapping[MemberId, Set[int]]) -> dict[int, MemberGroup]:
    """The group that takes over each incident: the one pinned to it, else with its outage or most attempts."""
    shares: dict[int, dict[MemberGroup, Counter[MemberKind]]] = defaultdict(lambda: defaultdict(Counter))
    for group in groups:
        for member in group.members:
            for incident in was_in.get(member.id, ()):
                shares[incident][group][member.id.kind] += 1
    order = (MemberKind.OUTAGE, MemberKind.VERDICT, MemberKind.FAULT)
    successors = {pk: max(own, key=lambda group: [own[group][kind] for kind in order]) for pk, own in shares.items()}
    return successors | {group.pin: group for group in groups if group.pin}


def _merge_target(group: MemberGroup, incidents: Sequence[Incident]) -> Incident:
    """Choose the incident whose id people are likeliest to know."""
    return min(incidents, key=lambda one: (one.pk != group.pin, one.retracted, one.revision == 1, one.pk))


def _regroup(cluster_id: int, changed: Sequence[GroupMember], stored: StoredGrouping, touched: set[int]) -> list[int]:
    """Adds the incidents concerned to `touched`, and returns the ids of those that `update_summaries` is to open."""
    groups, in_shared_faults = partition(neighbourhood(cluster_id, changed, stored))
    returning = _former_incidents([member.id for member in changed if member.keys and member.id not in stored.members])
    incidents = _reuse_incidents(groups, {**stored.incidents, **returning})
    new = [group for group in groups if group not in incidents]
    opened = new_ids(Incident, len(new))
    incidents.update(zip(new, opened, strict=True))
    assigned = {member.id: incidents[group] for group in groups for member in group.members}
    moved = {member: pk for member, pk in assigned.items() if stored.incidents.get(member) != {pk}}
    rewritten = {member: stored.members[member] for member in moved if member in stored.members}
    rewritten.update((member.id, member) for member in changed)

    for rows in stored_keys_of(member for member in rewritten if member in stored.members):
        rows.delete()
    _set_incidents(moved)
    _store_keys(cluster_id, rewritten.values(), assigned)
    _remove_from_incidents([member.id for member in changed if not member.keys])
    for kind, ids in by_kind(member for member in assigned if member.kind is MemberKind.FAULT):
        shared = [pk for pk in ids if (kind, pk) in in_shared_faults]
        NodeFault.objects.filter(pk__among=ids, is_shared=True).exclude(pk__among=shared).update(is_shared=False)
        NodeFault.objects.filter(pk__among=shared, is_shared=False).update(is_shared=True)
    touched.update(assigned.values(), *stored.incidents.values())
    return opened


def _former_incidents(members: Sequence[MemberId]) -> dict[MemberId, set[int]]:
    """Withdrawing the override that emptied an incident brings that incident back."""
    former = {
        MemberId(kind, pk): incident
        for kind, ids in by_kind(members)
        for pk, incident in MEMBER_MODELS[kind].objects.filter(pk__among=ids).values_list("pk", "former_incident_id")
        if incident
    }
    lock_incidents(former.values())
    empty = Incident.objects.filter(retracted=True, merged_into=None).in_bulk(set(former.values()))
    return {member: {incident} for member, incident in former.items() if incident in empty}


def _reuse_incidents(groups: Sequence[MemberGroup], was_in: Mapping[MemberId, set[int]]) -> dict[MemberGroup, int]:
    """Give groups their members' previous incidents, and merge the incidents that end up in one group."""
    successors = _successor_groups(groups, was_in)
    candidates = defaultdict(list)
    for pk, incident in Incident.objects.filter(merged_into=None).in_bulk(list(successors)).items():
        candidates[successors[pk]].append(incident)
    reused = {}
    for group, incidents in candidates.items():
        target = _merge_target(group, incidents)
        reused[group] = target.pk
        for old in incidents:
            if old is not target:
                merge_into(old, target)
    return reused


def _set_incidents(incidents: Mapping[MemberId, int]) -> None:
    for kind, ids in by_kind(incidents):
        update_rows(MEMBER_MODELS[kind], ["incident"], ((pk, incidents[MemberId(kind, pk)]) for pk in ids))


def _remove_from_incidents(members: Sequence[MemberId]) -> None:
    for kind, ids in by_kind(members):
        MEMBER_MODELS[kind].objects.filter(pk__among=ids).update(
            former_incident_id=F("incident"), incident=None, pinned=False
        )


def _store_keys(cluster_id: int, members: Iterable[GroupMember], incidents: Mapping[MemberId, int]) -> None:
    rows = (
        (cluster_id, *member.id, incidents[member.id], member.pin is not None, *key)
        for member in members
        for key in member.keys
    )
    insert_rows(
        StoredGroupingKey, ("cluster", "member_kind", "member_id", "incident_id", "pinned", *GroupingKey._fields), rows
    )
