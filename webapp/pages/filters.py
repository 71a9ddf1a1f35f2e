"""What the lists' filters share: the base of their filter sets, and their fields."""

import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, tzinfo
from typing import Any, NamedTuple, cast

from django import forms
from django.http import HttpRequest, QueryDict
from django_filters import Filter, FilterSet

from ingest.models import Cluster
from reliability.filters import Rows, choices_of, unchanged
from reliability.search.terms import MAX_LENGTH
from webapp.pages.cluster_choice import chosen_cluster

MAX_COUNTED = 5000  # beyond this a list's choices show no counts, so that it never reads every row
SEARCH_BOX = {"type": "search", "class": "grow", "data-key": "/", "aria-label": "Search", "maxlength": MAX_LENGTH}
YEARS = range(1970, 9000)
_LOST_PLUS = re.compile(r"(?<=:\d\d) (?=\d\d:?\d\d$)")  # an offset's + arrives as a space unless it was encoded


FLEET_TABS = [
    ("fleet-map", "Map"),
    ("nodes", "List"),
    ("suspects", "Suspects"),
    ("placement", "Place a job"),
    ("gpus", "GPUs"),
    ("cohorts", "Cohorts"),
    ("actions", "Drains and returns"),
    ("outages", "Outages"),
    ("reason-patterns", "Reason patterns"),
]


class PageFilter(FilterSet):  # type: ignore[misc]
    """The first base of a page's filter set. The second is the filter set that the page shares with the API.

    Only the filters in `plain` and `page_fields` apply. `qs` is empty if one of them is invalid.
    """

    plain: Sequence[str] = ()  # the filters that are shown with their own fields
    facet = ""  # `qs` leaves this filter out, so that its choices can be counted before `by_facet` applies it

    def __init__(self, query: QueryDict, rows: Rows, clusters: Sequence[Cluster] = (), **options: Any) -> None:
        super().__init__(query.copy(), rows, **options)
        self.clusters = clusters
        self.named_cluster = next((cluster for cluster in clusters if cluster.is_named(query.get("cluster"))), None)
        if self.named_cluster:
            self.data["cluster"] = self.named_cluster.name  # a list of choices knows each name in one letter case only
        if query.get("format") == "csv":
            self.data["thorough"] = "true"
        shown = [self.named_cluster] if self.named_cluster else clusters
        self.zone = shown[0].zone if len(shown) == 1 else UTC

        for name in self.plain:
            self.form.fields[name].help_text = ""  # it is written for the API
        self.form.fields = {name: self.form.fields[name] for name in self.plain} | self.page_fields()
        self._facet_filter = self.filters.pop(self.facet, None)
        for name in self.form.fields:
            self.filters.setdefault(name, Filter(method=unchanged))

    def page_fields(self) -> dict[str, forms.Field]:
        """Fields that replace the filters' own, or that only the view reads."""
        raise NotImplementedError

    def filter_queryset(self, rows: Rows) -> Rows:
        return super().filter_queryset(rows) if self.is_valid() else rows.none()

    def by_facet(self, rows: Rows) -> Rows:
        return cast(Rows, self._facet_filter.filter(rows, self.value_of(self.facet)))

    def value_of(self, name: str) -> Any:
        """An invalid value counts as left out."""
        return "" if name in self.errors else self.form.cleaned_data[name]

    def cluster_field(self) -> forms.ChoiceField:
        return select_field("Cluster", [("", "All clusters"), *choices_of(each.name for each in self.clusters)])


class CheckboxField(forms.BooleanField):
    """An empty box does not filter, whereas False would."""

    def __init__(self, label: str | None = None) -> None:
        super().__init__(label=label, required=False, widget=forms.CheckboxInput({"value": "true"}))

    def clean(self, value: Any) -> bool | None:
        return super().clean(value) or None


def select_field(label: str, choices: Sequence[tuple[str, str]]) -> forms.ChoiceField:
    return forms.ChoiceField(label=label, required=False, choices=choices, widget=forms.Select({"aria-label": label}))


def hidden_choice_field(values: Iterable[str]) -> forms.ChoiceField:
    return forms.ChoiceField(required=False, choices=choices_of(values), widget=forms.HiddenInput)


def search_field(placeholder: str) -> forms.CharField:
    box = forms.TextInput({**SEARCH_BOX, "placeholder": placeholder})
    return forms.CharField(label="Search", required=False, widget=box)


class LocalTimeField(forms.Field):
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
    cluster: Cluster | None  # None until a cluster exists
    tabs: Sequence[tuple[str, str]] = FLEET_TABS


def fleet_context(request: HttpRequest) -> FleetContext:
    clusters = list(Cluster.objects.all())
    return FleetContext(clusters, chosen_cluster(request, clusters))
