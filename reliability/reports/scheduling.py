"""Each cluster's week gets one report, on Monday morning by its own clock."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime, time, timedelta

from django.core.exceptions import ValidationError
from django.utils import timezone

from ingest.locks import lock_keys
from ingest.models import Cluster
from ingest.outbox.claims import atomic
from reliability import audit
from reliability.audit import Actor
from reliability.metrics.periods import week_of
from reliability.models import Report, ReportSchedule
from reliability.reports.compiling import compile_content
from reliability.reports.issuing import draft, publish
from reliability.review.refusals import ConflictError

DRAFTED_AT = time(6)  # by then Sunday night's records have come
# After downtime, collectors need a while to send what they have spooled.
PUBLISHED_AFTER = timedelta(hours=1)
LONGEST_WAIT_FOR_TALLY = timedelta(hours=6)
WEEK = timedelta(7)
Mode = ReportSchedule.Mode


def schedules_of(clusters: Iterable[Cluster]) -> list[ReportSchedule]:
    """A schedule starts with the week in which its cluster was added, so imported history is not reported on."""
    stored = ReportSchedule.objects.select_related("cluster").in_bulk()
    return [
        stored.get(one.pk) or ReportSchedule(cluster=one, next_week=_monday_of(one.created_at, one)) for one in clusters
    ]


def next_draft_at(schedule: ReportSchedule) -> datetime:
    return datetime.combine(schedule.next_week + WEEK, DRAFTED_AT, schedule.cluster.zone)


def set_mode(actor: Actor, cluster: Cluster, mode: str) -> ReportSchedule:
    if cluster.simulated:
        raise ValidationError("The simulated cluster gets no new evidence, so it has no weekly schedule.")
    if mode not in Mode.values:
        raise ValidationError(f"`mode` is one of {', '.join(Mode.values)}.")
    with atomic():
        lock_keys(cluster.pk, "report schedule")
        [schedule] = schedules_of([cluster])
        if mode != schedule.mode:
            summary, changes = f"Set the weekly report of {cluster} to {mode}.", {"mode": [schedule.mode, mode]}
            audit.record(actor, "report.scheduled", summary, changes=changes, cluster_id=cluster.pk)
        schedule.mode = mode
        schedule.save()
        if mode != Mode.PUBLISH:
            Report.objects.filter(cluster=cluster).update(publish_at=None)
    return schedule


def issue_weekly_reports(cluster_id: int) -> None:
    cluster, now = Cluster.objects.get(pk=cluster_id), timezone.now()
    if not cluster.simulated and next_draft_at(*schedules_of([cluster])) <= now:
        with atomic():
            lock_keys(cluster_id, "report schedule")
            _draft_due_weeks(cluster, now)
    due = Report.objects.filter(cluster=cluster, publish_at__lte=now)
    for report in due:
        content = compile_content(cluster, report.window)
        if content.figures.coverage.updating and now < report.created_at + LONGEST_WAIT_FOR_TALLY:
            continue
        with suppress(ConflictError), atomic():  # a person may publish or discard it at the same moment
            if due.filter(pk=report.pk).exists():
                publish(None, report, content)


def _draft_due_weeks(cluster: Cluster, now: datetime) -> None:
    """Every week that was missed is drafted, but only the newest publishes itself."""
    [schedule] = schedules_of([cluster])
    while next_draft_at(schedule) <= now:
        week = week_of(schedule.next_week, cluster.zone)
        schedule.next_week += WEEK
        if schedule.mode == Mode.OFF:
            continue
        report, _ = draft(None, cluster, week)
        # A reissue is somebody's work in hand.
        untouched = not report.published_at and report.issue == 1
        if schedule.mode == Mode.PUBLISH and untouched and next_draft_at(schedule) > now:
            report.publish_at = now + PUBLISHED_AFTER
            report.save(update_fields=["publish_at"])
    schedule.save()


def _monday_of(moment: datetime, cluster: Cluster) -> date:
    day = moment.astimezone(cluster.zone).date()
    return day - timedelta(day.weekday())
