"""The part of a job's page that compares it with its last good attempt."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render
from django.views.decorators.http import require_safe

from ingest.diagnoses.good_attempts import MAX_AGE
from reliability.comparison.differences import StepTimes, compare_with_last_good
from webapp.accounts.access import visible_attempts, visible_streams
from webapp.accounts.permissions import for_viewers, principal_of

# Step times vary by this share from one attempt to the next without a cause.
USUAL_VARIATION = 0.03
MAX_UNFOLDED = 8


@for_viewers
@require_safe
def job_comparison(request: HttpRequest, pk: int) -> HttpResponse:
    """It is fetched after the page, so that the verdict never waits for two logs to be read."""
    principal = principal_of(request)
    attempts = visible_attempts(principal)
    attempt = get_object_or_404(attempts.select_related("cluster", "diagnosis"), pk=pk)
    comparison = compare_with_last_good(attempt, attempts, visible_streams(principal))
    settings, lines = (comparison.output.settings, comparison.output.new_lines) if comparison.output else ([], [])
    printed = [change for change in settings if change.now][:MAX_UNFOLDED]
    context = {
        "attempt": attempt,
        "comparison": comparison,
        "max_age": MAX_AGE,
        "step_change": _step_change(comparison.step_time),
        "settings": printed,
        "more_settings": settings[len(printed) :],
        "lines": lines[:MAX_UNFOLDED],
        "more_lines": lines[MAX_UNFOLDED:],
    }
    return render(request, "jobs/comparison.html", context)


def _step_change(times: StepTimes | None) -> str:
    if not (times and times.seconds and times.seconds_before):
        return ""
    change = times.seconds / times.seconds_before - 1
    if abs(change) < USUAL_VARIATION:
        return "about the same"
    return f"{abs(change):.0%} {'longer' if change > 0 else 'shorter'}"
