"""Hearing from `ingest`."""

from collections.abc import Mapping
from typing import Any

from django.dispatch import receiver

from ingest.signals import News, news_arrived
from reliability.grouping.requests import request_regrouping
from reliability.grouping.ties import MemberKind
from reliability.models import AuditEntry, NodeFault, Note, Override, StoredTie, Verdict
from reliability.outages.requests import request_outages
from reliability.tally.requests import request_tally
from reliability.unexplained import look_again
from reliability.verdicts import add_clean_verdicts, renew_verdicts


@receiver(news_arrived)
def take_news(news: News, **_: Any) -> None:
    cluster_id, heirs = news.cluster_id, set(news.merged.values())
    _bequeath(news.merged)
    clean = add_clean_verdicts(cluster_id, set(news.attempt_ids) - heirs)
    request_tally(cluster_id, [*clean, *news.merged])
    if others := heirs.union(news.attempt_ids).difference(clean):
        renew_verdicts(cluster_id, others)
        look_again(cluster_id, others)
    request_outages(cluster_id, {*news.state_node_ids, *news.inventory_node_ids})
    request_regrouping(cluster_id, node_ids=news.node_ids)


def _bequeath(heirs: Mapping[int, int]) -> None:
    """What people said of an attempt that turned out to be another passes to that other."""
    for attempt, heir in heirs.items():
        for model in (Override, Note, AuditEntry, NodeFault):
            model.objects.filter(attempt=attempt).update(attempt=heir)
        # The heir then seems to have been in both incidents, and regrouping merges them or retracts one.
        StoredTie.objects.filter(member_kind=MemberKind.VERDICT, member_id=attempt).update(member_id=heir)
        if pinned := Verdict.objects.filter(pk=attempt, pinned=True).first():
            Verdict.objects.filter(pk=heir, pinned=False).update(pinned=True, incident=pinned.incident_id)
