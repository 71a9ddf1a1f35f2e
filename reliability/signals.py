"""The receivers of the signals that `ingest` sends."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from django.dispatch import receiver

from ingest.bulk import update_rows
from ingest.outbox.entries import enqueue
from ingest.signals import ImportedChanges, changes_imported, states_moved, zone_changed
from reliability.incidents.keys import MemberKind
from reliability.incidents.neighbours import lock_incidents
from reliability.models import AuditEntry, NodeFault, Note, Outage, OutageEdit, Override, StoredTie, Verdict
from reliability.runs.updates import rebuild_runs
from reliability.unexplained import reset_unexplained_lines
from reliability.verdicts import add_clean_verdicts, update_verdicts


@receiver(changes_imported)
def queue_next_stages(news: ImportedChanges, **_: Any) -> None:
    cluster_id, heirs = news.cluster_id, set(news.merged.values())
    _move_to_merge_targets(news.merged)
    clean = add_clean_verdicts(cluster_id, set(news.attempt_ids) - heirs)
    enqueue("reliability.tasks.update_runs", cluster_id, {*news.attempt_ids, *heirs, *news.merged})
    if others := heirs.union(news.attempt_ids).difference(clean):
        update_verdicts(cluster_id, others)
        reset_unexplained_lines(cluster_id, others)
    enqueue("reliability.tasks.derive_outages", cluster_id, {*news.state_node_ids, *news.inventory_node_ids})
    enqueue("reliability.tasks.group_nodes", cluster_id, news.node_ids)


def _move_to_merge_targets(heirs: Mapping[int, int]) -> None:
    """What people said of an attempt that turned out to be another passes to that other."""
    lock_incidents(set(Verdict.objects.filter(pk__among=heirs.keys()).values_list("incident", flat=True)) - {None})
    for attempt, heir in heirs.items():
        for model in (Override, Note, AuditEntry, NodeFault):
            model.objects.filter(attempt=attempt).update(attempt=heir)
        # The heir then seems to have been in both incidents, and regrouping merges them or retracts one.
        StoredTie.objects.filter(member_kind=MemberKind.VERDICT, member_id=attempt).update(member_id=heir)
        if pinned := Verdict.objects.filter(pk=attempt, pinned=True).first():
            Verdict.objects.filter(pk=heir, pinned=False).update(pinned=True, incident=pinned.incident_id)


@receiver(zone_changed)
def rebuild_rollups(cluster_id: int, **_: Any) -> None:
    """The rollups are by the days of the old zone."""
    rebuild_runs(cluster_id)


@receiver(states_moved)
def move_outages(moved: Mapping[int, Mapping[datetime, datetime]], **_: Any) -> None:
    """An outage, and a reviewer's correction to one, are known by their start. So they go where their records went."""
    outages = Outage.objects.filter(node__among=moved.keys()).values_list("pk", "node", "start", "end")
    rows = [
        (pk, new, end and end + (new - start)) for pk, node, start, end in outages if (new := moved[node].get(start))
    ]
    update_rows(Outage, ["start", "end"], rows)
    edits = OutageEdit.objects.filter(node__among=moved.keys()).values_list("pk", "node", "corrects")
    update_rows(OutageEdit, ["corrects"], [(pk, moved[node][at]) for pk, node, at in edits if at and at in moved[node]])
