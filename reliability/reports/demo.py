"""The simulated cluster's reports: its last whole weeks, published, and the week in hand as a draft."""

from datetime import timedelta

from django.utils import timezone

from ingest.models import Cluster
from ingest.outbox.claims import atomic
from ingest.outbox.entries import enqueue
from reliability.demo import LOOK_AGAIN, REVIEWER
from reliability.metrics.periods import week_of
from reliability.reports.compiling import compile_content
from reliability.reports.content import ReportContent
from reliability.reports.issuing import comment, draft, publish
from reliability.updating import is_updating

WEEKS_PUBLISHED = 3


def simulate_reports(cluster_id: int) -> None:
    cluster = Cluster.objects.get(pk=cluster_id)
    if is_updating(cluster):
        enqueue("reliability.tasks.report_on_demo", cluster_id, not_before=timezone.now() + LOOK_AGAIN)
        return
    for ago in range(WEEKS_PUBLISHED, -1, -1):
        week = week_of(cluster.created_at.date() - timedelta(weeks=ago), cluster.zone)
        content = compile_content(cluster, week) if ago else None
        with atomic():
            report, is_new = draft(REVIEWER, cluster, week)
            if is_new and content:
                comment(REVIEWER, report, _commentary(content))
                publish(REVIEWER, report, content)


def _commentary(content: ReportContent) -> str:
    if not content.incidents:
        return "A quiet week."
    worst = content.incidents[0]
    return (
        f"The incident to learn from is **number {worst.id}**, which cost {worst.gpu_hours_lost:,.0f} GPU-hours.\n\n"
        "- Nodes that are back from repair get a burn-in before they take a large run.\n"
        "- Owners of large runs: please compare your checkpoint interval with the advice on your run's page."
    )
