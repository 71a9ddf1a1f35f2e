"""The job page's metrics. They are fetched after the page, so that the verdict never waits for them."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render
from django.views.decorators.http import require_safe

from ingest.fault_metrics import metrics_around
from reliability.verdicts import blamed_nodes
from webapp.accounts.access import visible_answer, visible_attempts
from webapp.accounts.permissions import principal_of
from webapp.charts.fault_metrics import metric_panel
from webapp.pages.guards import for_viewers


@for_viewers
@require_safe
def job_metrics(request: HttpRequest, pk: int) -> HttpResponse:
    principal = principal_of(request)
    diagnosed = visible_attempts(principal).exclude(diagnosis=None).select_related("cluster", "diagnosis", "verdict")
    attempt = get_object_or_404(diagnosed, pk=pk)
    assert attempt.diagnosis is not None
    answer = visible_answer(principal, attempt.diagnosis)
    found = metrics_around(attempt, answer, blamed_nodes(attempt), past_the_end=not principal.is_limited)
    tone, zone = attempt.verdict.sub_domain, attempt.cluster.zone
    panels = [metric_panel(each, found.time, tone, zone) for each in found.metrics if found.time]
    return render(request, "jobs/metrics.html", {"panels": panels, "compared": found.compared})
