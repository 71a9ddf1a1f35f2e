"""What the pages' filters share."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime, tzinfo
from typing import Any, NamedTuple

from django import forms
from django.http import Http404, HttpRequest, QueryDict

from ingest.models import Cluster

MOST_COUNTED = 5000  # beyond this a list's choices show no counts, so that it never reads every row
SEARCH_BOX = {"type": "search", "class": "grow", "data-key": "/", "aria-label": "Search"}
YEARS = range(1970, 9000)
_LOST_PLUS = re.compile(r"(?<=:\d\d) (?=\d\d:?\d\d$)")  # an offset's + arrives as a space unless it was encoded


FLEET_TABS = [("fleet-map", "Map"), ("nodes", "List"), ("outages", "Outages"), ("reason-patterns", "Reason patterns")]


def search_field(placeholder: str) -> forms.CharField:
    box = forms.TextInput({**SEARCH_BOX, "placeholder": placeholder})
    return forms.CharField(label="Search", required=False, widget=box)


def chosen_cluster(clusters: Sequence[Cluster], name: str) -> Cluster | None:
    """By default the first real one."""
    if name and not any(cluster.is_named(name) for cluster in clusters):
        raise Http404
    return min(clusters, key=lambda cluster: (not cluster.is_named(name), cluster.simulated), default=None)


def with_cluster_spelled(query: QueryDict, clusters: Sequence[Cluster]) -> QueryDict:
    """A list of choices knows each name in one case only."""
    query = query.copy()
    if named := next((cluster for cluster in clusters if cluster.is_named(query.get("cluster"))), None):
        query["cluster"] = named.name
    return query


def zone_of(clusters: Sequence[Cluster], name: str | None) -> tzinfo:
    """That of a list's times: its cluster's, or UTC where it shows several."""
    shown = [cluster for cluster in clusters if not name or cluster.is_named(name)]
    return shown[0].zone if len(shown) == 1 else UTC


class MomentField(forms.Field):
    """An ISO 8601 day or time. Without an offset it is in `zone`, and it is always shown in `zone`."""

    def __init__(self, label: str, zone: tzinfo) -> None:
        super().__init__(label=label, required=False, widget=forms.TextInput({"type": "datetime-local", "step": 1}))
        self.zone = zone

    def to_python(self, value: Any) -> datetime | None:
        if not value:
            return None
        try:
            time = datetime.fromisoformat(_LOST_PLUS.sub("+", value.strip()))
        except ValueError:
            time = None
        if time is None or time.year not in YEARS:
            raise forms.ValidationError("Enter a day or a time, such as 2026-03-02 or 2026-03-02T11:30.")
        return time.astimezone(self.zone) if time.tzinfo else time.replace(tzinfo=self.zone)

    def prepare_value(self, value: Any) -> str:
        try:
            time = self.to_python(value)
        except forms.ValidationError:
            return ""
        return f"{time:%Y-%m-%dT%H:%M:%S}" if time else ""


class FleetContext(NamedTuple):
    clusters: list[Cluster]
    cluster: Cluster | None  # None until there is one
    tabs: Sequence[tuple[str, str]] = FLEET_TABS


def fleet_context(request: HttpRequest) -> FleetContext:
    clusters = list(Cluster.objects.all())
    return FleetContext(clusters, chosen_cluster(clusters, request.GET.get("cluster", "")))
