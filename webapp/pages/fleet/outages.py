"""The list of outages, and one outage with the records behind it."""

from collections import Counter
from datetime import UTC, tzinfo

from django import forms
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseBase, QueryDict
from django.shortcuts import get_object_or_404, render
from django.utils import timezone
from django.views.decorators.http import require_safe

from reliability.models import Outage
from reliability.outages import search
from webapp.pages.csv_lists import attributes, csv_response, wants_csv
from webapp.pages.filters import MOST_COUNTED, MomentField, search_field
from webapp.pages.fleet.frame import KINDS, Choice, frame_of
from webapp.pages.fleet.outage_forms import FORMS, AddForm
from webapp.pages.guards import for_fleet_viewers
from webapp.paging import page_of

MOST_ENTRIES = 50
COLUMNS = {
    **attributes("id", cluster="cluster.name", node="node.name", start_utc="start", end_utc="end"),
    **attributes("kind", "reason", sub_domain="standing_sub_domain", cause="standing_cause", incident="incident_id"),
    **attributes("gpus", "recorded_kind", "origins", "overridden", "edited"),
}


class OutageFilters(forms.Form):
    q = search_field("Node, host list or words of the reason")
    show = forms.ChoiceField(
        required=False,
        choices=[
            ("", "Past and present"),
            ("current", "Out now"),
            ("coming", "Still to come"),
            ("reviewed", "Changed by reviewers"),
        ],
        widget=forms.Select({"aria-label": "Which outages"}),
    )
    kind = forms.ChoiceField(required=False, choices=Outage.Kind.choices, widget=forms.HiddenInput)

    def __init__(self, query: QueryDict, zone: tzinfo) -> None:
        super().__init__(query)
        self.fields |= {"from": MomentField("From", zone), "to": MomentField("To", zone)}

    def period(self) -> list[forms.BoundField]:
        return [self["from"], self["to"]]

    def narrow(self, outages: QuerySet[Outage]) -> QuerySet[Outage]:
        """By everything but the kind, whose choices are counted first."""
        if not self.is_valid():
            return outages.none()
        chosen, now = self.cleaned_data, timezone.now()
        match chosen["show"]:
            case "current":
                outages = outages & Outage.objects.at(now)
            case "coming":
                outages = outages.filter(start__gt=now)
            case "reviewed":
                outages = search.reviewed(outages)
            case _:
                outages = outages.filter(start__lte=now)
        outages = search.searched(outages, chosen["q"]) if chosen["q"] else outages
        outages = search.not_over_by(outages, chosen["from"]) if chosen["from"] else outages
        return outages.filter(start__lt=chosen["to"]) if chosen["to"] else outages


@for_fleet_viewers
@require_safe
def outage_list(request: HttpRequest) -> HttpResponseBase:
    frame = frame_of(request)
    form = OutageFilters(request.GET, frame.cluster.zone if frame.cluster else UTC)
    known = Outage.objects.filter(cluster=frame.cluster)
    outages = form.narrow(known)
    counts = Counter(outages.values_list("kind", flat=True)[: MOST_COUNTED + 1])
    counted = counts.total() <= MOST_COUNTED
    if kind := form.cleaned_data.get("kind"):
        outages = outages.filter(kind=kind)
    outages = outages.select_related("node", "cluster", "override")
    if wants_csv(request) and form.is_valid():
        return csv_response("outages", COLUMNS, outages.order_by("-start", "-pk"))
    context = {
        **frame._asdict(),
        "form": form,
        "now": timezone.now(),
        "has_any": known.exists(),
        "choices": [Choice(kind, look, counts[kind] if counted else None) for kind, look in KINDS.items()],
        "page": page_of(outages, "start", request.GET),
        "add_form": frame.cluster and AddForm(None, frame.cluster),
    }
    return render(request, "outages/list.html", context)


@for_fleet_viewers
@require_safe
def outage_page(request: HttpRequest, pk: int) -> HttpResponse:
    outage = get_object_or_404(Outage.objects.select_related("node", "cluster", "override", "incident"), pk=pk)
    verbs = [verb for verb in FORMS if verb != "withdraw" or outage.edited or outage.overridden]
    context = {
        "outage": outage,
        "zone": outage.cluster.zone,
        "now": timezone.now(),
        "records": search.records_behind(outage),
        "entries": list(outage.audit.order_by("-pk")[:MOST_ENTRIES]),
        "query": f"node={outage.node_id}",
        "dialogs": [FORMS[verb](None, [outage]) for verb in verbs],
    }
    return render(request, "outages/detail.html", context)
