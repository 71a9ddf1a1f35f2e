"""What the fleet's pages share: one cluster at a time, and the words for how a node stands."""

from collections.abc import Sequence
from typing import NamedTuple

from django.http import HttpRequest

from ingest.models import Cluster
from reliability.fleet.history import NodePart
from reliability.fleet.roster import NodeStatus
from webapp.pages.filters import chosen_cluster


class Look(NamedTuple):
    name: str
    icon: str
    tone: str
    meaning: str = ""


TABS = [("fleet-map", "Map"), ("nodes", "List"), ("outages", "Outages"), ("reason-patterns", "Reason patterns")]
STATUSES: dict[str, Look] = {
    NodeStatus.FAULT: Look("Down", "cross", "bad", "Out of service with a fault"),
    NodeStatus.SUSPECT: Look("Suspect", "alert", "warn", "Still taking work, with a fault that nobody has resolved"),
    NodeStatus.PLANNED: Look("Maintenance", "pause", "accent", "In a planned outage"),
    NodeStatus.RESTING: Look("Resting", "half", "muted", "Powered down, or out for another reason that is no fault"),
    NodeStatus.UP: Look("Up", "none", "good", "No outage and no open fault is known"),
    NodeStatus.RETIRED: Look("Retired", "dash", "muted", "No longer in the inventory"),
}
KINDS = {
    "fault": Look("Fault", "cross", "bad", "Counts for MTBF and MTTR"),
    "planned": Look("Planned", "pause", "accent", "Maintenance"),
    "neither": Look("Neither", "half", "muted", "Power saving, a controller's restart"),
}
PARTS: dict[str, Look] = {
    NodePart.AT_FAULT: Look("At fault", "alert", "bad"),
    NodePart.SHARED: Look("Shared fault", "network", "warn"),
    NodePart.CLEARED: Look("False alarm", "stop", "muted"),
    NodePart.IN_JOB: Look("Only in the job", "dash", "muted"),
}


class Choice(NamedTuple):
    """One of a row of filters."""

    value: str
    look: Look
    total: int | None


class Frame(NamedTuple):
    clusters: list[Cluster]
    cluster: Cluster | None  # None until there is one
    tabs: Sequence[tuple[str, str]] = TABS


def frame_of(request: HttpRequest) -> Frame:
    clusters = list(Cluster.objects.all())
    return Frame(clusters, chosen_cluster(clusters, request.GET.get("cluster", "")))
