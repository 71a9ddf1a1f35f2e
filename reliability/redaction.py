"""An incident as somebody may know it who sees only some of its jobs."""

from collections.abc import Sequence

from django.db.models import QuerySet

from ingest.models import Attempt
from reliability.incidents.summaries import AttemptTotals, attempt_totals, headline_of, primary_verdicts
from reliability.models import Incident, Verdict


def redact_incidents(incidents: Sequence[Incident], own: QuerySet[Attempt] | None) -> None:
    """Tell each from these attempts alone, in memory. Do not save them afterwards. None leaves them whole."""
    if own is None or not incidents:
        return
    verdicts = Verdict.objects.filter(grouping__incident__in=incidents, attempt__in=own)
    totals, leads = attempt_totals(verdicts), primary_verdicts(verdicts)
    restricted = set(verdicts.filter(override__reason_restricted=True).values_list("pk", flat=True))
    for incident in incidents:
        its = totals.get(incident.pk, AttemptTotals())
        incident.attempt_count, incident.job_loss, incident.loss_estimated = its.number, its.loss, its.estimated > 0
        incident.gpu_hours_lost = its.loss + incident.capacity_loss
        incident.start, incident.end = its.first_fault or incident.start, None if its.running else its.last_end
        # People write these with the whole incident in mind.
        incident.follow_up = incident.ticket = incident.title = incident.summary = incident.action = ""
        incident.primary_attempt_id = None
        if lead := leads.get(incident.pk):
            lead = lead._replace(reason=None) if lead.pk in restricted else lead
            headline = headline_of(lead, [], [], incident.component or incident.node_list)
            for name, value in (headline._asdict() | {"primary_attempt_id": lead.pk}).items():
                setattr(incident, name, value)
