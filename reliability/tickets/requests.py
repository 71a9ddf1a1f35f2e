"""Asking for an incident's ticket, by hand or by a tracker's rule, and retrying or dropping it."""

from datetime import datetime, timedelta
from typing import Any

from django.core.exceptions import ValidationError
from django.db.models import Count, Exists, F, OuterRef, Q, QuerySet
from django.utils import timezone

from ingest.locks import lock_rows
from ingest.models import Cluster
from ingest.outbox.claims import atomic
from ingest.outbox.entries import enqueue
from reliability import audit
from reliability.alerts.targets import is_silenced
from reliability.alerts.triggers import HEAD_START, MAX_FAULT_AGE, SETTLE_TIME, WATCH_PERIOD
from reliability.audit import Actor
from reliability.filters import INCIDENT_STATUSES
from reliability.models import Incident, Ticket, Tracker
from reliability.review.incident_edits import lock_incident
from reliability.review.validation import ConflictError

Status = Ticket.Status
SYNC = "reliability.tasks.sync_tickets"
# A tracker may still be working on a request that has timed out here.
ARRIVAL_TIME = timedelta(minutes=5)
_SENDING = ("reference", "sent_at", "number_before", "place", "verdict", "shown_incident_id")


def tickets_of(incident: Incident) -> list[Ticket]:
    """Its own and those of the incidents that were merged into it. The first counts, and any others are duplicates."""
    merged = Incident.objects.filter(merged_into=incident).values("pk")
    ids = Incident.objects.filter(pk=incident.pk).values("pk").union(merged)
    found = Ticket.objects.filter(incident__in=ids).exclude(status=Status.DROPPED).select_related("tracker")
    return sorted(
        found,
        key=lambda one: (not one.url, one.url != incident.ticket, not one.sent_at and not one.url, one.pk),
    )


def is_over(incident: Incident) -> bool:
    return incident.retracted or incident.status == Incident.Status.RESOLVED


def request_ticket(actor: Actor, incident: Incident, tracker: Tracker | None = None) -> tuple[Ticket, bool]:
    """Returns the incident's one ticket, and whether it is new. Without a `tracker`, its cluster must have just one."""
    with lock_incident(incident) as current:
        if existing := tickets_of(current):
            return existing[0], False
        if current.ticket:
            raise ConflictError(f"Incident {current.pk} is linked to a ticket already. Unlink that one first.")
        if current.retracted:
            raise ValidationError(f"Incident {current.pk} is empty, so there is nothing to put in a ticket.")
        offered = [one for one in Tracker.objects.for_cluster(current.cluster) if tracker in (None, one)]
        if not offered:
            subject = f"{tracker} takes no" if tracker else "No tracker takes"
            raise ValidationError(f"{subject} tickets from {current.cluster}. An admin can set that under Settings.")
        if len(offered) > 1:
            raise ValidationError(f"Choose a tracker: {', '.join(map(str, offered))}.")
        dropped = Ticket.objects.filter(incident=current, status=Status.DROPPED)
        # One that was given up without an answer may exist, so it is still looked for.
        in_doubt = dropped.filter(sent_at__isnull=False, remote_id="", place=offered[0].place).values(*_SENDING).first()
        dropped.delete()
        enqueue(SYNC, current.cluster_id)
        return _add(actor, current, offered[0], **in_doubt or {}), True


def retry_ticket(ticket: Ticket) -> bool:
    """False if nothing has failed. One that may have arrived is still looked for first."""
    with atomic():
        row = Ticket.objects.filter(pk=ticket.pk).exclude(error="").exclude(status=Status.DROPPED)
        row.filter(status=Status.FAILED).update(status=Status.WAITING)
        if retried := row.update(due_at=timezone.now(), failures=0, error=""):
            enqueue(SYNC, ticket.cluster_id)
    return bool(retried)


def drop_ticket(actor: Actor, ticket: Ticket) -> bool:
    """Give up creating it, or stop following it. The tracker is not told, and the incident keeps any link."""
    with lock_incident(ticket.incident) as incident:
        row = Ticket.objects.filter(pk=ticket.pk).exclude(status=Status.DROPPED)
        if row.select_for_update().filter(status=Status.WAITING, sent_at__gt=timezone.now() - ARRIVAL_TIME):
            raise ConflictError("The ticket has been sent, and may exist. That will be known in five minutes.")
        if dropped := row.update(status=Status.DROPPED, due_at=None, error=""):
            summary = f"Stopped following {ticket}." if ticket.key else "Withdrew the request for a ticket."
            audit.record(actor, "incident.ticket_dropped", summary, incident=incident)
    return bool(dropped)


def with_rule_counts(trackers: QuerySet[Tracker]) -> QuerySet[Tracker]:
    """Each has `by_rule`: the tickets that its rule has asked for in the last 24 hours."""
    recent = Q(tickets__automatic=True, tickets__requested_at__gt=timezone.now() - timedelta(days=1))
    return trackers.annotate(by_rule=Count("tickets", filter=recent))


def apply_rule(tracker: Tracker, cluster: Cluster) -> None:
    now = timezone.now()
    wanted = _wanted(tracker, cluster, now)
    for incident in wanted.order_by("-gpu_hours_lost", "pk").prefetch_related("nodes").only("sub_domain", "created_at"):
        silences = cluster.silences.filter(start__lte=now, end__gt=incident.created_at)
        if is_silenced(silences, [node.name for node in incident.nodes.all()], incident.sub_domain):
            continue
        with lock_incident(incident) as current:
            # Other clusters' tasks share the cap.
            lock_rows(row := Tracker.objects.filter(pk=tracker.pk))
            if not with_rule_counts(row).filter(Q(by_rule__lt=F("max_per_day"))).exists():
                return
            if wanted.filter(pk=current.pk).exists():
                _add(None, current, tracker)


def _wanted(tracker: Tracker, cluster: Cluster, now: datetime) -> QuerySet[Incident]:
    """Incidents that are news: they began after the rule was set, and did not arrive as history."""
    return Incident.objects.live().filter(
        INCIDENT_STATUSES["unresolved"],
        Q(start__gte=now - MAX_FAULT_AGE) | Q(end__gte=now - MAX_FAULT_AGE, outage_count=0),
        Q(sub_domain__in=tracker.sub_domains) if tracker.sub_domains else Q(is_failure=True),
        ~Exists(Ticket.objects.filter(incident=OuterRef("pk"))),
        ~Exists(Ticket.objects.filter(incident__merged_into=OuterRef("pk"))),
        cluster=cluster,
        ticket="",
        provisional=False,
        is_history=False,
        start__range=(
            max(tracker.automatic_since, cluster.created_at, now - WATCH_PERIOD) - HEAD_START,
            now + HEAD_START,
        ),
        created_at__range=(tracker.automatic_since, now - SETTLE_TIME),
    )


def _add(actor: Actor | None, incident: Incident, tracker: Tracker, **sending: Any) -> Ticket:
    by_rule = "" if actor else ", by its rule"
    audit.record(actor, "incident.ticket_requested", f"Asked {tracker} for a ticket{by_rule}.", incident=incident)
    return Ticket.objects.create(
        incident=incident,
        cluster_id=incident.cluster_id,
        tracker=tracker,
        automatic=actor is None,
        incident_over=is_over(incident),
        **sending,
    )
