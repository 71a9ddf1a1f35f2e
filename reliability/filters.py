"""The filters of the lists, which the pages and the API share."""

from collections.abc import Iterable
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, cast

from django import forms
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db.models import Q, QuerySet
from django.db.models.functions import Coalesce
from django.utils import timezone
from django_filters import BooleanFilter, CharFilter, ChoiceFilter, DateTimeFilter, Filter, FilterSet
from django_filters.widgets import BooleanWidget

from attribution.enums import Confidence, Outcome, SubDomain
from attribution.hostlist import short_host
from attribution.titles import CAUSE_TITLES
from ingest.clusters import node_name
from ingest.models import Allocation, Attempt, NodeState
from reliability.causes import cause_named
from reliability.incidents.struck import incidents_striking
from reliability.models import Incident, IncidentAttempt, Outage
from reliability.search.lists import AuditSearch, IncidentSearch, JobSearch, ListSearch, OutageSearch, RunSearch

MAX_ID = 2**63 - 1  # the largest number that the databases can compare
MAX_NODE_STATES = 50

SEARCH_HELP = (
    "Words that must all fit, in any letter case: a job as `4242`, `#4242` or `slurm-4242.out`, a user, an account, "
    "a host list, a part of a node's name, a GPU's serial number or UUID, or words of a text. "
    "Quotes keep a phrase whole."
)
THOROUGH_HELP = "Look for `q` in the texts of all rows, and not only of the newest."

UNASSIGNED = "(nobody)"  # no username has brackets
INCIDENT_STATUSES = {
    "unresolved": Q(status__in=[Incident.Status.OPEN, Incident.Status.ACKNOWLEDGED]),
    "open": Q(status=Incident.Status.OPEN),
    "acknowledged": Q(status=Incident.Status.ACKNOWLEDGED),
    "resolved": Q(status=Incident.Status.RESOLVED),
    "dismissed": Q(dismissed=True),
    "follow_up": Q(follow_up_done=False) & ~Q(follow_up=""),
    "all": Q(),
}

Rows = QuerySet[Any]


class IdFilter(Filter):  # type: ignore[misc]
    field_class = forms.IntegerField

    def __init__(self, *args: str, min_value: int = 1, **options: Any) -> None:
        super().__init__(*args, min_value=min_value, max_value=MAX_ID, **options)


class FlagFilter(BooleanFilter):  # type: ignore[misc]
    """Takes true, false, 1 or 0, in any letter case."""

    def __init__(self, *args: str, **options: Any) -> None:
        super().__init__(*args, widget=BooleanWidget, **options)


class NodeNameFilter(CharFilter):  # type: ignore[misc]
    """Takes any spelling of a node's name."""

    def filter(self, rows: Rows, name: str) -> Rows:
        return rows.filter(**{self.field_name: node_name(name)}) if name else rows


class CauseFilter(CharFilter):  # type: ignore[misc]
    """Takes a cause, or its title as the pages show it."""

    def filter(self, rows: Rows, text: str) -> Rows:
        if not text:
            return rows
        as_typed = rows.filter(**{self.field_name: text})
        cause = text if text in CAUSE_TITLES else cause_named(text)
        return as_typed if cause == text or as_typed.exists() else rows.filter(**{self.field_name: cause})


def choices_of(values: Iterable[str]) -> list[tuple[str, str]]:
    return [(str(value), str(value)) for value in values]


def window_filters(field: str, help_text: str, **start_options: str) -> type:
    """A base class with `from` and `to`, a half-open window of time. A class's body could not name `from`."""
    storable = [
        MinValueValidator(datetime.min.replace(tzinfo=UTC)),
        MaxValueValidator(datetime.max.replace(tzinfo=UTC)),
    ]
    ends = {
        "from": DateTimeFilter(field, "gte", validators=storable, help_text=help_text, **start_options),
        "to": DateTimeFilter(field, "lt", validators=storable, help_text="Not included."),
    }
    return type("WindowFilters", (FilterSet,), ends)


def unchanged(rows: Rows, _name: str, _value: object) -> Rows:
    """The method of a parameter that is no filter by itself, but is read by other filters or by the view."""
    return rows


class SearchFilter(FilterSet):  # type: ignore[misc]
    """The base of a list whose search reads only its newest texts."""

    q = CharFilter(method=unchanged, help_text=SEARCH_HELP)
    thorough = FlagFilter(method=unchanged, help_text=THOROUGH_HELP)

    def __init__(self, *args: Any, limited: bool) -> None:
        super().__init__(*args)
        self.limited = limited
        self.texts_from: datetime | None = None  # `qs` did not read the texts of older rows

    def search(self) -> ListSearch:
        raise NotImplementedError

    @cached_property
    def qs(self) -> Rows:
        """The search comes last, so that the newest texts are the newest of what the other filters leave."""
        rows, given = super().qs, self.form.cleaned_data
        found, self.texts_from = self.search().find(rows, given.get("q", ""), thorough=bool(given.get("thorough")))
        return found


class AttemptFilter(
    SearchFilter,
    window_filters("when", "It ended, or else started, then or later. The latest come first."),  # type: ignore[misc]
):
    cluster = CharFilter("cluster__name")
    outcome = ChoiceFilter(choices=choices_of(Outcome))
    sub_domain = ChoiceFilter("verdict__sub_domain", choices=choices_of(SubDomain))
    cause = CauseFilter("verdict__cause", label="Cause")
    overridden = FlagFilter("verdict__overridden")
    engine_changed = FlagFilter("verdict__engine_changed")
    incident = IdFilter("verdict__grouping__incident", label="Incident number")
    confidence = ChoiceFilter(choices=choices_of(Confidence))
    node = NodeNameFilter("nodes__name", help_text="It ran on this node.")

    class Meta:
        model = Attempt
        fields = ["job", "user", "account", "partition"]

    def search(self) -> ListSearch:
        return JobSearch(limited=self.limited)


class IncidentFilter(SearchFilter, window_filters("start", "It began then or later.", method="by_start")):  # type: ignore[misc]
    """`members` limits a search to some attempts, so that it cannot reveal a job that its reader may not see."""

    # One of the incident's attempts must fit all of these filters.
    ATTEMPT_LOOKUPS = {
        "partition": "partition",
        "account": "account",
        "user": "user",
        "min_gpus": "gpus__gte",
        "max_gpus": "gpus__lte",
    }

    cluster = CharFilter("cluster__name")
    status = ChoiceFilter(choices=choices_of(INCIDENT_STATUSES), method="by_status")
    sub_domain = ChoiceFilter(choices=choices_of(SubDomain))
    cause = CauseFilter()
    node = CharFilter(method="by_node", label="Node at fault", help_text="This node was at fault.")
    component = CharFilter(label="Shared component")
    assignee = CharFilter(method="by_assignee", help_text=f"A username, or {UNASSIGNED}.")
    failures = FlagFilter(method="only_failures", help_text="Only those that MTBF counts.")
    overlapping = FlagFilter(method=unchanged, help_text="Also those that began before `from` and went on.")
    reviewed_as = CharFilter(method="by_review", help_text="Reviewed, where the engine had said this sub-domain.")
    partition = CharFilter(method=unchanged, label="Partition")
    account = CharFilter(method=unchanged, label="Account")
    user = CharFilter(method=unchanged, label="User")
    min_gpus = IdFilter(method=unchanged, min_value=0, label="Fewest GPUs in a job")
    max_gpus = IdFilter(method=unchanged, min_value=0, label="Most GPUs in a job")

    def __init__(self, *args: Any, members: QuerySet[IncidentAttempt] | None) -> None:
        super().__init__(*args, limited=members is not None)
        self.members = IncidentAttempt.objects.all() if members is None else members

    def search(self) -> ListSearch:
        return IncidentSearch(self.members.filter(incident__isnull=False), limited=self.limited)

    def filter_queryset(self, incidents: Rows) -> Rows:
        incidents, given = cast(Rows, super().filter_queryset(incidents)), self.form.cleaned_data
        lookups = {
            lookup: given[name] for name, lookup in self.ATTEMPT_LOOKUPS.items() if given[name] not in ("", None)
        }
        if lookups:
            incidents = incidents.filter(pk__in=incidents_striking(self.members.filter(**lookups)))
        return incidents

    def by_start(self, incidents: Rows, _: str, time: datetime) -> Rows:
        overlapping = self.form.cleaned_data["overlapping"]
        return incidents.filter(Q(end=None) | Q(end__gte=time) if overlapping else Q(start__gte=time))

    def by_status(self, incidents: Rows, _: str, value: str) -> Rows:
        return incidents.filter(INCIDENT_STATUSES[value])

    def by_node(self, incidents: Rows, _: str, node: str) -> Rows:
        return incidents.filter(
            pk__in=Incident.nodes.through.objects.filter(node__name=node_name(node)).values("incident")
        )

    def by_assignee(self, incidents: Rows, _: str, name: str) -> Rows:
        if name == UNASSIGNED:
            return incidents.filter(assignee=None)
        return incidents.filter(assignee__isnull=False, assignee__username=name)

    def only_failures(self, incidents: Rows, _: str, wanted: bool) -> Rows:
        return incidents.filter(is_failure=True) if wanted else incidents

    def by_review(self, incidents: Rows, _: str, sub_domain: str) -> Rows:
        reviewed = self.members.filter(
            incident__isnull=False,
            verdict__override__isnull=False,
            verdict__override__diagnosis__body__sub_domain=sub_domain,
        )
        return incidents.filter(pk__in=reviewed.values("incident"))


class OutageFilter(window_filters("start", "It lasted beyond this.", method="not_over_by")):  # type: ignore[misc]
    cluster = CharFilter("cluster__name")
    node = NodeNameFilter("node__name")
    kind = ChoiceFilter(choices=Outage.Kind.choices)
    incident = IdFilter("grouping__incident")
    q = CharFilter(method="search", help_text=SEARCH_HELP)
    current = FlagFilter(method="by_current", help_text="The node is in it now.")
    reviewed = FlagFilter(method="by_review", help_text="A reviewer added, corrected or reclassified it.")

    def search(self, outages: Rows, _: str, text: str) -> Rows:
        return OutageSearch(limited=False).find(outages, text).rows

    def by_current(self, outages: Rows, _: str, wanted: bool) -> Rows:
        current = Outage.objects.at(timezone.now())
        return outages & current if wanted else outages.exclude(pk__in=current)

    def by_review(self, outages: Rows, _: str, wanted: bool) -> Rows:
        reviewed = Q(edited=True) | Q(override__isnull=False)
        return outages.filter(reviewed if wanted else ~reviewed)

    def not_over_by(self, outages: Rows, _: str, time: datetime) -> Rows:
        return outages.filter(Q(end=None) | Q(end__gt=time) | Q(start=time))


class SubjectFilter(FilterSet):  # type: ignore[misc]
    """Filters notes or audit entries by what they are about."""

    cluster = CharFilter("cluster__name")
    incident = IdFilter()
    attempt = IdFilter()
    node = NodeNameFilter("node__name")


class AuditSearchFilter(SearchFilter, SubjectFilter):
    def search(self) -> ListSearch:
        return AuditSearch(limited=self.limited)


class RunFilter(SearchFilter):
    def search(self) -> ListSearch:
        return RunSearch(limited=self.limited)


def node_states_during(outage: Outage) -> list[NodeState]:
    """The node's state records from the time of the outage."""
    records = NodeState.objects.filter(node_id=outage.node_id).annotate(begun=Coalesce("start", "first_reported_at"))
    corrected = list(
        outage.edits.filter(withdrawn_at=None).exclude(original_start=None).values_list("original_start", flat=True)
    )
    during = (Q(end=None) | Q(end__gt=outage.start)) & (Q(begun__lt=outage.end) if outage.end else Q())
    found = list(
        records.filter(during | Q(begun__in=[outage.start, *corrected])).order_by("begun", "-pk")[:MAX_NODE_STATES]
    )
    closed = {
        (record.origin, record.start) for record in records.filter(start__in=[r.start for r in found]) if record.end
    }
    return [record for record in found if record.end or not record.start or (record.origin, record.start) not in closed]


def attempt_ids_on(node: str) -> Rows:
    return Allocation.objects.filter(node__name=short_host(node)).values_list("attempt", flat=True)
