"""Past incidents that may show what to do about this one."""

import textwrap
from typing import NamedTuple

from django.db.models import Exists, OuterRef, Q, QuerySet

from attribution.enums import SubDomain
from attribution.log_templates import readable_template
from attribution.rule_schema import Trait
from attribution.ruleset import RuleError
from attribution.titles import UNNAMED_CAUSE
from ingest.models import RootError
from ingest.rules import current_rules
from reliability.models import Incident, IncidentAttempt

MAX_SIMILAR = 10
MAX_QUOTED_LENGTH = 90

# A limited viewer may see an incident of several owners, but must not learn what the others' jobs printed.
_HAS_ONE_OWNER = ~Exists(
    IncidentAttempt.objects.filter(
        ~Q(user=OuterRef("primary_attempt__user")) | ~Q(account=OuterRef("primary_attempt__account")),
        incident=OuterRef("pk"),
    )
)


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
    template = _error_template(incident)
    quoted = f": {textwrap.shorten(readable_template(template), MAX_QUOTED_LENGTH, placeholder=' …')}"
    error = cause & Q(_HAS_ONE_OWNER, primary_attempt__in=RootError.objects.filter(template=template).values("pk"))
    # Each way of being alike, the closest first: its name, what the page quotes of it, and its condition.
    ways = [("error", quoted, error)] * bool(template) + [("cause", "", cause)] * _cause_says_enough(incident)
    likenesses = [(f"Same {at} and {name}{quote}", place & way) for name, quote, way in ways for at, place in places]
    likenesses += [(f"Same {name}", place) for name, place in places if name != "owner"]
    for name, quote, way in ways:
        likenesses += [(f"Same {name}, with a recorded fix{quote}", way & ~Q(fix="")), (f"Same {name}{quote}", way)]
    return likenesses


def _error_template(incident: Incident) -> str:
    own = Incident.objects.filter(_HAS_ONE_OWNER, pk=incident.pk).values("primary_attempt")
    return RootError.objects.filter(pk__in=own).values_list("template", flat=True).first() or ""


def _cause_says_enough(incident: Incident) -> bool:
    """Two failures are not alike just because both are unexplained, or both are some exception."""
    if incident.sub_domain == SubDomain.UNATTRIBUTED or incident.cause in ("several_causes", UNNAMED_CAUSE):
        return False
    try:
        rules = current_rules()
    except RuleError:  # an incident stays readable while the site's rules are broken
        return incident.sub_domain != SubDomain.APPLICATION
    return all(rules.symptoms[name].cause_name != incident.cause for name in rules.ids_by_trait[Trait.CATCH_ALL])
