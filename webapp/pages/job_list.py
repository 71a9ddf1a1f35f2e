"""The list of jobs."""

from collections import Counter
from collections.abc import Callable, Sequence
from datetime import date, datetime, time, tzinfo
from typing import Any

from django import forms
from django.db.models import Count, F, QuerySet
from django.http import HttpRequest, HttpResponseBase, QueryDict
from django.shortcuts import render
from django.views.decorators.http import require_safe

from attribution.words import Outcome, SubDomain
from ingest.models import Attempt, Cluster
from ingest.outbox.entries import active_entries
from reliability.job_search import ran_on, search_jobs
from webapp.accounts.access import visible_attempts
from webapp.accounts.permissions import principal_of
from webapp.pages.csv_lists import attributes, csv_response, wants_csv
from webapp.pages.filters import MOST_COUNTED, search_field, with_cluster_spelled, zone_of
from webapp.pages.guards import for_viewers
from webapp.pages.words import Chip
from webapp.paging import page_of

READING = ("ingest.tasks.read_uploads", "ingest.tasks.diagnose_jobs", "ingest.tasks.load_demo")
MORE = ("user", "account", "partition", "node", "cause", "incident", "since", "until")
EXACT = {
    **{name: name for name in ("outcome", "user", "account", "partition")},
    **{name: f"verdict__{name}" for name in ("cause", "incident", "overridden")},
}


def _of_verdict(name: str) -> Callable[[object], object]:
    return lambda attempt: getattr(getattr(attempt, "verdict", None), name, None)


COLUMNS = {
    **attributes("id", cluster="cluster.name", job="job", attempt="number"),
    **attributes("name", "user", "account", "partition", "outcome"),
    **{name: _of_verdict(name) for name in ("sub_domain", "cause", "nodes", "overridden", "gpu_hours_lost")},
    "incident": _of_verdict("incident_id"),
    **attributes(engine_sub_domain="sub_domain", engine_confidence="confidence", engine_summary="summary"),
    **attributes("gpus", "node_count", "node_list", submit_utc="submit", start_utc="start", end_utc="end"),
}


def _day(label: str) -> forms.DateField:
    return forms.DateField(label=label, required=False, widget=forms.DateInput({"type": "date"}))


class JobFilters(forms.Form):
    q = search_field("Job id, name, user, node or words of the verdict")
    cluster = forms.ChoiceField(required=False, widget=forms.Select({"aria-label": "Cluster"}))
    outcome = forms.ChoiceField(
        required=False,
        choices=[("", "Any outcome"), *((outcome.value, outcome.capitalize()) for outcome in Outcome)],
        widget=forms.Select({"aria-label": "Outcome"}),
    )
    sub_domain = forms.ChoiceField(
        required=False, choices=[(name.value, name.value) for name in SubDomain], widget=forms.HiddenInput
    )
    user = forms.CharField(required=False)
    account = forms.CharField(required=False)
    partition = forms.CharField(required=False)
    node = forms.CharField(label="Ran on node", required=False)
    cause = forms.CharField(required=False)
    incident = forms.IntegerField(required=False, min_value=1, max_value=2**62)
    overridden = forms.BooleanField(label="Only overridden", required=False)
    thorough = forms.BooleanField(required=False)
    since = _day("From")
    until = _day("To")

    def __init__(self, query: QueryDict, clusters: Sequence[Cluster]) -> None:
        super().__init__(with_cluster_spelled(query, clusters))
        self.clusters = {cluster.name: cluster for cluster in clusters}
        self.zone = zone_of(clusters, query.get("cluster"))
        choice: Any = self.fields["cluster"]
        choice.choices = [("", "All clusters"), *((cluster.name, cluster.name) for cluster in clusters)]

    def more(self) -> list[forms.BoundField]:
        return [self[name] for name in (*MORE, "overridden")]

    def uses_more(self) -> bool:
        return any(field.value() for field in self.more())

    def narrow(self, attempts: QuerySet[Attempt]) -> QuerySet[Attempt]:
        """By everything but the words, and the sub-domain, whose choices are counted first."""
        if not self.is_valid():
            return attempts.none()
        chosen = {name: value for name, value in self.cleaned_data.items() if value}
        attempts = attempts.filter(**{by: chosen[name] for name, by in EXACT.items() if name in chosen})
        if "cluster" in chosen:
            attempts = attempts.filter(cluster=self.clusters[chosen["cluster"]])
        if "node" in chosen:
            attempts = attempts.filter(pk__in=ran_on(chosen["node"]))
        if "since" in chosen:
            attempts = attempts.filter(when__gte=_instant(chosen["since"], time.min, self.zone))
        if "until" in chosen:
            attempts = attempts.filter(when__lte=_instant(chosen["until"], time.max, self.zone))
        return attempts


def _instant(day: date, at: time, zone: tzinfo) -> datetime:
    # The first and last days of the calendar overflow when moved to UTC.
    return datetime.combine(min(max(day, date(1970, 1, 1)), date(9000, 1, 1)), at, zone)


@for_viewers
@require_safe
def job_list(request: HttpRequest) -> HttpResponseBase:
    principal = principal_of(request)
    clusters = list(Cluster.objects.all())
    form = JobFilters(request.GET, clusters)
    attempts = form.narrow(visible_attempts(principal))

    thorough = form.cleaned_data.get("thorough") or wants_csv(request)
    attempts, texts_from = search_jobs(attempts, form.cleaned_data.get("q", ""), thorough=thorough)

    counted = not attempts[MOST_COUNTED:].exists()
    counts = Counter(dict(attempts.values_list("verdict__sub_domain").annotate(Count("pk"))) if counted else {})
    if sub_domain := form.cleaned_data.get("sub_domain"):
        attempts = attempts.filter(verdict__sub_domain=sub_domain)
    # The two times are equal. The verdict's is the one in the indexes by sub-domain and cause, which omit `none`.
    by_verdict = {sub_domain, form.cleaned_data.get("cause")} - {None, "", SubDomain.NONE}
    attempts = attempts.annotate(listed_at=F("verdict__when" if by_verdict else "when"))
    attempts = attempts.select_related("cluster", "verdict__override").defer("record_json")
    if wants_csv(request) and form.is_valid():
        return csv_response("jobs", COLUMNS, attempts.order_by("-listed_at", "-pk"))
    context = {
        "form": form,
        "filtered": form.has_changed(),
        "clusters": clusters,
        "chips": [Chip(name, counts[name] if counted else None) for name in SubDomain],
        "total": (counts[sub_domain] if sub_domain else counts.total()) if counted else None,
        "page": page_of(attempts.defer("node_list"), "listed_at", request.GET),
        "texts_from": texts_from,
        "importing": active_entries().filter(task__in=READING).exists(),
    }
    return render(request, "jobs/list.html", context)
