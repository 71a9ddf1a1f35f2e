"""The assignment of groups of members to incidents, which keeps the incidents' ids stable."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import NamedTuple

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


class OverriddenIncidents(NamedTuple):
    """The incidents that must keep their number, ticket and notes through an override and its withdrawal."""

    left: int | None  # the attempts were in it; if they all join another, it is kept empty for their return
    returning: Mapping[MemberId, int]  # the incident that each attempt was in before its withdrawn override


NO_OVERRIDE = OverriddenIncidents(None, {})


def assign_incidents(
    cluster_id: int, members: Sequence[GroupMember], overridden: OverriddenIncidents = NO_OVERRIDE
) -> None:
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
        opened = _regroup(cluster_id, changed, stored, touched, overridden)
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


def _successor_groups(
    groups: Sequence[MemberGroup], was_in: Mapping[MemberId, Set[int]], changed: Set[MemberId]
) -> dict[int, MemberGroup]:
    """The group that takes over each incident, so that its ticket stays with its fault.

    That is the group which is pinned to it, else the group with its outage, else with most that has not changed.
    """
    shares: dict[int, dict[MemberGroup, list[MemberId]]] = defaultdict(lambda: defaultdict(list))
    for group in groups:
        for member in group.members:
            for incident in was_in.get(member.id, ()):
                shares[incident][group].append(member.id)

    def weight(share: Sequence[MemberId]) -> list[int]:
        every, same = Counter(one.kind for one in share), Counter(one.kind for one in share if one not in changed)
        outage, fault, verdict = MemberKind.OUTAGE, MemberKind.FAULT, MemberKind.VERDICT
        return [every[outage], same[fault], same[verdict], every[verdict], every[fault]]

    successors = {pk: max(own, key=lambda group: weight(own[group])) for pk, own in shares.items()}
    return successors | {group.pin: group for group in groups if group.pin}


def _merge_target(group: MemberGroup, incidents: Sequence[Incident], homes: Set[int]) -> Incident:
    """Choose the incident whose id people are likeliest to know, and whose status a person has set."""

    def rank(one: Incident) -> tuple[int, ...]:
        untouched = one.revision == 1, one.revision > 1 and bool(one.auto_resolution)
        return one.pk != group.pin, one.pk not in homes, one.retracted, *untouched, one.pk

    return min(incidents, key=rank)


def _regroup(
    cluster_id: int,
    changed: Sequence[GroupMember],
    stored: StoredGrouping,
    touched: set[int],
    overridden: OverriddenIncidents,
) -> list[int]:
    """Adds the incidents concerned to `touched`, and returns the ids of those that `update_summaries` is to open."""
    groups, in_shared_faults = partition(neighbourhood(cluster_id, changed, stored))
    former = _former_incidents([member.id for member in changed if member.keys and member.id not in stored.members])
    was_in = dict(stored.incidents)
    for member, pk in _still_empty({**former, **overridden.returning}).items():
        was_in[member] = {*was_in.get(member, ()), pk}
    incidents = _reuse_incidents(groups, was_in, {member.id for member in changed}, overridden)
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
        if shared:
            NodeFault.objects.filter(pk__among=shared, is_shared=False).update(is_shared=True)
    touched.update(assigned.values(), *stored.incidents.values())
    return opened


def _former_incidents(members: Sequence[MemberId]) -> dict[MemberId, int]:
    return {
        MemberId(kind, pk): incident
        for kind, ids in by_kind(members)
        for pk, incident in MEMBER_MODELS[kind].objects.filter(pk__among=ids).values_list("pk", "former_incident_id")
        if incident
    }


def _still_empty(former: Mapping[MemberId, int]) -> dict[MemberId, int]:
    """A member that returns to an incident which it had left empty brings that incident back."""
    lock_incidents(former.values())
    empty = Incident.objects.filter(retracted=True, merged_into=None).in_bulk(set(former.values()))
    return {member: incident for member, incident in former.items() if incident in empty}


def _reuse_incidents(
    groups: Sequence[MemberGroup],
    was_in: Mapping[MemberId, set[int]],
    changed: Set[MemberId],
    overridden: OverriddenIncidents,
) -> dict[MemberGroup, int]:
    """Give groups their members' previous incidents, and merge the incidents that end up in one group."""
    successors, homes = _successor_groups(groups, was_in, changed), set(overridden.returning.values())
    is_vacated = all(member in changed for member, own in was_in.items() if overridden.left in own)
    candidates = defaultdict(list)
    for pk, incident in Incident.objects.filter(merged_into=None).in_bulk(list(successors)).items():
        candidates[successors[pk]].append(incident)
    reused = {}
    for group, incidents in candidates.items():
        others = [one for one in incidents if one.pk != overridden.left]
        joined = others if others and is_vacated and group.pin != overridden.left else incidents
        target = _merge_target(group, joined, homes)
        reused[group] = target.pk
        for old in joined:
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
