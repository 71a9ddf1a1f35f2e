"""The attempts that overrides have moved out of an incident. A move links the two incidents until it is withdrawn."""

from typing import NamedTuple

from django.db.models import Count, Max, Q
from django.db.models.functions import Coalesce

from reliability.models import Incident, IncidentAttempt, Override, OverrideBatch, Verdict

MAX_MOVES = 10


class Move(NamedTuple):
    source: Incident
    target: Incident | None  # None if the attempts now belong to no incident
    attempts: int  # how many
    override: Override  # the newest of those that moved them
    verdict: Verdict  # of that override's attempt


def moves_of_incident(incident: Incident) -> list[Move]:
    """Those out of it and those into it, newest first."""
    itself = Incident.objects.filter(Q(pk=incident.pk) | Q(merged_into=incident))
    left = Q(batch__in=OverrideBatch.objects.filter(incident__in=itself))
    return _moves(left | Q(attempt__in=IncidentAttempt.objects.filter(incident=incident).values("pk")))


def moves_of_attempt(verdict: Verdict) -> list[Move]:
    return _moves(Q(attempt=verdict.pk)) if verdict.override_id else []


def _moves(wanted: Q) -> list[Move]:
    standing = Override.objects.filter(wanted, withdrawn_at=None, confirms=False, outage=None)
    ends = standing.filter(batch__incident__isnull=False).values_list(
        Coalesce("batch__incident__merged_into", "batch__incident"), "attempt__verdict__grouping__incident"
    )
    rows = ends.annotate(attempts=Count("attempt", distinct=True), newest=Max("pk")).order_by("-newest")
    if not (moved := [row for row in rows if row[0] != row[1]][:MAX_MOVES]):
        return []
    incidents = Incident.objects.in_bulk({pk for row in moved for pk in row[:2] if pk})
    related = ("attempt__verdict__override__batch", "attempt__verdict__grouping__incident")
    overrides = Override.objects.select_related(*related).in_bulk([newest for *_, newest in moved])
    return [
        Move(incidents[source], incidents.get(target), attempts, overrides[newest], attempt.verdict)
        for source, target, attempts, newest in moved
        if (attempt := overrides[newest].attempt)
    ]
