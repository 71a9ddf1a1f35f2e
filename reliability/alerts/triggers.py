"""Raises and retracts alerts, by comparing incidents and feeds with the alerts that each target already has."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from django.db.models import Exists, OuterRef, Q, QuerySet, Subquery, Sum
from django.utils import timezone

from attribution.enums import SubDomain
from ingest.clusters import node_name
from ingest.models import Cluster
from ingest.outbox.claims import atomic
from reliability.alerts.deliveries import queue_alerts
from reliability.alerts.targets import is_silenced
from reliability.drains.exclusions import unrepaired_faults
from reliability.figures.usage import UNEXPLAINED
from reliability.filters import INCIDENT_STATUSES
from reliability.models import Alert, AlertTarget, Incident, IncidentAttempt, Message, Silence

# A shared fault is reported job by job, and takes a moment to be recognized as one fault.
SETTLE_TIME = timedelta(seconds=20)
MAX_FAULT_AGE = timedelta(hours=6)  # a fault that is older when it is imported raises no alert
HEAD_START = timedelta(hours=1)  # a fault may be this much older than its target or its cluster
WATCH_PERIOD = timedelta(days=7)
# After the server's own downtime every feed looks quiet, until it next tries.
FEED_GRACE = timedelta(minutes=5)
Event, Kind = AlertTarget.Event, Alert.Kind


def raise_alerts(cluster_id: int) -> None:
    cluster = Cluster.objects.get(pk=cluster_id)
    for target in AlertTarget.objects.for_cluster(cluster):
        with atomic():
            now = timezone.now()
            silences = list(Silence.objects.filter(cluster=cluster, start__lte=now, end__gt=now))
            _reinstate(target, cluster)
            _retract(target, cluster, now)
            _raise_incidents(target, cluster, silences, now)
            if Event.FEED in target.events:
                _raise_feeds(target, cluster, silences, now)
            queue_alerts(target, cluster, now)


def _raise_incidents(target: AlertTarget, cluster: Cluster, silences: Sequence[Silence], now: datetime) -> None:
    """An incident's alert names its nodes, so a node's alert goes only to a target that does not get that."""
    gpus = IncidentAttempt.objects.filter(incident=OuterRef("pk")).values("incident").annotate(all=Sum("gpus"))
    new = _new_incidents(target, cluster, now).prefetch_related("nodes")
    large = new.annotate(gpus=Subquery(gpus.values("all"))).filter(gpus__gte=target.min_gpus)
    wanted = {
        Event.INCIDENT.value: large if target.min_gpus else new,
        Event.NODE.value: new.filter(Exists(unrepaired_faults().filter(incident=OuterRef("pk")))),
    }
    for kind, incidents in wanted.items():
        alerts = []
        for incident in incidents if kind in target.events else ():
            silenced = is_silenced(silences, [node.name for node in incident.nodes.all()], incident.sub_domain)
            due_at = None if silenced else now
            alerts.append(Alert(target=target, cluster=cluster, kind=kind, incident=incident, due_at=due_at))
        Alert.objects.bulk_create(alerts, 500)


def _new_incidents(target: AlertTarget, cluster: Cluster, now: datetime) -> QuerySet[Incident]:
    earliest = max(max(target.since, cluster.created_at) - HEAD_START, now - WATCH_PERIOD)
    # A hang begins long before its job ends.
    recent = Q(start__gte=now - MAX_FAULT_AGE) | Q(provisional=True) | Q(end__gte=now - MAX_FAULT_AGE, outage_count=0)
    notified = Alert.objects.filter(target=target, active=True)
    incidents = Incident.objects.live().filter(
        INCIDENT_STATUSES["unresolved"],
        recent,
        Q(is_failure=True) | Q(provisional=True, sub_domain__in=UNEXPLAINED),
        Q(sub_domain__in=target.sub_domains) if target.sub_domains else Q(),
        Exists(IncidentAttempt.objects.filter(jobs, incident=OuterRef("pk"))) if (jobs := target.job_filter) else Q(),
        ~Exists(notified.filter(incident=OuterRef("pk"))),
        ~Exists(notified.filter(incident__merged_into=OuterRef("pk"))),
        cluster=cluster,
        start__range=(earliest, now + HEAD_START),
        created_at__range=(target.since, now - SETTLE_TIME),
    )
    return incidents.order_by("start", "pk").only("sub_domain")


def _raise_feeds(target: AlertTarget, cluster: Cluster, silences: Sequence[Silence], now: datetime) -> None:
    """A feed that is still quiet when its silence ends raises its alert then."""
    notified = target.alerts.filter(active=True, feed=OuterRef("pk"))
    Alert.objects.bulk_create(
        Alert(target=target, cluster=cluster, kind=Kind.FEED, feed=feed, due_at=now + FEED_GRACE)
        for feed in cluster.feeds.filter(~Exists(notified), quiet_at__range=(target.since, now))
        if not is_silenced(silences, [node_name(feed.host)] if feed.host else [])
    )


def _retract(target: AlertTarget, cluster: Cluster, now: datetime) -> None:
    """Only a target that got an alert gets its retraction. A message that is on its way is left to arrive first."""
    over = Q(feed__isnull=False) & (Q(feed__quiet_at=None) | Q(feed__quiet_at__gte=now))
    over |= (_false_alarm("incident") | _false_alarm("incident__merged_into")) & Q(created_at__gt=now - WATCH_PERIOD)
    alerts = target.alerts.filter(over, cluster=cluster, active=True).exclude(message__status=Message.Status.WAITING)
    notified = set()
    for alert in alerts.select_related("message", "incident"):
        if alert.message and alert.message.status == Message.Status.SENT:
            notified.add(
                (alert.incident.merged_into_id or alert.incident.pk if alert.incident else None, alert.feed_id)
            )
        alert.active, alert.due_at = False, None
        alert.save(update_fields=["active", "due_at"])
    for incident_id, feed_id in notified:
        kind = Kind.FEED_BACK if feed_id else Kind.RETRACTION
        target.alerts.create(
            cluster=cluster, kind=kind, incident_id=incident_id, feed_id=feed_id, due_at=now, active=False
        )


def _reinstate(target: AlertTarget, cluster: Cluster) -> None:
    """A retraction may wait for the rate limit. If its incident comes back meanwhile, the first alert applies."""
    waiting = target.alerts.filter(cluster=cluster, kind=Kind.RETRACTION, due_at__isnull=False)
    for retraction in waiting.exclude(_false_alarm("incident")):
        same = Q(incident=retraction.incident_id) | Q(incident__merged_into=retraction.incident_id)
        target.alerts.filter(same, message__status=Message.Status.SENT).exclude(kind=Kind.RETRACTION).update(
            active=True
        )
        retraction.delete()


def _false_alarm(path: str) -> Q:
    """Matches rows whose incident, at the lookup `path`, turned out to need no alert."""

    def has(**fields: object) -> Q:
        return Q(**{f"{path}__{name}": value for name, value in fields.items()})

    harmless = has(sub_domain=SubDomain.APPLICATION, is_failure=False, merged_into=None)
    return has(retracted=True) | has(dismissed=True) | harmless
