"""Outages, and what reviewers do to them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, cast

from django import forms
from django.contrib import messages
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase, QueryDict
from django.shortcuts import get_object_or_404, redirect, render
from django.template.defaultfilters import pluralize
from django.urls import reverse
from django.utils import timezone
from django.views.decorators.http import require_POST, require_safe

from ingest.models import Cluster
from reliability.audit import Actor
from reliability.filters import OutageFilter, Rows, node_states_during
from reliability.models import AuditEntry, Outage
from reliability.outages import review
from webapp.accounts.access import visible_audit
from webapp.accounts.permissions import for_fleet_viewers, for_reviewers, principal_of
from webapp.pages.cause_field import CauseField
from webapp.pages.changes import UndoableForm, and_unchanged
from webapp.pages.csv_export import attributes, csv_response, wants_csv
from webapp.pages.filters import (
    MAX_COUNTED,
    LocalTimeField,
    PageFilter,
    fleet_context,
    hidden_choice_field,
    search_field,
    select_field,
)
from webapp.pages.forms import render_form, submit, text_field
from webapp.pages.labels import OUTAGE_KIND_BADGES, FilterChoice, sub_domain_name
from webapp.pagination import page_of

SHOW_CHOICES = [
    ("", "Past and ongoing outages"),
    ("current", "Ongoing outages"),
    ("coming", "Future outages"),
    ("reviewed", "Changed by a reviewer"),
]
KIND_CHOICES = [(kind, f"{look.name}: {look.meaning}") for kind, look in OUTAGE_KIND_BADGES.items()]

MAX_AUDIT_ENTRIES = 50
COLUMNS = {
    **attributes("id", cluster="cluster.name", node="node.name", start_utc="start", end_utc="end"),
    **attributes("kind", "reason", sub_domain="effective_sub_domain", cause="effective_cause", incident="incident_id"),
    **attributes("gpus", "recorded_kind", "origins", "overridden", "edited"),
}


def _outage_count(count: int) -> str:
    return f"{count:,} outage{pluralize(count)}"


class AddOutageForm(UndoableForm):
    title, button = "Add an outage", "Add outage"
    nodes = forms.CharField(max_length=20_000, help_text="A name, or a host list such as gpu-[01-04].")
    kind = forms.ChoiceField(choices=KIND_CHOICES)
    reason = text_field("Reason", required=True)

    def __init__(self, data: QueryDict | None, cluster: Cluster, node: str = "") -> None:
        super().__init__(data, "add-outage", {"nodes": node})
        self.cluster, self.address = cluster, reverse("add-outage", args=[cluster.pk])
        self.advice = f"Times are in {cluster.timezone}. Overlapping outages of the same kind become one."
        self.fields |= {"start": LocalTimeField("Start", cluster.zone), "end": LocalTimeField("End", cluster.zone)}
        self.fields["start"].required, self.fields["end"].help_text = True, "Leave it empty if the node is still out."
        self.order_fields(["nodes", "start", "end"])

    def apply(self, actor: Actor) -> None:
        given = (self.cleaned_data[name] for name in ("nodes", "start", "end", "kind", "reason"))
        review.add_outages(actor, self.cluster, *given)

    def outcome(self, entries: Sequence[AuditEntry]) -> str:
        return f"Added {_outage_count(len(entries))}."


class OutagesForm(UndoableForm):
    verb = done = ""
    selection_template = "outages/selection.html"
    outage = forms.Field(widget=forms.MultipleHiddenInput)

    def __init__(self, data: QueryDict | None, outages: Sequence[Outage]) -> None:
        self.outages, self.ids = outages, [outage.pk for outage in outages]
        super().__init__(data, self.verb, {"outage": self.ids, **self.shown()})
        self.address = reverse("change-outages", args=[self.verb])
        self.heading = f"{_outage_count(len(outages))} selected"
        self.fields["reason"] = text_field("Why you are changing it", required=True, help_text="For the audit trail.")

    def shown(self) -> Mapping[str, Any]:
        return {}

    def outcome(self, entries: Sequence[AuditEntry]) -> str:
        if len(self.ids) == 1 and not Outage.objects.filter(pk=self.ids[0]).exists():
            self.redirect_to = reverse("node", args=[self.outages[0].node_id])  # the outage has no page any longer
        return f"{self.done} {_outage_count(len(entries))}.{and_unchanged(len(self.ids) - len(entries))}"


class ReclassifyForm(OutagesForm):
    verb, title, button, done = "reclassify", "Reclassify", "Reclassify", "Reclassified"
    advice = "Your choice holds whatever is imported later, until someone undoes or withdraws it."
    kind = forms.ChoiceField(choices=KIND_CHOICES)
    sub_domain = forms.ChoiceField(
        label="Sub-domain: whose problem it is (faults only)",
        required=False,
        choices=[
            ("", "Go by the outage's reason"),
            *((name, sub_domain_name(name)) for name in review.SUB_DOMAINS),
        ],
    )
    cause = CauseField(
        label="Cause (faults only)", required=False, max_length=100, help_text="Optional, such as “GPU memory error”."
    )

    def shown(self) -> Mapping[str, Any]:
        return {"kind": "planned" if self.outages[0].kind == "fault" else "fault"}

    def apply(self, actor: Actor) -> None:
        if ids := [outage.pk for outage in self.outages if not self._is_recorded_so(outage)]:
            review.reclassify(actor, ids, *(self.cleaned_data[n] for n in ("kind", "reason", "sub_domain", "cause")))

    def _is_recorded_so(self, outage: Outage) -> bool:
        blame = self.cleaned_data["sub_domain"], self.cleaned_data["cause"]
        is_same_blame = not any(blame) or blame == (outage.effective_sub_domain, outage.effective_cause)
        return not outage.overridden and outage.kind == self.cleaned_data["kind"] and is_same_blame


class CorrectForm(OutagesForm):
    """The form sends back the times that it showed, so that an unchanged time undoes nobody else's change."""

    verb, title, button, done = "correct", "Correct the times or the reason", "Correct", "Corrected"
    reopens = forms.BooleanField(label="The node is still out: remove the end time", required=False)
    text = forms.CharField(
        label="A new reason for the outage", required=False, help_text="Leave it empty to keep the present one."
    )

    def __init__(self, data: QueryDict | None, outages: Sequence[Outage]) -> None:
        super().__init__(data, outages)
        zone = outages[0].cluster.zone
        self.advice = f"Times are in {zone}. What you do not change still follows the imported records."
        for name in ("start", "end"):
            self.fields |= {name: LocalTimeField(name.capitalize(), zone), f"{name}_was": LocalTimeField("", zone)}
            self.fields[f"{name}_was"].widget = forms.HiddenInput()
        self.order_fields(["start", "end"])

    def shown(self) -> Mapping[str, Any]:
        times = {"start": self.outages[0].start, "end": self.outages[0].end} if len(self.outages) == 1 else {}
        return {key: time.isoformat() for name, time in times.items() if time for key in (name, f"{name}_was")}

    def apply(self, actor: Actor) -> None:
        given = self.cleaned_data
        correction = review.Correction(self._new("start"), self._new("end"), given["reopens"], given["text"])
        review.correct(actor, self.ids, correction, given["reason"])

    def _new(self, name: str) -> datetime | None:
        time: datetime | None = self.cleaned_data[name]
        return None if time == self.cleaned_data[f"{name}_was"] else time


class WithdrawOutageForm(OutagesForm):
    verb, title, button = "withdraw", "Withdraw the reviewers' changes", "Withdraw"
    done = "Withdrew the changes to"
    advice = "The imported records apply again. An outage that a reviewer added is removed."

    def apply(self, actor: Actor) -> None:
        review.withdraw(actor, self.ids, self.cleaned_data["reason"])


OUTAGE_FORMS: dict[str, type[OutagesForm]] = {
    form.verb: form for form in (ReclassifyForm, CorrectForm, WithdrawOutageForm)
}


@for_reviewers
@require_POST
def add_outage(request: HttpRequest, pk: int) -> HttpResponse:
    return submit(request, AddOutageForm(request.POST, get_object_or_404(Cluster, pk=pk)))


@for_reviewers
@require_POST
def change_outages(request: HttpRequest, verb: str) -> HttpResponse:
    """If the request has the field `ask`, as the list's buttons send it, the answer is only the form."""
    if verb not in OUTAGE_FORMS:
        raise Http404
    ids = {int(pk) for pk in request.POST.getlist("outage") if pk.isascii() and pk.isdecimal() and len(pk) < 18}
    outages = list(
        Outage.objects.filter(pk__in=ids).select_related("node", "cluster", "override").order_by("-start", "pk")
    )
    if not outages:
        messages.error(request, "None of those outages is there any more. They may have merged with others.")
        return redirect("outages")
    if "ask" in request.POST:
        return render_form(request, OUTAGE_FORMS[verb](None, outages))
    return submit(request, OUTAGE_FORMS[verb](request.POST, outages))


class OutagePageFilter(PageFilter, OutageFilter):
    facet = "kind"

    def page_fields(self) -> dict[str, forms.Field]:
        return {
            "q": search_field("Node, host list or words of the reason"),
            "show": select_field("Which outages", SHOW_CHOICES),
            "kind": hidden_choice_field(Outage.Kind),
            "from": LocalTimeField("From", self.zone),
            "to": LocalTimeField("To", self.zone),
        }

    def filter_queryset(self, rows: Rows) -> Rows:
        outages, show, now = super().filter_queryset(rows), self.value_of("show"), timezone.now()
        if show in ("current", "reviewed"):
            return cast(Rows, self.filters[show].filter(outages, True))
        return outages.filter(start__gt=now) if show == "coming" else outages.filter(start__lte=now)

    def period(self) -> list[forms.BoundField]:
        return [self.form["from"], self.form["to"]]


@for_fleet_viewers
@require_safe
def outage_list(request: HttpRequest) -> HttpResponseBase:
    fleet_page = fleet_context(request)
    known = Outage.objects.filter(cluster=fleet_page.cluster)
    filters = OutagePageFilter(request.GET, known, [fleet_page.cluster] if fleet_page.cluster else [])
    counts = Counter(filters.qs.values_list("kind", flat=True)[: MAX_COUNTED + 1])
    counted = counts.total() <= MAX_COUNTED
    outages = filters.by_facet(filters.qs).select_related("node", "cluster", "override", "grouping")
    if wants_csv(request) and filters.is_valid():
        return csv_response("outages", COLUMNS, outages.order_by("-start", "-pk"))
    context = {
        **fleet_page._asdict(),
        "filters": filters,
        "form": filters.form,
        "now": timezone.now(),
        "has_any": known.exists(),
        "choices": [
            FilterChoice(kind, look, counts[kind] if counted else None) for kind, look in OUTAGE_KIND_BADGES.items()
        ],
        "page": page_of(outages, "start", request.GET),
        "add_form": fleet_page.cluster and AddOutageForm(None, fleet_page.cluster),
    }
    return render(request, "outages/list.html", context)


@for_fleet_viewers
@require_safe
def outage_page(request: HttpRequest, pk: int) -> HttpResponse:
    outage = get_object_or_404(
        Outage.objects.select_related("node", "cluster", "override", "grouping__incident"), pk=pk
    )
    verbs = [verb for verb in OUTAGE_FORMS if verb != "withdraw" or outage.edited or outage.overridden]
    context = {
        "outage": outage,
        "zone": outage.cluster.zone,
        "now": timezone.now(),
        "records": node_states_during(outage),
        "entries": list(visible_audit(principal_of(request)).filter(outage=outage).order_by("-pk")[:MAX_AUDIT_ENTRIES]),
        "query": f"node={outage.node_id}",
        "dialogs": [OUTAGE_FORMS[verb](None, [outage]) for verb in verbs],
    }
    return render(request, "outages/detail.html", context)
