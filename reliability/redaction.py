"""Incidents as they are shown to a viewer who is limited to some jobs."""

from collections.abc import Sequence
from operator import attrgetter

from django.db.models import QuerySet
from more_itertools import map_reduce

from ingest.models import Attempt
from reliability.incidents.struck import swap_faults
from reliability.incidents.summaries import AttemptTotals, attempt_totals, headline_of, primary_verdicts
from reliability.models import Incident, Verdict


def redact_incidents(incidents: Sequence[Incident], own: QuerySet[Attempt] | None) -> None:
    """Summarise each incident from the `own` attempts alone, in memory. Never save the incidents afterwards.

    If `own` is None, the reader sees all jobs, and nothing changes.
    """
    if own is None or not incidents:
        return
    verdicts = Verdict.objects.filter(grouping__incident__in=incidents, attempt__in=own)
    totals, leads = attempt_totals(verdicts), primary_verdicts(verdicts)
    restricted = set(verdicts.filter(override__reason_restricted=True).values_list("pk", flat=True))
    swapped = swap_faults(own).filter(incident__in=incidents).order_by("start", "pk")
    swaps_by_incident = map_reduce(swapped, attrgetter("incident_id"))
    for incident in incidents:
        total, swaps = totals.get(incident.pk, AttemptTotals()), swaps_by_incident.get(incident.pk, [])
        incident.attempt_count, incident.job_loss, incident.loss_estimated = (
            total.number,
            total.loss + sum(swap.gpu_hours_lost for swap in swaps),
            total.estimated > 0,
        )
        incident.gpu_hours_lost = incident.job_loss + incident.capacity_loss
        incident.start, incident.end = total.first_fault or incident.start, None if total.running else total.last_end
        if swaps and not total.number:
            incident.start, incident.end = swaps[0].start, swaps[-1].end
        incident.resolved_at = incident.end if incident.auto_resolution else incident.resolved_at
        # People write these fields with the whole incident in mind.
        incident.follow_up = incident.ticket = incident.title = incident.summary = incident.action = ""
        incident.primary_attempt_id = None
        if lead := leads.get(incident.pk):
            lead = lead._replace(reason=None) if lead.pk in restricted else lead
            headline = headline_of(lead, [], [], incident.component or incident.node_list)
            for name, value in (headline._asdict() | {"primary_attempt_id": lead.pk}).items():
                setattr(incident, name, value)
        elif swaps:
            incident.title, incident.summary, incident.action = swaps[0].title, swaps[0].summary, swaps[0].action
