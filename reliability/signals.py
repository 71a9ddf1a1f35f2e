"""The receivers of the signals that `ingest` and Django send."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from django.apps import AppConfig
from django.db.models.signals import post_migrate, pre_delete, pre_migrate
from django.dispatch import receiver

from ingest.bulk import update_rows
from ingest.models import Cluster
from ingest.outbox.entries import enqueue
from ingest.signals import ImportedChanges, changes_imported, states_moved, zone_changed
from reliability.incidents.grouping import COPIED_FIELDS
from reliability.incidents.keys import MemberKind
from reliability.incidents.neighbours import lock_incidents
from reliability.models import (
    AuditEntry,
    Change,
    IncidentAttempt,
    NodeFault,
    Note,
    Outage,
    OutageEdit,
    Override,
    StoredGroupingKey,
    Verdict,
)
from reliability.polling.log import note_merges
from reliability.polling.triggers import drop_triggers, install_triggers
from reliability.runs.updates import rebuild_runs
from reliability.unexplained_errors import reset_unexplained_lines
from reliability.verdicts import add_clean_verdicts, update_verdicts
from reliability.webhooks.announcements import pass_on_announcements


@receiver(changes_imported)
def queue_next_stages(changes: ImportedChanges, **_: Any) -> None:
    cluster_id, targets = changes.cluster_id, set(changes.merged.values())
    if changes.merged:
        _move_to_merge_targets(changes.merged)
        pass_on_announcements(changes.merged)
        note_merges(cluster_id, changes.merged)
    clean = add_clean_verdicts(cluster_id, set(changes.attempt_ids) - targets)
    enqueue("reliability.tasks.update_runs", cluster_id, {*changes.attempt_ids, *targets, *changes.merged})
    if others := targets.union(changes.attempt_ids).difference(clean):
        update_verdicts(cluster_id, others)
        reset_unexplained_lines(cluster_id, others)
    _pass_on_incidents(changes.merged)
    enqueue("reliability.tasks.derive_outages", cluster_id, {*changes.state_node_ids, *changes.inventory_node_ids})
    enqueue("reliability.tasks.group_nodes", cluster_id, changes.node_ids)


@receiver(zone_changed)
def rebuild_rollups(cluster_id: int, **_: Any) -> None:
    """The rollups are by the days of the old zone."""
    rebuild_runs(cluster_id)


@receiver(states_moved)
def move_outages(moved: Mapping[int, Mapping[datetime, datetime]], **_: Any) -> None:
    """Outages and their corrections are matched by start time, so they move when their records are redated."""
    outages = Outage.objects.filter(node__among=moved.keys()).values_list("pk", "node", "start", "end")
    rows = [
        (pk, new, end and end + (new - start)) for pk, node, start, end in outages if (new := moved[node].get(start))
    ]
    update_rows(Outage, ["start", "end"], rows)
    edits = OutageEdit.objects.filter(node__among=moved.keys()).values_list("pk", "node", "original_start")
    update_rows(
        OutageEdit, ["original_start"], [(pk, moved[node][at]) for pk, node, at in edits if at and at in moved[node]]
    )


@receiver(pre_delete, sender=Cluster)
def delete_changes(instance: Cluster, **_: Any) -> None:
    """A change may be of several clusters, so it has no key to cascade from."""
    Change.objects.filter(pk__in=instance.audit.values("change")).only("pk").delete()


@receiver(pre_migrate)
def clear_way_for_migrations(sender: AppConfig, **_: Any) -> None:
    if sender.name == "reliability":
        drop_triggers()


@receiver(post_migrate)
def log_changes_again(sender: AppConfig, **_: Any) -> None:
    if sender.name == "reliability":
        install_triggers()


def _move_to_merge_targets(merged: Mapping[int, int]) -> None:
    """When two attempts turn out to be one, move the overrides, notes and faults to the attempt that remains."""
    lock_incidents(IncidentAttempt.objects.filter(pk__among=merged.keys()).values_list("incident", flat=True))
    for attempt, target in merged.items():
        for model in (Override, Note, AuditEntry, NodeFault):
            model.objects.filter(attempt=attempt).update(attempt=target)
        # The target then seems to have been in both incidents, and regrouping merges them or retracts one.
        StoredGroupingKey.objects.filter(member_kind=MemberKind.VERDICT, member_id=attempt).update(member_id=target)


def _pass_on_incidents(merged: Mapping[int, int]) -> None:
    """A merge target takes the merged attempt's incident if it has none, or if a reviewer pinned only that attempt."""
    for old in IncidentAttempt.objects.filter(pk__among=merged.keys(), incident__isnull=False) if merged else ():
        verdict = Verdict.objects.filter(pk=merged[old.pk])
        # Even a target without a fault has to be grouped, since it now holds the merged attempt's keys.
        if verdict.update(needs_grouping=True):
            copied = dict(verdict.values(*COPIED_FIELDS).get())
            target, _ = IncidentAttempt.objects.get_or_create(pk=merged[old.pk], defaults=copied)
            if target.incident_id is None or (old.pinned and not target.pinned):
                IncidentAttempt.objects.filter(pk=target.pk).update(incident=old.incident_id, pinned=old.pinned)
