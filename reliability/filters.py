"""The filters of the lists, which the pages and the API share.

A search finds ids and owners at any age. No index finds a part of a text, so a search reads only the newest texts.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple, cast

from django import forms
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db.models import Q, QuerySet
from django.db.models.functions import Coalesce
from django.utils import timezone
from django_filters import BooleanFilter, CharFilter, ChoiceFilter, DateTimeFilter, Filter, FilterSet
from django_filters.widgets import BooleanWidget

from attribution.enums import Confidence, Outcome, SubDomain
from attribution.hostlist import HostListError, expand_hosts, short_host
from attribution.titles import CAUSE_TITLES
from ingest.clusters import node_name
from ingest.models import Allocation, Attempt, GpuLocation, NodeState
from reliability.causes import cause_named
from reliability.models import Incident, IncidentAttempt, Outage
from reliability.nodes.status import NodeSummary

MAX_ID = 2**63 - 1  # the largest number that the databases can compare
MAX_ID_DIGITS = 18
MAX_WORDS = 10
MAX_JOB_TEXTS = 10_000
MAX_INCIDENT_TEXTS = 3000
MAX_LISTED_IDS = 10_000
MAX_HOSTS = 2000
MAX_NODE_STATES = 50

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


class FoundAttempts(NamedTuple):
    attempts: QuerySet[Attempt]
    texts_from: datetime | None  # the names and summaries of older attempts were not read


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


class AttemptFilter(window_filters("when", "It ended, or else started, then or later. The latest come first.")):  # type: ignore[misc]
    cluster = CharFilter("cluster__name")
    outcome = ChoiceFilter(choices=choices_of(Outcome))
    sub_domain = ChoiceFilter("verdict__sub_domain", choices=choices_of(SubDomain))
    cause = CauseFilter("verdict__cause", label="Cause")
    overridden = FlagFilter("verdict__overridden")
    engine_changed = FlagFilter("verdict__engine_changed")
    incident = IdFilter("verdict__grouping__incident", label="Incident")
    confidence = ChoiceFilter(choices=choices_of(Confidence))
    node = NodeNameFilter("nodes__name", help_text="It ran on this node.")

    class Meta:
        model = Attempt
        fields = ["job", "user", "account", "partition"]


class IncidentFilter(window_filters("start", "It began then or later.", method="by_start")):  # type: ignore[misc]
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
    component = CharFilter(label="Shared part")
    assignee = CharFilter(method="by_assignee", help_text=f"A username, or {UNASSIGNED}.")
    failures = FlagFilter(method="only_failures", help_text="Only those that MTBF counts.")
    overlapping = FlagFilter(method=unchanged, help_text="Also those that began before `from` and went on.")
    reviewed_as = CharFilter(method="by_review", help_text="Reviewed, where the engine had said this sub-domain.")
    partition = CharFilter(method=unchanged, label="Partition")
    account = CharFilter(method=unchanged, label="Account")
    user = CharFilter(method=unchanged, label="User")
    min_gpus = IdFilter(method=unchanged, min_value=0, label="Job of at least (GPUs)")
    max_gpus = IdFilter(method=unchanged, min_value=0, label="Job of at most (GPUs)")
    q = CharFilter(method=unchanged, help_text="Words in its title, cause, ticket, nodes or jobs.")
    thorough = FlagFilter(
        method=unchanged,
        help_text=f"Look for `q` in the texts of all, and not only of the newest {MAX_INCIDENT_TEXTS:,}.",
    )

    def __init__(self, *args: Any, members: QuerySet[IncidentAttempt] | None) -> None:
        super().__init__(*args)
        self.sees_all = members is None
        self.members = (IncidentAttempt.objects.all() if members is None else members).filter(incident__isnull=False)
        self.texts_from: datetime | None = None  # `qs` did not read the texts of incidents that began before this

    def filter_queryset(self, incidents: Rows) -> Rows:
        incidents, given = cast(Rows, super().filter_queryset(incidents)), self.form.cleaned_data
        lookups = {
            lookup: given[name] for name, lookup in self.ATTEMPT_LOOKUPS.items() if given[name] not in ("", None)
        }
        if lookups:
            incidents = incidents.filter(pk__in=self.members.filter(**lookups).values("incident"))
        # The search comes last, so that the newest texts are the newest of what the other filters leave.
        if not (words := words_of(given["q"])):
            return incidents
        self.texts_from = None if given["thorough"] else _time_of_nth_newest(incidents, "start", MAX_INCIDENT_TEXTS)
        newest = incidents.filter(start__gte=self.texts_from) if self.texts_from else incidents
        ids = (self._ids_named_by(word) | self._ids_mentioning(word, newest) for word in words)
        return incidents.filter(pk__among=set.intersection(*ids))

    def by_start(self, incidents: Rows, _: str, time: datetime) -> Rows:
        overlapping = self.form.cleaned_data["overlapping"]
        return incidents.filter(Q(end=None) | Q(end__gte=time) if overlapping else Q(start__gte=time))

    def by_status(self, incidents: Rows, _: str, value: str) -> Rows:
        return incidents.filter(INCIDENT_STATUSES[value])

    def by_node(self, incidents: Rows, _: str, node: str) -> Rows:
        return incidents.filter(pk__in=_incident_ids_blaming(node))

    def by_assignee(self, incidents: Rows, _: str, name: str) -> Rows:
        if name == UNASSIGNED:
            return incidents.filter(assignee=None)
        return incidents.filter(assignee__isnull=False, assignee__username=name)

    def only_failures(self, incidents: Rows, _: str, wanted: bool) -> Rows:
        return incidents.filter(is_failure=True) if wanted else incidents

    def by_review(self, incidents: Rows, _: str, sub_domain: str) -> Rows:
        reviewed = self.members.filter(
            verdict__override__isnull=False, verdict__override__diagnosis__body__sub_domain=sub_domain
        )
        return incidents.filter(pk__in=reviewed.values("incident"))

    def _ids_named_by(self, word: str) -> set[int]:
        """The incidents, of any age, of which the word is the number, a node, a job, a user or an account."""
        number, ids = word.removeprefix("#"), self.members.values_list("incident", flat=True)
        return {
            *([int(number)] if number.isdecimal() and len(number) <= MAX_ID_DIGITS else []),
            *_incident_ids_blaming(word),
            *ids.filter(pk__in=Attempt.objects.filter(_of_job(word)).values("pk")),
            *ids.filter(Q(user=word) | Q(account=word)),
        }

    def _ids_mentioning(self, word: str, incidents: Rows) -> set[int]:
        in_attempt = (
            Q(verdict__attempt__job__startswith=word)
            | Q(verdict__attempt__name__icontains=word)
            | Q(verdict__attempt__summary__icontains=word)
            | Q(verdict__cause__icontains=word)
        )
        ids = list(incidents.values_list("pk", flat=True))
        found = set(self.members.filter(in_attempt, incident__among=ids).values_list("incident", flat=True))
        if self.sees_all:
            in_incident = Q(title__icontains=word) | Q(cause__icontains=word) | Q(ticket__icontains=word)
            found.update(incidents.filter(in_incident).values_list("pk", flat=True))
        return found


class OutageFilter(window_filters("start", "It lasted beyond this.", method="not_over_by")):  # type: ignore[misc]
    cluster = CharFilter("cluster__name")
    node = NodeNameFilter("node__name")
    kind = ChoiceFilter(choices=Outage.Kind.choices)
    incident = IdFilter("grouping__incident")
    q = CharFilter(method="search", help_text="A host list, or words of the reason.")
    current = FlagFilter(method="by_current", help_text="The node is in it now.")
    reviewed = FlagFilter(method="by_review", help_text="A reviewer added, corrected or reclassified it.")

    def search(self, outages: Rows, _: str, text: str) -> Rows:
        return outages.filter(Q(node__name__in=sorted(_hosts_in(text))[:MAX_HOSTS]) | Q(reason__icontains=text))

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


def search_jobs(attempts: QuerySet[Attempt], text: str, *, thorough: bool) -> FoundAttempts:
    words = words_of(text)
    since = _time_of_nth_newest(attempts, "when", MAX_JOB_TEXTS) if words and not thorough else None
    for word in words:
        in_text = Q(job__startswith=word) | Q(name__icontains=word) | Q(summary__icontains=word)
        # A subquery among these choices would keep the database from using their indexes.
        ids = list(attempt_ids_on(word)[: MAX_LISTED_IDS + 1])
        on_node = Q(pk__in=ids if len(ids) <= MAX_LISTED_IDS else attempt_ids_on(word))
        named = _of_job(word) | Q(user=word) | Q(account=word) | on_node
        attempts = attempts.filter(named | (in_text & Q(when__gte=since) if since else in_text))
    # Asked for the newest of a few matches, the database would walk all attempts in the order of time.
    if words and len(found := list(attempts.values_list("pk", flat=True)[: MAX_LISTED_IDS + 1])) <= MAX_LISTED_IDS:
        attempts = Attempt.objects.filter(pk__among=found)
    return FoundAttempts(attempts, since)


def matching_nodes(nodes: Sequence[NodeSummary], text: str) -> list[NodeSummary]:
    """By a host list, a part of a name or of the reason, a rack, a block, or a GPU's UUID or serial number."""
    hosts, words = _hosts_in(text), text.lower()
    gpus = GpuLocation.objects.filter(Q(uuid__in=[text, f"GPU-{words.removeprefix('gpu-')}"]) | Q(serial=text))
    holders = set(gpus.values_list("node_id", flat=True))
    return [
        node
        for node in nodes
        if node.name in hosts
        or node.id in holders
        or words in node.name
        or words in node.reason.lower()
        or text in (node.rack, node.block)
    ]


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


def words_of(text: str) -> list[str]:
    return text.split()[:MAX_WORDS]


def _of_job(job: str) -> Q:
    """The attempts of this job, or of its array tasks."""
    return Q(job=job) | Q(job__startswith=f"{job}_")


def _time_of_nth_newest(rows: Rows, field: str, count: int) -> datetime | None:
    """The time from which there are `count` rows. None if there are no older rows."""
    times: list[datetime] = list(rows.order_by(f"-{field}").values_list(field, flat=True)[count - 1 : count + 1])
    return times[0] if len(times) == 2 else None


def _incident_ids_blaming(node: str) -> Rows:
    return Incident.nodes.through.objects.filter(node__name=node_name(node)).values_list("incident", flat=True)


def _hosts_in(text: str) -> set[str]:
    """The nodes that `text` names, if it is a host list."""
    with suppress(HostListError):
        return set(map(node_name, expand_hosts(text)))
    return set()
