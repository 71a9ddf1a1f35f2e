"""The review queue, and the page of one incident."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from django import forms
from django.contrib import messages
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponseBase, QueryDict
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_safe
from more_itertools import chunked

from attribution.diagnosis import Citation
from attribution.enums import EvidenceRole, SubDomain
from ingest.models import Attempt, Cluster
from reliability.filters import INCIDENT_STATUSES, UNASSIGNED, IncidentFilter, choices_of
from reliability.incidents.advice import update_actions
from reliability.incidents.similar import similar_incidents
from reliability.models import Incident, NodeFault, Tracker
from reliability.redaction import redact_incidents
from reliability.tickets.requests import tickets_of
from webapp.accounts.access import (
    listed_incidents,
    own_attempts,
    own_incident_attempts,
    visible_answer,
    visible_attempts,
    visible_incidents,
    visible_streams,
)
from webapp.accounts.models import Principal, reviewers
from webapp.accounts.permissions import for_viewers, principal_of
from webapp.pages import incident_forms
from webapp.pages.cause_field import CauseFilterField
from webapp.pages.csv_export import BATCH_SIZE, attributes, csv_response, wants_csv
from webapp.pages.filters import (
    MAX_COUNTED,
    CheckboxField,
    LocalTimeField,
    PageFilter,
    hidden_choice_field,
    search_field,
    select_field,
)
from webapp.pages.forms import ChangeForm
from webapp.pages.labels import Chip, sub_domain_name
from webapp.pages.notes import LineKey, notes_by_line
from webapp.pagination import page_of

ORDERS = {"": "gpu_hours_lost", "newest": "start"}
PLAIN_FILTERS = ("node", "component", "partition", "account", "user", "min_gpus", "max_gpus")
MORE_FILTERS = ("from", "to", "cause", *PLAIN_FILTERS, "reviewed_as")
STATUS_NAMES = {"follow_up": "Follow-up due"}
COLUMNS = {
    **attributes("id", cluster="cluster.name", start_utc="start", end_utc="end"),
    **attributes("title", "sub_domain", "cause", "confidence", "component", nodes="node_list", failure="is_failure"),
    **attributes(attempts="attempt_count", outages="outage_count"),
    **attributes("gpu_hours_lost", "job_loss", "capacity_loss", "loss_estimated"),
    **attributes("status", "dismissed", "assignee", "ticket", "fix", "follow_up", "follow_up_done"),
}

MAX_ROOTS = 3
MAX_SYMPTOMS = 6
MAX_SIMILAR = 5
MAX_LISTED = 100
MAX_LINKED_NODES = 4


class IncidentPageFilter(PageFilter, IncidentFilter):
    plain, facet = PLAIN_FILTERS, "sub_domain"

    def page_fields(self) -> dict[str, forms.Field]:
        # The address may name somebody who is no longer a reviewer.
        people = dict.fromkeys(
            [*(person.username for person in reviewers()), self.data.get("assignee", "").replace("\0", "")]
        )
        assignees = choices_of(name for name in people if name not in ("", UNASSIGNED))
        sub_domains = [(name.value, sub_domain_name(name)) for name in SubDomain]
        return {
            "q": search_field("Fault, node, job, user or ticket"),
            "status": hidden_choice_field(INCIDENT_STATUSES),
            "sub_domain": hidden_choice_field(SubDomain),
            "order": select_field("Order", [("", "Costliest first"), ("newest", "Newest first")]),
            "failures": CheckboxField("Failures only"),
            "overlapping": CheckboxField("Going on"),
            "cause": CauseFilterField(label="Cause", required=False),
            "reviewed_as": select_field("Diagnosis before its review", [("", ""), *sub_domains]),
            "thorough": CheckboxField(),
            "cluster": self.cluster_field(),
            "assignee": select_field("Assignee", [("", "Any assignee"), (UNASSIGNED, "Unassigned"), *assignees]),
            "from": LocalTimeField(
                "Still going on at" if self.data.get("overlapping") else "Began at or after", self.zone
            ),
            "to": LocalTimeField("Began before", self.zone),
        }

    def more(self) -> list[forms.BoundField]:
        return [self.form[name] for name in MORE_FILTERS]

    def in_use(self) -> list[forms.BoundField]:
        """The filters under "More filters" that have a value."""
        return [self.form[name] for name in (*MORE_FILTERS, "failures") if self.data.get(name)]

    def narrows(self) -> bool:
        return any(self.data.get(name) for name in self.form.fields if name not in ("status", "order", "thorough"))


class StatusTab(NamedTuple):
    value: str
    label: str


@for_viewers
@require_safe
def incident_queue(request: HttpRequest) -> HttpResponseBase:
    if not request.GET:
        # The bare address is the work that waits. A link with filters, as from a chart, shows every status.
        request.GET = QueryDict("status=unresolved")
    principal = principal_of(request)
    clusters, visible = list(Cluster.objects.all()), listed_incidents(principal)
    filters = IncidentPageFilter(request.GET, visible, clusters, members=own_incident_attempts(principal))
    form, chosen_sub_domain, incidents = filters.form, filters.value_of("sub_domain"), filters.by_facet(filters.qs)
    # An order by cost would tell a limited viewer what other teams' jobs lost.
    own, order = own_attempts(principal), "start" if principal.is_limited else ORDERS[filters.value_of("order")]
    if wants_csv(request) and form.is_valid():
        return csv_response("incidents", COLUMNS, _redacted(incidents.order_by(f"-{order}", "-pk"), own))
    rows = list(filters.qs.values_list("pk", "sub_domain", "gpu_hours_lost")[: MAX_COUNTED + 1])
    counts, counted = Counter(sub_domain for _, sub_domain, _ in rows), len(rows) <= MAX_COUNTED
    chosen = {pk: cost for pk, sub_domain, cost in rows if chosen_sub_domain in ("", sub_domain)}
    listed = Incident.objects.filter(pk__among=chosen) if counted else incidents
    page = page_of(_with_names(listed), order, request.GET)
    redact_incidents(page.items, own)
    context = {
        "filters": filters,
        "form": form,
        "clusters": clusters,
        "status": filters.value_of("status") or "all",
        "statuses": [StatusTab(name, STATUS_NAMES.get(name, name.capitalize())) for name in INCIDENT_STATUSES],
        "chips": [
            Chip(name, counts[name] if counted else None)
            for name in SubDomain
            if counts[name] or not counted or name == chosen_sub_domain
        ],
        "total": len(chosen) if counted else None,
        "total_cost": sum(chosen.values()),
        "page": page,
        "highest_cost": max((incident.gpu_hours_lost for incident in page.items), default=0),
        "has_any": bool(page.items) or visible.exists(),
    }
    return render(request, "incidents/queue.html", context)


def _with_names(incidents: QuerySet[Incident]) -> QuerySet[Incident]:
    return incidents.prefetch_related("cluster", "assignee").defer("action")


def _redacted(incidents: QuerySet[Incident], own: QuerySet[Attempt] | None) -> Iterator[Incident]:
    for some in chunked(_with_names(incidents).iterator(BATCH_SIZE), BATCH_SIZE):
        redact_incidents(some, own)
        yield from some


@dataclass(frozen=True)
class RootEvidence:
    found: Citation | NodeFault
    reason: str
    file: str
    stream_id: int | None  # None where the reader may not open the file
    time: datetime | None
    sub_domain: str  # of the diagnosis or the fault that it is from
    attempt_id: int | None = None

    @property
    def place(self) -> LineKey | None:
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

    similar = similar_incidents(incident, listed_incidents(principal), MAX_SIMILAR)
    redact_incidents([incident, *(one.incident for one in similar)], own_attempts(principal))
    update_actions([incident])
    attempts = visible_attempts(principal).filter(verdict__grouping__incident=incident).defer("record_json")
    listed = list(
        attempts.select_related("verdict__override", "verdict__grouping").order_by(
            "verdict__grouping__fault_time", "pk"
        )[:MAX_LISTED]
    )
    lead = attempts.select_related("diagnosis", "verdict__override").filter(pk=incident.primary_attempt_id or 0).first()
    # What a node's log says may tell of another team's job.
    outages, faults = incident.outages.select_related("node"), incident.faults.select_related("node", "stream")
    own_faults = [] if principal.is_limited else list(faults.filter(attempt=None).order_by("start", "pk")[:MAX_LISTED])
    own_outages = list(outages.order_by("start", "pk")[:MAX_LISTED])
    tickets = [] if principal.is_limited else tickets_of(incident)
    may_create = principal.can_review and not (tickets or incident.ticket or incident.retracted)
    context = {
        "tickets": tickets,
        "trackers": Tracker.objects.for_cluster(incident.cluster) if may_create else [],
        "api": f"/api/v1/incidents/{pk}/",
        "splittable": principal.can_review and len(listed) + len(own_outages) + len(own_faults) > 1,
        "incident": incident,
        "zone": incident.cluster.zone,
        "attempts": listed,
        "outages": own_outages,
        "faults": own_faults,
        "nodes": list(incident.nodes.order_by("name")[: MAX_LINKED_NODES + 1]),
        "most_linked_nodes": MAX_LINKED_NODES,
        "similar": similar,
        "dialogs": _dialog_forms(incident) if principal.can_review else [],
        "assign": incident_forms.AssignForm(None, [incident], assignee=incident.assignee_id),
        **_evidence(incident, lead, [fault for fault in own_faults if not fault.swap_id], principal),
    }
    return render(request, "incidents/detail.html", context)


def _evidence(
    incident: Incident, lead: Attempt | None, faults: Sequence[NodeFault], principal: Principal
) -> dict[str, Any]:
    answer = visible_answer(principal, lead.diagnosis) if lead and lead.diagnosis else None
    evidence = answer.evidence if answer else ()
    roots = (
        _cited(lead, [item for item in evidence if item.role is EvidenceRole.ROOT][:MAX_ROOTS], principal)
        if lead
        else []
    )
    if not roots or (lead and lead.verdict.sub_domain != incident.sub_domain):
        own = [_from_node_fault(fault) for fault in faults]
        shown = {root.place for root in own if root.place}
        roots = [*own, *(root for root in roots if root.place not in shown)][:MAX_ROOTS]
    blames_other_nodes = lead and answer and lead.verdict.overridden and lead.verdict.nodes != list(answer.nodes)
    places = [root.place for root in roots if root.place]
    notes = notes_by_line(principal, places, places)
    return {
        "lead": lead,
        "answer": answer,
        "roots": [(root, root.place and notes.get(root.place)) for root in roots],
        "symptoms": list({item.title: item for item in evidence if item.role is EvidenceRole.SYMPTOM}.values())[
            :MAX_SYMPTOMS
        ],
        "device": "" if blames_other_nodes else next((root.found.device for root in roots if root.found.device), ""),
        "gaps": [coverage for coverage in (answer.coverage if answer else ()) if coverage.status != "present"],
    }


def _cited(lead: Attempt, citations: Sequence[Citation], principal: Principal) -> list[RootEvidence]:
    assert lead.diagnosis is not None
    cited = lead.diagnosis.cited_files.filter(file__in=[item.file for item in citations])
    streams = dict(cited.filter(stream__in=visible_streams(principal)).values_list("file", "stream"))
    return [
        RootEvidence(item, item.reason, item.file, streams.get(item.file), item.time, lead.verdict.sub_domain, lead.pk)
        for item in citations
    ]


def _from_node_fault(fault: NodeFault) -> RootEvidence:
    reason = f"This is from the records of {fault.node_name} itself, so it does not depend on any job."
    return RootEvidence(fault, reason, str(fault.stream or ""), fault.stream_id, fault.start, fault.sub_domain)


def _dialog_forms(incident: Incident) -> list[ChangeForm]:
    initial = incident_forms.shown_values(incident)
    verbs = ("resolve", "ticket", "follow-up", "dismiss", "merge", "split")
    return [incident_forms.INCIDENT_FORMS[verb](None, [incident], **initial) for verb in verbs]
