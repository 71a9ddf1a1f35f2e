"""One incident: what broke, why we think so, what to do, and what it cost."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponseBase
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_safe

from attribution.diagnosis import Citation
from attribution.words import Role
from ingest.models import Attempt
from reliability.models import Incident, NodeFault
from reliability.narrowing import narrow
from reliability.similar import similar_incidents
from webapp.accounts.access import (
    listed_incidents,
    own_attempts,
    visible_answer,
    visible_attempts,
    visible_incidents,
    visible_streams,
)
from webapp.accounts.models import Principal
from webapp.accounts.permissions import principal_of
from webapp.pages.guards import for_viewers
from webapp.pages.line_notes import Place, margins
from webapp.pages.review import incident_forms
from webapp.pages.review.changes import ChangeForm

MOST_ROOTS = 3
MOST_SYMPTOMS = 6
MOST_SIMILAR = 5
MOST_LISTED = 100
MOST_LINKED_NODES = 4


@dataclass(frozen=True)
class RootLine:
    found: Citation | NodeFault
    reason: str
    file: str
    stream_id: int | None  # None where the reader may not open the file
    time: datetime | None
    attempt_id: int | None = None

    @property
    def place(self) -> Place | None:
        return (self.stream_id, self.found.line) if self.stream_id and self.found.line else None

    @property
    def url(self) -> str:
        marked_by = f"attempt={self.attempt_id}&" if self.attempt_id else ""
        return f"{reverse('log', args=[self.stream_id])}?{marked_by}line={self.found.line}" if self.place else ""


@for_viewers
@require_safe
def incident_page(request: HttpRequest, pk: int) -> HttpResponseBase:
    principal = principal_of(request)
    incident = get_object_or_404(visible_incidents(principal).select_related("cluster", "assignee"), pk=pk)
    if incident.merged_into_id:
        messages.info(request, f"Incident {pk} is now part of this one.")
        return redirect("incident", incident.merged_into_id)

    similar = similar_incidents(incident, listed_incidents(principal), MOST_SIMILAR)
    narrow([incident, *(one.incident for one in similar)], own_attempts(principal))
    attempts = visible_attempts(principal).filter(verdict__incident=incident).defer("record_json")
    listed = list(attempts.select_related("verdict__override").order_by("verdict__fault_time", "pk")[:MOST_LISTED])
    lead = attempts.select_related("diagnosis", "verdict__override").filter(pk=incident.lead_id or 0).first()
    # What a node's log says may tell of another team's job.
    outages, faults = incident.outages.select_related("node"), incident.faults.select_related("node", "stream")
    own_faults = [] if principal.is_limited else list(faults.filter(attempt=None).order_by("start", "pk")[:MOST_LISTED])
    own_outages = list(outages.order_by("start", "pk")[:MOST_LISTED])
    context = {
        "api": f"/api/v1/incidents/{pk}/",
        "splittable": principal.can_review and len(listed) + len(own_outages) + len(own_faults) > 1,
        "incident": incident,
        "zone": incident.cluster.zone,
        "attempts": listed,
        "outages": own_outages,
        "faults": own_faults,
        "nodes": list(incident.nodes.order_by("name")[: MOST_LINKED_NODES + 1]),
        "most_linked_nodes": MOST_LINKED_NODES,
        "similar": similar,
        "dialogs": _dialogs(incident) if principal.can_review else [],
        "assign": incident_forms.AssignForm(None, [incident], assignee=incident.assignee_id),
        **_grounds(incident, lead, own_faults, principal),
    }
    return render(request, "incidents/detail.html", context)


def _grounds(
    incident: Incident, lead: Attempt | None, faults: Sequence[NodeFault], principal: Principal
) -> dict[str, Any]:
    answer = visible_answer(principal, lead.diagnosis) if lead and lead.diagnosis else None
    evidence = answer.evidence if answer else ()
    roots = _cited(lead, [item for item in evidence if item.role is Role.ROOT][:MOST_ROOTS], principal) if lead else []
    if not roots or (lead and lead.verdict.sub_domain != incident.sub_domain):
        roots = [*map(_seen_on_a_node, faults), *roots][:MOST_ROOTS]
    places = [root.place for root in roots if root.place]
    notes = margins(principal, places, places)
    return {
        "lead": lead,
        "answer": answer,
        "roots": [(root, root.place and notes.get(root.place)) for root in roots],
        "symptoms": list({item.title: item for item in evidence if item.role is Role.SYMPTOM}.values())[:MOST_SYMPTOMS],
        "device": next((root.found.device for root in roots if root.found.device), ""),
        "gaps": [coverage for coverage in (answer.coverage if answer else ()) if coverage.status != "present"],
    }


def _cited(lead: Attempt, citations: Sequence[Citation], principal: Principal) -> list[RootLine]:
    assert lead.diagnosis is not None
    cited = lead.diagnosis.cited_files.filter(file__in=[item.file for item in citations])
    streams = dict(cited.filter(stream__in=visible_streams(principal)).values_list("file", "stream"))
    return [RootLine(item, item.reason, item.file, streams.get(item.file), item.time, lead.pk) for item in citations]


def _seen_on_a_node(fault: NodeFault) -> RootLine:
    reason = f"Seen in the evidence of {fault.node.name}, whether or not a job was running."
    return RootLine(fault, reason, str(fault.stream or ""), fault.stream_id, fault.start)


def _dialogs(incident: Incident) -> list[ChangeForm]:
    initial = {name: getattr(incident, name) for name in ("ticket", "fix", "follow_up", "follow_up_done")}
    verbs = ("resolve", "ticket", "follow-up", "dismiss", "merge", "split")
    return [incident_forms.FORMS[verb](None, [incident], **initial) for verb in verbs]
