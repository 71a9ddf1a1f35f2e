"""Hearing from `ingest`."""

from collections.abc import Mapping
from typing import Any

from django.dispatch import receiver

from ingest.outbox.entries import enqueue
from ingest.signals import News, news_arrived
from reliability.grouping.neighbours import lock_incidents
from reliability.grouping.ties import MemberKind
from reliability.models import AuditEntry, NodeFault, Note, Override, StoredTie, Verdict
from reliability.unexplained import look_again
from reliability.verdicts import add_clean_verdicts, renew_verdicts


@receiver(news_arrived)
def take_news(news: News, **_: Any) -> None:
    cluster_id, heirs = news.cluster_id, set(news.merged.values())
    _bequeath(news.merged)
    clean = add_clean_verdicts(cluster_id, set(news.attempt_ids) - heirs)
    enqueue("reliability.tasks.update_runs", cluster_id, {*news.attempt_ids, *heirs, *news.merged})
    if others := heirs.union(news.attempt_ids).difference(clean):
        renew_verdicts(cluster_id, others)
        look_again(cluster_id, others)
    enqueue("reliability.tasks.derive_outages", cluster_id, {*news.state_node_ids, *news.inventory_node_ids})
    enqueue("reliability.tasks.group_nodes", cluster_id, news.node_ids)


def _bequeath(heirs: Mapping[int, int]) -> None:
    """What people said of an attempt that turned out to be another passes to that other."""
    lock_incidents(set(Verdict.objects.filter(pk__among=heirs.keys()).values_list("incident", flat=True)) - {None})
    for attempt, heir in heirs.items():
        for model in (Override, Note, AuditEntry, NodeFault):
            model.objects.filter(attempt=attempt).update(attempt=heir)
        # The heir then seems to have been in both incidents, and regrouping merges them or retracts one.
        StoredTie.objects.filter(member_kind=MemberKind.VERDICT, member_id=attempt).update(member_id=heir)
        if pinned := Verdict.objects.filter(pk=attempt, pinned=True).first():
            Verdict.objects.filter(pk=heir, pinned=False).update(pinned=True, incident=pinned.incident_id)
