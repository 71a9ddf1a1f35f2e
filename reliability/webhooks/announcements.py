"""Makes events, by comparing attempts and incidents with what the last event about each of them said.

An event and that record are saved in one transaction, so no restart or second diagnosis makes the event again.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

import msgspec
from django.db.models import Case, Exists, F, OuterRef, Q, QuerySet, Value, When
from django.utils import timezone
from more_itertools import chunked

from ingest.locks import lock_jobs
from ingest.models import Attempt, Cluster, Diagnosis
from ingest.outbox.claims import atomic
from reliability.alerts.triggers import HEAD_START, SETTLE_TIME, WATCH_PERIOD
from reliability.models import AnnouncedAttempt, AnnouncedIncident, EventType, Incident, Webhook
from reliability.owners.notices import MAX_AGE, recent_faults
from reliability.webhooks.deliveries import queue_event, wake_senders
from reliability.webhooks.events import EventAttempt, IncidentState, describe_attempt, describe_incident

BATCH_SIZE, MAX_PER_RUN = 20, 1000
# An announced attempt, or closed incident, is watched for this long after its last event.
WATCHED_FOR = timedelta(days=90)
INCIDENT_FACTS = ("sub_domain", "cause", "node_list", "component", "provisional")


def announce_events(cluster_id: int) -> None:
    cluster, now = Cluster.objects.get(pk=cluster_id), timezone.now()
    if not (webhooks := Webhook.objects.for_cluster(cluster)):
        return
    since = min(webhook.since for webhook in webhooks)
    incidents = [*_changed_incidents(cluster)[:MAX_PER_RUN], *_new_incidents(cluster, since, now)[:MAX_PER_RUN]]
    attempts = [*_changed_attempts(cluster)[:MAX_PER_RUN], *_new_attempts(cluster, since, now)[:MAX_PER_RUN]]
    for announce, ids in ((_announce_incidents, incidents), (_announce_attempts, attempts)):
        for batch in chunked(ids, BATCH_SIZE):
            with atomic():
                announce(batch, list(Webhook.objects.for_cluster(cluster)), now)
    wake_senders(cluster_id, Webhook.objects.for_cluster(cluster))


def pass_on_announcements(merged: Mapping[int, int]) -> None:
    """When two attempts turn out to be one, its failure is not announced a second time."""
    for attempt, target in merged.items():
        if not AnnouncedAttempt.objects.filter(pk=target).exists():
            AnnouncedAttempt.objects.filter(pk=attempt).update(attempt=target, version=0)


def _earliest(cluster: Cluster, since: datetime) -> datetime:
    """What is older than this, or than a day when it arrives, is imported history."""
    return max(since, cluster.created_at) - HEAD_START


def _new_attempts(cluster: Cluster, since: datetime, now: datetime) -> QuerySet[Attempt, int]:
    diagnoses = Diagnosis.objects.filter(attempt=OuterRef("pk"))
    failed = recent_faults(cluster, max(_earliest(cluster, since), now - MAX_AGE), now).filter(
        ~Exists(AnnouncedAttempt.objects.filter(pk=OuterRef("pk"))),
        Q(when__gte=since) | ~Exists(diagnoses.filter(created_at__lt=since)),
        # The nodes' logs come a moment after the failure. A verdict that keeps changing is not waited for.
        Q(attempt__diagnosis__created_at__lte=now - SETTLE_TIME)
        | Exists(diagnoses.filter(created_at__gte=OuterRef("when"), created_at__lte=now - SETTLE_TIME)),
    )
    return Attempt.objects.filter(pk__in=failed.values("pk")).order_by("when", "pk").values_list("pk", flat=True)


def _changed_attempts(cluster: Cluster) -> QuerySet[AnnouncedAttempt, int]:
    announced = AnnouncedAttempt.objects.filter(cluster=cluster, attempt__end__isnull=False)
    return announced.exclude(version=F("attempt__verdict__version")).order_by("pk").values_list("pk", flat=True)


def _announce_attempts(ids: Sequence[int], webhooks: Sequence[Webhook], now: datetime) -> None:
    attempts = Attempt.objects.filter(pk__among=ids, verdict__isnull=False)
    lock_jobs(set(attempts.values_list("parent_job", flat=True)))  # or one might be merged away meanwhile
    announced = AnnouncedAttempt.objects.in_bulk(ids)
    for attempt in attempts.select_related("cluster", "diagnosis", "verdict__grouping").order_by("when", "pk"):
        data = describe_attempt(attempt)
        last = announced.get(attempt.pk) or AnnouncedAttempt(attempt=attempt, cluster=attempt.cluster, sequence=0)
        if last.facts != (facts := _facts_of(data)):
            kind = EventType.ATTEMPT_CHANGED if last.sequence else EventType.ATTEMPT_FAILED
            last.facts, last.sequence, last.updated_at = facts, last.sequence + 1, now
            queue_event(webhooks, attempt.cluster_id, kind, data, last.sequence, now)
        last.version = attempt.verdict.version
        last.save()


def _facts_of(data: EventAttempt) -> object:
    """What a program acts on. New wording is no news, and neither is the repair of a node."""
    verdict, recovery = data.verdict, data.recovery
    facts = [verdict.sub_domain, verdict.cause, sorted(verdict.nodes), verdict.component]
    return msgspec.to_builtins([*facts, recovery.retry, recovery.resume_from])


def _with_state(incidents: QuerySet[Incident]) -> QuerySet[Incident]:
    state = Case(
        When(merged_into__isnull=False, then=Value(IncidentState.MERGED.value)),
        When(retracted=True, then=Value(IncidentState.RETRACTED.value)),
        When(dismissed=True, then=Value(IncidentState.DISMISSED.value)),
        When(status=Incident.Status.RESOLVED, then=Value(IncidentState.RESOLVED.value)),
        default=Value(IncidentState.OPEN.value),
    )
    return incidents.annotate(state=state)


def _new_incidents(cluster: Cluster, since: datetime, now: datetime) -> QuerySet[Incident, int]:
    # A hang begins long before its job ends.
    recent = Q(start__gte=now - MAX_AGE) | Q(provisional=True) | Q(end__gte=now - MAX_AGE, outage_count=0)
    incidents = Incident.objects.live().filter(
        recent,
        ~Exists(AnnouncedIncident.objects.filter(pk=OuterRef("pk"))),
        cluster=cluster,
        dismissed=False,
        start__range=(max(_earliest(cluster, since), now - WATCH_PERIOD), now + HEAD_START),
        created_at__range=(since, now - SETTLE_TIME),
    )
    return incidents.order_by("start", "pk").values_list("pk", flat=True)


def _changed_incidents(cluster: Cluster) -> QuerySet[Incident, int]:
    """Once an incident is closed, only its state is followed."""
    announced = AnnouncedIncident.objects.filter(cluster=cluster)
    same_facts = Q(**{fact: OuterRef(fact) for fact in INCIDENT_FACTS})
    same = announced.filter(~Q(state=IncidentState.OPEN) | same_facts, pk=OuterRef("pk"), state=OuterRef("state"))
    incidents = _with_state(Incident.objects.filter(pk__in=announced.values("pk")))
    return incidents.filter(~Exists(same)).order_by("pk").values_list("pk", flat=True)


def _announce_incidents(ids: Sequence[int], webhooks: Sequence[Webhook], now: datetime) -> None:
    incidents = _with_state(Incident.objects.select_related("cluster", "primary_attempt__verdict"))
    for incident in incidents.filter(pk__among=ids).order_by("start", "pk"):
        _announce_incident(incident, webhooks, now, EventType.INCIDENT_OPENED)
        # The same fault goes on under another id, which is no new incident.
        if target := incidents.filter(pk=incident.merged_into_id or 0).first():
            _announce_incident(target, webhooks, now, EventType.INCIDENT_CHANGED)


def _announce_incident(incident: Incident, webhooks: Sequence[Webhook], now: datetime, first: EventType) -> None:
    state, facts = IncidentState(vars(incident)["state"]), {fact: getattr(incident, fact) for fact in INCIDENT_FACTS}
    last, is_open = AnnouncedIncident.objects.filter(pk=incident.pk).first(), state is IncidentState.OPEN
    if last is None:
        kinds = [first] if is_open else [first, EventType.INCIDENT_CLOSED]
    elif last.state != state or (is_open and any(getattr(last, fact) != facts[fact] for fact in facts)):
        kinds = [
            EventType.INCIDENT_CHANGED if is_open or last.state != IncidentState.OPEN else EventType.INCIDENT_CLOSED
        ]
    else:
        return
    data, sent = describe_incident(incident, state), last.sequence if last else 0
    for sequence, kind in enumerate(kinds, sent + 1):
        queue_event(webhooks, incident.cluster_id, kind, data, sequence, now)
    AnnouncedIncident(
        incident=incident, cluster=incident.cluster, state=state, sequence=sent + len(kinds), updated_at=now, **facts
    ).save()
