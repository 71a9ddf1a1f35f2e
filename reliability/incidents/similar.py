"""Past incidents that may show what to do about this one."""

from typing import NamedTuple

from django.db.models import Q, QuerySet

from attribution.enums import SubDomain
from reliability.models import Incident, IncidentAttempt

MAX_SIMILAR = 10


class SimilarIncident(NamedTuple):
    incident: Incident
    likeness: str


def similar_incidents(incident: Incident, among: QuerySet[Incident], most: int = MAX_SIMILAR) -> list[SimilarIncident]:
    """Earlier incidents from the live ones in `among`: the most similar first, then the latest."""
    past = among.filter(start__lte=incident.start).exclude(pk=incident.pk)
    found: dict[int, SimilarIncident] = {}
    for likeness, condition in _similarities(incident):
        latest = past.filter(condition).exclude(pk__in=list(found)).select_related("cluster", "assignee")
        found.update(
            (one.pk, SimilarIncident(one, likeness)) for one in latest.order_by("-start", "-pk")[: most - len(found)]
        )
    return list(found.values())


def _similarities(incident: Incident) -> list[tuple[str, Q]]:
    cause = Q(cause=incident.cause, sub_domain=incident.sub_domain)
    places = []
    if incident.node_list:
        sharing = Incident.nodes.through.objects.filter(node__in=incident.nodes.all())
        places.append(("node", Q(pk__in=sharing.values("incident"))))
    if incident.component:
        places.append(("component", Q(cluster=incident.cluster_id, component=incident.component)))
    if not places and incident.primary_attempt and incident.primary_attempt.user:
        owners_attempts = IncidentAttempt.objects.filter(user=incident.primary_attempt.user, incident__isnull=False)
        places.append(("owner", Q(cluster=incident.cluster_id, primary_attempt__in=owners_attempts.values("pk"))))
    likenesses = [(f"Same {name} and cause", place & cause) for name, place in places]
    likenesses += [(f"Same {name}", place) for name, place in places if name != "owner"]
    # Two failures are not alike just because both are unexplained.
    if incident.sub_domain != SubDomain.UNATTRIBUTED:
        likenesses += [("Same cause, with a recorded fix", cause & ~Q(fix="")), ("Same cause", cause)]
    return likenesses
