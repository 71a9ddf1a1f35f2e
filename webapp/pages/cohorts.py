"""The cohorts and upgrades that fail more than the rest, and the incidents behind each count."""

from datetime import UTC

from django import forms
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_safe

from ingest.models import Cluster
from reliability.filters import choices_of
from reliability.fleet.cohort_exposure import DEFAULT_DAYS, ClusterCohorts
from reliability.fleet.cohorts import CohortKey, CohortKind
from webapp.accounts.permissions import for_fleet_viewers
from webapp.figures.windows import last_day_shown
from webapp.pages.filters import fleet_context
from webapp.pages.periods import Period, period_of
from webapp.pagination import page_of


class CohortForm(forms.Form):
    kind = forms.TypedChoiceField(choices=choices_of(CohortKind), coerce=CohortKind)
    value = forms.CharField()
    previous = forms.CharField(required=False)
    rest = forms.BooleanField(required=False)


@for_fleet_viewers
@require_safe
def cohort_page(request: HttpRequest) -> HttpResponse:
    fleet_page = fleet_context(request)
    return render(
        request, "cohorts/page.html", {**fleet_page._asdict(), "period": _period(request, fleet_page.cluster)}
    )


@for_fleet_viewers
@require_safe
def cohort_results(request: HttpRequest) -> HttpResponse:
    """The page loads this after itself."""
    if not (cluster := fleet_context(request).cluster):
        return redirect("cohorts")
    period = _period(request, cluster)
    comparison = ClusterCohorts(cluster, *period.window).compare()
    context = {
        "cluster": cluster,
        "period": period,
        "comparison": comparison,
        "standing_out": [one for one in comparison.results if one.stands_out],
        "upgrades": [one for one in comparison.results if one.key.previous and not one.stands_out],
        "others": [one for one in comparison.results if not (one.key.previous or one.stands_out)],
        "has_versions": cluster.version_periods.exists(),
    }
    return render(request, "cohorts/results.html", context)


@for_fleet_viewers
@require_safe
def cohort_incidents(request: HttpRequest) -> HttpResponse:
    cluster, form = fleet_context(request).cluster, CohortForm(request.GET)
    if not cluster or (not form.is_valid() and "kind" in request.GET):
        return redirect("cohorts")
    period, of_rest = _period(request, cluster), form.cleaned_data.pop("rest")
    key = CohortKey(**form.cleaned_data) if form.is_valid() else None
    incidents = ClusterCohorts(cluster, *period.window).incidents(key, of_rest=of_rest)
    context = {
        "cluster": cluster,
        "period": period,
        "key": key,
        "of_rest": of_rest,
        "total": incidents.count(),
        "page": page_of(incidents, "start", request.GET),
    }
    return render(request, "cohorts/incidents.html", context)


def _period(request: HttpRequest, cluster: Cluster | None) -> Period:
    query = request.GET.copy()
    query.setdefault("days", str(DEFAULT_DAYS))
    return period_of(query, cluster.zone, last_day_shown(cluster)) if cluster else period_of(query, UTC)
