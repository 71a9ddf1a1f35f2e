"""The cards on slow jobs, swaps and slow health checks."""

from django import template

from ingest.models import Attempt
from reliability.fleet.check_faults import checks_behind
from reliability.fleet.stragglers import SlowedJob, slowed_in, slowed_jobs
from reliability.models import Incident, Swap, Verdict
from reliability.models.checks import format_speed
from reliability.probes.swaps import ListedSwap, listed_swaps, swaps_in
from reliability.runs.queries import RunDetail
from webapp.accounts.access import own_attempts, visible_incidents
from webapp.accounts.permissions import principal_of

register = template.Library()

SOURCES = {"step_times": "the step times in the log", "probe": "the probe", "dumps": "the dumps of collectives"}

register.filter("speed", format_speed)
register.simple_tag(checks_behind)


@register.simple_tag(takes_context=True)
def slowdown_of(context: template.RequestContext, attempt: Attempt) -> list[SlowedJob]:
    if not attempt.verdict.slowdown_json:
        return []
    jobs, visible = slowed_jobs(Verdict.objects.filter(pk=attempt.pk)), visible_incidents(principal_of(context.request))
    for job in jobs:
        job.incident = job.incident if visible.filter(pk=job.incident or 0).exists() else None
    return jobs


@register.simple_tag(takes_context=True)
def slowdowns_in(context: template.RequestContext, incident: Incident) -> list[SlowedJob]:
    return slowed_in(incident.pk, own_attempts(principal_of(context.request)))


@register.simple_tag(takes_context=True)
def swaps_of(context: template.RequestContext, attempt: Attempt) -> list[ListedSwap]:
    return listed_swaps(attempt.swaps.all(), visible_incidents(principal_of(context.request)))


@register.simple_tag(takes_context=True)
def swaps_behind(context: template.RequestContext, incident: Incident) -> list[ListedSwap]:
    return swaps_in(incident.pk, own_attempts(principal_of(context.request)))


@register.simple_tag(takes_context=True)
def swaps_during(context: template.RequestContext, run: RunDetail) -> list[ListedSwap]:
    swaps = Swap.objects.filter(attempt__among=[attempt.id for attempt in run.attempts])
    return listed_swaps(swaps, visible_incidents(principal_of(context.request)))


@register.filter
def slowdown_sources(job: SlowedJob) -> str:
    return " and ".join(dict.fromkeys(SOURCES[period.source] for period in job.periods))
