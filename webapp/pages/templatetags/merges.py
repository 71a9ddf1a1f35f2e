"""What an incident's page shows of the incidents that were merged into it."""

from typing import NamedTuple

from django import template
from django.db.models import Model

from reliability.models import Incident, IncidentAttempt, IncidentOutage, NodeFault
from reliability.review.merge_history import MergeHistory

register = template.Library()


class Merges(NamedTuple):
    incidents: list[Incident]  # those that a split can bring back
    # The incident that each member came from, by the member's id.
    attempts: dict[int, int]
    outages: dict[int, int]
    faults: dict[int, int]


@register.simple_tag
def merges_into(incident: Incident) -> Merges:
    """One query, unless something was merged into it."""
    history = MergeHistory(incident)

    def origins(model: type[Model]) -> dict[int, int]:
        return {row.pk: origin for row, origin in history.origins.items() if row.model is model}

    incidents = [history.merged[pk] for pk in sorted(history.parts)]
    return Merges(incidents, origins(IncidentAttempt), origins(IncidentOutage), origins(NodeFault))
