"""The attempts that overrides have moved out of an incident. A move links the two incidents until it is withdrawn."""

from collections.abc import Collection
from typing import NamedTuple

from django.db.models import Count, Max, Q, QuerySet
from django.db.models.functions import Coalesce

from reliability.incidents.keys import MemberId, MemberKind
from reliability.models import Incident, IncidentAttempt, Override, Verdict
from reliability.models.changes import OverrideOrigin

MAX_MOVES = 10
_HOME = Coalesce("origin__incident__merged_into", "origin__incident")


class Move(NamedTuple):
    source: Incident
    target: Incident | None  # None if the attempts now belong to no incident
    attempts: int  # how many
    override: Override  # the newest of those that moved them
    verdict: Verdict  # of that override's attempt


def moves_of_incident(incident: Incident) -> list[Move]:
    """Those out of it and those into it, newest first."""
    left = Q(pk__in=origins_in([incident.pk]).values("pk"))
    return _moves(left | Q(attempt__in=IncidentAttempt.objects.filter(incident=incident).values("pk")))


def moves_of_attempt(verdict: Verdict) -> list[Move]:
    return _moves(Q(attempt=verdict.pk)) if verdict.override_id else []


def origins_in(incident_ids: Collection[int]) -> QuerySet[OverrideOrigin]:
    """Of the overrides that were made in these incidents, or in those that have been merged into them."""
    incidents = Incident.objects.filter(Q(pk__in=incident_ids) | Q(merged_into__in=incident_ids))
    return OverrideOrigin.objects.filter(incident__in=incidents)


def homes_of(overrides: QuerySet[Override]) -> dict[MemberId, int]:
    """The incident that each of their attempts and outages is in without its override. The newest override counts."""
    rows = overrides.filter(origin__isnull=False).order_by("pk").values_list("attempt", "outage", _HOME)
    return {
        MemberId(MemberKind.VERDICT, attempt) if attempt else MemberId(MemberKind.OUTAGE, outage): home
        for attempt, outage, home in rows
    }


def _moves(wanted: Q) -> list[Move]:
    standing = Override.objects.filter(wanted, withdrawn_at=None, origin__isnull=False, outage=None)
    ends = standing.values_list(_HOME, "attempt__verdict__grouping__incident")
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
