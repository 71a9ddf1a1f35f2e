"""The reports that are made automatically: each cluster's weekly report, and the demo cluster's."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime, time, timedelta

from django.core.exceptions import ValidationError
from django.utils import timezone

from ingest.locks import lock_keys
from ingest.models import Cluster
from ingest.outbox.claims import atomic
from ingest.outbox.entries import enqueue
from reliability import audit
from reliability.audit import Actor
from reliability.demo import RETRY_DELAY, REVIEWER
from reliability.figures.targets import set_targets, targets_of
from reliability.figures.types import Targets
from reliability.metrics.intervals import week_of
from reliability.models import Report, ReportSchedule
from reliability.pending_updates import is_updating
from reliability.reports.content import ReportContent, compile_content
from reliability.reports.drafts import comment, draft, known_account, publish
from reliability.review.validation import ConflictError

DRAFTED_AT = time(6)  # on Monday, local time; by then Sunday night's records have arrived
# After downtime, collectors need a while to send what they have spooled.
PUBLISHED_AFTER = timedelta(hours=1)
MAX_WAIT_FOR_ROLLUPS = timedelta(hours=6)
WEEK = timedelta(7)
Mode = ReportSchedule.Mode

WEEKS_PUBLISHED = 3
DEMO_TARGETS = Targets(goodput=0.95, mtbf_gpu_hours=15_000, mttr_hours=12)


def schedules_of(clusters: Iterable[Cluster]) -> list[ReportSchedule]:
    """A schedule starts with the week in which its cluster was added, so imported history is not reported on."""
    stored = ReportSchedule.objects.select_related("cluster").in_bulk()
    return [stored.get(cluster.pk) or _default_schedule(cluster) for cluster in clusters]


def next_draft_at(schedule: ReportSchedule) -> datetime:
    return datetime.combine(schedule.next_week + WEEK, DRAFTED_AT, schedule.cluster.zone)


def set_schedule(actor: Actor, cluster: Cluster, mode: str, accounts: Sequence[str] | None = None) -> bool:
    """Returns whether it changed. Without `accounts`, the accounts that get reports of their own stay as they are."""
    if mode not in Mode.values:
        raise ValidationError(f"`mode` is one of {', '.join(Mode.values)}.")
    with atomic():
        lock_keys(cluster.pk, "report schedule")
        [schedule] = schedules_of([cluster])
        before = {"mode": schedule.mode, "accounts": schedule.accounts}
        if accounts is not None:
            schedule.accounts = sorted({known_account(cluster, account, "accounts") for account in accounts} - {""})
        schedule.mode = mode
        if changes := audit.differences(before, {"mode": mode, "accounts": schedule.accounts}):
            summary = f"Changed the schedule of the weekly reports of {cluster}."
            audit.record(actor, "report.scheduled", summary, changes=changes, cluster_id=cluster.pk)
        schedule.save()
        if mode != Mode.PUBLISH:
            Report.objects.filter(cluster=cluster).update(publish_at=None)
    return bool(changes)


def issue_weekly_reports(cluster_id: int) -> None:
    cluster, now = Cluster.objects.get(pk=cluster_id), timezone.now()
    if next_draft_at(*schedules_of([cluster])) <= now:
        with atomic():
            lock_keys(cluster_id, "report schedule")
            _draft_due_weeks(cluster, now)
    due = Report.objects.filter(cluster=cluster, publish_at__lte=now)
    for report in due:
        content = compile_content(cluster, report.window, report.account)
        if content.figures.coverage.updating and now < report.created_at + MAX_WAIT_FOR_ROLLUPS:
            continue
        with suppress(ConflictError), atomic():  # a person may publish or discard the report at the same moment
            if due.filter(pk=report.pk).exists():
                publish(None, report, content)


def simulate_reports(cluster_id: int) -> None:
    """Set the demo cluster's targets, publish its last whole weeks, and draft its current week."""
    cluster = Cluster.objects.get(pk=cluster_id)
    if is_updating(cluster):
        enqueue("reliability.tasks.report_on_demo", cluster_id, not_before=timezone.now() + RETRY_DELAY)
        return
    if targets_of(cluster) == Targets():
        set_targets(REVIEWER, cluster, DEMO_TARGETS)
    for ago in range(WEEKS_PUBLISHED, -1, -1):
        week = week_of(cluster.created_at.date() - timedelta(weeks=ago), cluster.zone)
        content = compile_content(cluster, week) if ago else None
        with atomic():
            report, is_new = draft(REVIEWER, cluster, week)
            if is_new and content:
                comment(REVIEWER, report, _commentary(content))
                publish(REVIEWER, report, content)


def _draft_due_weeks(cluster: Cluster, now: datetime) -> None:
    """Draft every week that was missed. Only the newest draft is published automatically."""
    [schedule] = schedules_of([cluster])
    while next_draft_at(schedule) <= now:
        week = week_of(schedule.next_week, cluster.zone)
        schedule.next_week += WEEK
        if schedule.mode == Mode.OFF:
            continue
        for account in ("", *schedule.accounts):
            report, _ = draft(None, cluster, week, account)
            # A reissue is a person's work in progress.
            untouched = not report.published_at and report.issue == 1
            if schedule.mode == Mode.PUBLISH and untouched and next_draft_at(schedule) > now:
                report.publish_at = now + PUBLISHED_AFTER
                report.save(update_fields=["publish_at"])
    schedule.save()


def _default_schedule(cluster: Cluster) -> ReportSchedule:
    """The simulated cluster gets no new jobs, so its schedule is off until someone tries it."""
    day, mode = cluster.created_at.astimezone(cluster.zone).date(), Mode.OFF if cluster.simulated else Mode.DRAFT
    return ReportSchedule(cluster=cluster, mode=mode, next_week=day - timedelta(day.weekday()))


def _commentary(content: ReportContent) -> str:
    if not content.incidents:
        return "A quiet week."
    worst = content.incidents[0]
    return (
        f"The incident to learn from is **#{worst.id}**, which cost {worst.gpu_hours_lost:,.0f} GPU-hours.\n\n"
        "- Nodes that are back from repair get a burn-in before they take a large run.\n"
        "- Owners of large runs: please compare your checkpoint interval with the advice on your run's page."
    )
