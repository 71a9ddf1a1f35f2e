"""The queue of outgoing messages: how alerts are combined into messages, and when a failed delivery is retried."""

from datetime import datetime, timedelta

from django.db.models import Q, QuerySet
from django.utils import timezone

from ingest.models import Cluster
from ingest.outbox.entries import enqueue
from reliability.audit import SYSTEM_ACTOR
from reliability.models import Alert, AlertTarget, Message, Report

MAX_MESSAGES, RATE_LIMIT_WINDOW = 3, timedelta(minutes=10)  # to one target about one cluster
RETRY_DELAYS = [timedelta(minutes=minutes) for minutes in (0.5, 2, 10, 30, 120, 360)]
CLOSING_KINDS = (Alert.Kind.RETRACTION, Alert.Kind.FEED_BACK)


def queue_report(report: Report) -> None:
    if report.cluster.simulated and report.published_by == SYSTEM_ACTOR:
        return  # someone who only tried the demo's schedule must not cause a real message every week
    for target in AlertTarget.objects.for_cluster(report.cluster):
        if AlertTarget.Event.REPORT in target.events:
            _queue_message(target, report.cluster, report)


def queue_alerts(target: AlertTarget, cluster: Cluster, now: datetime) -> None:
    """Send each due alert alone while the rate limit allows. Combine any more, and hold them once it is spent."""
    waiting = target.alerts.filter(cluster=cluster, due_at__lte=now)
    if not (ids := list(waiting.order_by("pk").values_list("pk", flat=True)[: MAX_MESSAGES + 1])):
        return
    recent = target.messages.filter(cluster=cluster, report=None, notice=None, created_at__gt=now - RATE_LIMIT_WINDOW)
    allowance = MAX_MESSAGES - recent.count()
    if allowance > 0:
        for alerts in [waiting.filter(pk=pk) for pk in ids] if len(ids) <= allowance else [waiting]:
            alerts.update(message=_queue_message(target, cluster), due_at=None)


def messages_ended_by(message: Message) -> QuerySet[Message]:
    """The earlier messages whose alerts this one retracts. A combined message ends with its last alert."""
    endings = message.alerts.filter(kind__in=CLOSING_KINDS)
    incidents = endings.exclude(incident=None).values("incident")
    same = Q(incident__in=incidents) | Q(incident__merged_into__in=incidents)
    same |= Q(feed__in=endings.exclude(feed=None).values("feed"))
    earlier = message.target.alerts.filter(same).exclude(kind__in=CLOSING_KINDS).values("message")
    sent = Message.objects.filter(pk__in=earlier, pk__lt=message.pk, status=Message.Status.SENT)
    return sent.exclude(alerts__active=True).order_by("pk")


def record_delivery(message: Message, title: str, error: str, *, for_good: bool = False) -> timedelta | None:
    """Record one try; an empty error means success. Returns how long to wait, if it is to be tried again."""
    now, tries, status = timezone.now(), message.tries + 1, Message.Status.WAITING
    if not error:
        status = Message.Status.SENT
    elif for_good or tries > len(RETRY_DELAYS):
        status = Message.Status.FAILED
    row = Message.objects.filter(pk=message.pk)
    row.update(status=status, tries=tries, title=title, error=error, sent_at=None if error else now)
    return RETRY_DELAYS[tries - 1] if status == Message.Status.WAITING else None


def record_try(target: AlertTarget, error: str) -> None:
    """Note how a delivery to the target's URL went, unless that is not, or no longer, the URL that is saved."""
    saved = AlertTarget.objects.filter(pk=target.pk)
    if target.url in saved.values_list("url", flat=True):
        saved.update(last_tried_at=timezone.now(), last_error=error)


def _queue_message(target: AlertTarget, cluster: Cluster, report: Report | None = None) -> Message:
    message = target.messages.create(cluster=cluster, report=report, created_at=timezone.now())
    enqueue("webapp.tasks.send_message", cluster.pk, [message.pk])
    return message
