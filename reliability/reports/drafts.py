"""Drafting, publishing and reissuing reports. A refused action raises ValidationError and changes nothing."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime

import msgspec
from django.core.exceptions import ValidationError
from django.db.models import QuerySet
from django.utils import timezone

from attribution.masking import sanitize
from ingest.database_text import storable
from ingest.locks import lock_keys
from ingest.models import Cluster
from ingest.outbox.claims import atomic
from reliability import audit
from reliability.alerts.deliveries import queue_report
from reliability.audit import Actor
from reliability.metrics.intervals import Interval, utc_datetime
from reliability.models import Report, Rollup
from reliability.reports.content import ReportContent, compile_content
from reliability.review.validation import ConflictError, UnknownValueError, checked_text


def issues_of(cluster: Cluster, window: Interval, account: str = "") -> QuerySet[Report]:
    """The issues of a period's report, the newest first."""
    return Report.objects.filter(
        cluster=cluster, start=utc_datetime(window.start), end=utc_datetime(window.end), account=account
    ).order_by("-issue")


def known_account(cluster: Cluster, account: str, field: str = "account") -> str:
    """Refuses a mistyped account, whose report of nothing would look like a good week. It may be empty."""
    account = storable(account).strip()
    if account and not Rollup.objects.filter(cluster=cluster, detail=Rollup.Detail.TEAMS, account=account).exists():
        cause = f"No job of the account “{sanitize(account)[:100]}” has run on {cluster}. Check its exact spelling."
        raise UnknownValueError(field, cause)
    return account


def draft(actor: Actor | None, cluster: Cluster, window: Interval, account: str = "") -> tuple[Report, bool]:
    """The period's newest issue, and whether it had to be created."""
    if utc_datetime(window.start) > timezone.now():
        raise ValidationError("The period has not begun, so there is nothing to report. Give an earlier `from`.")
    with _period_locked(cluster.pk, utc_datetime(window.start)):
        if report := issues_of(cluster, window, account).first():
            return report, False
        report = Report.objects.create(
            cluster=cluster, start=utc_datetime(window.start), end=utc_datetime(window.end), account=account
        )
        _audit(actor, report, "drafted")
    return report, True


def comment(actor: Actor | None, report: Report, commentary: str, seen: str = "") -> bool:
    """Returns whether it changed. Here and below, `seen` is the `commentary_version` that the sender was shown."""
    commentary = checked_text(commentary, "commentary")
    with _period_locked(report.cluster_id, report.start):
        _require_draft(report)
        if commentary == report.commentary:
            return False
        _require_seen(report, seen)
        changes = {"commentary": [report.commentary, commentary]}
        report.commentary = commentary
        report.save(update_fields=["commentary"])
        audit.record(
            actor, "report.commented", f"Commented on {report}.", changes=changes, cluster_id=report.cluster_id
        )
    return True


def publish(actor: Actor | None, report: Report, content: ReportContent | None = None, seen: str = "") -> None:
    """Freeze the report's content, and queue it for the targets that take reports."""
    content = content or compile_content(report.cluster, report.window, report.account)
    with _period_locked(report.cluster_id, report.start):
        _require_draft(report)
        _require_seen(report, seen)
        report.frozen, report.publish_at = msgspec.to_builtins(content), None
        report.published_at, report.published_by = timezone.now(), str(actor or audit.SYSTEM_ACTOR)
        report.save()
        _audit(actor, report, "published")
        queue_report(report)


def reissue(actor: Actor, report: Report) -> tuple[Report, bool]:
    """The period's draft, and whether it had to be created. A new draft keeps the last commentary."""
    with _period_locked(report.cluster_id, report.start):
        newest = issues_of(report.cluster, report.window, report.account).first() or report
        if not newest.published_at:
            return newest, False
        new_issue = Report.objects.create(
            cluster=report.cluster,
            start=report.start,
            end=report.end,
            account=report.account,
            issue=newest.issue + 1,
            commentary=newest.commentary,
        )
        _audit(actor, new_issue, "drafted")
    return new_issue, True


def discard(actor: Actor, report: Report, seen: str = "") -> None:
    with _period_locked(report.cluster_id, report.start):
        _require_draft(report)
        _require_seen(report, seen)
        _audit(actor, report, "discarded")
        report.delete()


@contextmanager
def _period_locked(cluster_id: int, start: datetime) -> Iterator[None]:
    with atomic():
        lock_keys(cluster_id, "report", [str(start.timestamp())])
        yield


def _require_draft(report: Report) -> None:
    try:
        report.refresh_from_db()
    except Report.DoesNotExist:
        raise ConflictError("Somebody has discarded this draft. Draft the period again.") from None
    if report.published_at:
        raise ConflictError(f"{report.published_by} has published this report, so it is frozen. Reissue it instead.")


def _require_seen(report: Report, seen: str) -> None:
    if seen and seen != report.commentary_version:
        raise ConflictError(
            "The commentary was changed after you opened this report, so nothing was saved, published or discarded. "
            "Read the new commentary, and then try again."
        )


def _audit(actor: Actor | None, report: Report, action: str) -> None:
    began = report.start.astimezone(report.cluster.zone)
    name = f"issue {report.issue} of {report}" if report.issue > 1 else str(report)
    summary = f"{action.capitalize()} {name}, which covers the period from {began.day} {began:%b %Y}."
    audit.record(actor, f"report.{action}", summary, cluster_id=report.cluster_id)
