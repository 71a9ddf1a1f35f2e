"""Adding, correcting and reclassifying outages, one or many."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from django import forms
from django.contrib import messages
from django.http import Http404, HttpRequest, HttpResponse, QueryDict
from django.shortcuts import get_object_or_404, redirect, render
from django.template.defaultfilters import pluralize
from django.urls import reverse
from django.views.decorators.http import require_POST

from ingest.models import Cluster
from reliability.audit import Actor
from reliability.models import Outage
from reliability.outages import review
from webapp.pages.filters import MomentField
from webapp.pages.guards import for_reviewers
from webapp.pages.review.changes import ChangeForm, submit, text_field, way_back
from webapp.pages.words import sub_domain_name

KIND_CHOICES = [
    ("fault", "Fault: counts for MTBF and MTTR"),
    ("planned", "Planned: maintenance"),
    ("neither", "Neither: power saving, a loan, a controller's restart"),
]


def _some(count: int) -> str:
    return f"{count:,} outage{pluralize(count)}"


class AddForm(ChangeForm):
    title, button = "Add an outage", "Add outage"
    nodes = forms.CharField(max_length=20_000, help_text="A name, or a host list such as gpu-[01-04].")
    kind = forms.ChoiceField(choices=KIND_CHOICES)
    reason = text_field("Reason", required=True)

    def __init__(self, data: QueryDict | None, cluster: Cluster, node: str = "") -> None:
        super().__init__(data, "add-outage", {"nodes": node})
        self.cluster, self.address = cluster, reverse("add-outage", args=[cluster.pk])
        self.advice = f"Times are in {cluster.timezone}. It merges with any outage that it overlaps."
        self.fields |= {"start": MomentField("Start", cluster.zone), "end": MomentField("End", cluster.zone)}
        self.fields["start"].required, self.fields["end"].help_text = True, "Leave it empty if the node is still out."
        self.order_fields(["nodes", "start", "end"])

    def carry_out(self, actor: Actor) -> str:
        given = (self.cleaned_data[name] for name in ("nodes", "start", "end", "kind", "reason"))
        return f"Added {_some(len(review.add_outages(actor, self.cluster, *given)))}."


class OutagesForm(ChangeForm):
    verb = ""
    outage = forms.Field(widget=forms.MultipleHiddenInput)

    def __init__(self, data: QueryDict | None, outages: Sequence[Outage]) -> None:
        self.outages, self.ids = outages, [outage.pk for outage in outages]
        super().__init__(data, self.verb, {"outage": self.ids, **self.shown()})
        self.address = reverse("change-outages", args=[self.verb])
        self.fields["reason"] = text_field("Why", required=True, help_text="For the audit trail.")

    def shown(self) -> Mapping[str, Any]:
        return {}

    def done(self, words: str) -> str:
        """One that is gone has no page to go back to."""
        if not Outage.objects.filter(pk=self.ids[0]).exists():
            self.leads_to = reverse("node", args=[self.outages[0].node_id]) if len(self.ids) == 1 else ""
        return f"{words} {_some(len(self.ids))}."


class ReclassifyForm(OutagesForm):
    verb, title, button = "reclassify", "Reclassify", "Reclassify"
    advice = "It stands whatever is imported later, until someone withdraws it."
    kind = forms.ChoiceField(choices=KIND_CHOICES)
    sub_domain = forms.ChoiceField(
        label="Whose problem, if a fault",
        required=False,
        choices=[("", "As its reason says"), *((name, sub_domain_name(name)) for name in review.SUB_DOMAINS)],
    )
    cause = forms.CharField(required=False, max_length=100, help_text="Optional, such as gpu_memory_error.")

    def shown(self) -> Mapping[str, Any]:
        return {"kind": "planned" if self.outages[0].kind == "fault" else "fault"}

    def carry_out(self, actor: Actor) -> str:
        review.reclassify(actor, self.ids, *(self.cleaned_data[n] for n in ("kind", "reason", "sub_domain", "cause")))
        return self.done("Reclassified")


class CorrectForm(OutagesForm):
    """It sends back the times that it showed, so that one that was left alone undoes nobody else's change."""

    verb, title, button = "correct", "Correct", "Correct"
    reopens = forms.BooleanField(label="It is not over: take its end away", required=False)
    text = forms.CharField(label="The outage's reason", required=False, help_text="Leave it empty to keep it.")

    def __init__(self, data: QueryDict | None, outages: Sequence[Outage]) -> None:
        super().__init__(data, outages)
        zone = outages[0].cluster.zone
        self.advice = f"Times are in {zone}. What you leave alone goes on following the records."
        for name in ("start", "end"):
            self.fields |= {name: MomentField(name.capitalize(), zone), f"{name}_was": MomentField("", zone)}
            self.fields[f"{name}_was"].widget = forms.HiddenInput()
        self.order_fields(["start", "end"])

    def shown(self) -> Mapping[str, Any]:
        times = {"start": self.outages[0].start, "end": self.outages[0].end} if len(self.outages) == 1 else {}
        return {key: time.isoformat() for name, time in times.items() if time for key in (name, f"{name}_was")}

    def carry_out(self, actor: Actor) -> str:
        given = self.cleaned_data
        correction = review.Correction(self._new("start"), self._new("end"), given["reopens"], given["text"])
        review.correct(actor, self.ids, correction, given["reason"])
        return self.done("Corrected")

    def _new(self, name: str) -> datetime | None:
        time: datetime | None = self.cleaned_data[name]
        return None if time == self.cleaned_data[f"{name}_was"] else time


class WithdrawForm(OutagesForm):
    verb, title, button = "withdraw", "Withdraw the reviewers' changes", "Withdraw"
    advice = "The records stand again. An outage that a reviewer added is removed."

    def carry_out(self, actor: Actor) -> str:
        review.withdraw(actor, self.ids, self.cleaned_data["reason"])
        return self.done("Withdrew the changes to")


FORMS: dict[str, type[OutagesForm]] = {form.verb: form for form in (ReclassifyForm, CorrectForm, WithdrawForm)}


@for_reviewers
@require_POST
def add_outage(request: HttpRequest, pk: int) -> HttpResponse:
    return submit(request, AddForm(request.POST, get_object_or_404(Cluster, pk=pk)))


@for_reviewers
@require_POST
def change_outages(request: HttpRequest, verb: str) -> HttpResponse:
    """With `ask`, as the list's buttons send it, it only shows the form."""
    if verb not in FORMS:
        raise Http404
    ids = {int(pk) for pk in request.POST.getlist("outage") if pk.isascii() and pk.isdecimal() and len(pk) < 18}
    outages = list(Outage.objects.filter(pk__in=ids).select_related("node", "cluster").order_by("-start", "pk"))
    if not outages:
        messages.error(request, "None of those outages is there any more. They may have merged with others.")
        return redirect("outages")
    if "ask" in request.POST:
        context = {"form": FORMS[verb](None, outages), "back": way_back(request)}
        return render(request, "outages/form_page.html", context)
    return submit(request, FORMS[verb](request.POST, outages))
