"""The list of GPUs, the page of one GPU, and the form for its RMA status."""

from collections.abc import Mapping

from django import forms
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase, QueryDict
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST, require_safe
from more_itertools import chunked

from ingest.models import GpuLocation
from ingest.rules import rules_for_pages
from reliability.audit import Actor
from reliability.gpus.history import gpu_history
from reliability.gpus.identity import Gpu, find_gpu
from reliability.gpus.listing import GPU_FILTERS, gpu_summaries, last_sightings, matching_gpus, only_gpus
from reliability.gpus.rma import MAX_REFERENCE_LENGTH, current_rma, set_rma
from reliability.models import RmaUpdate
from webapp.accounts.permissions import for_fleet_viewers, for_reviewers
from webapp.pages.csv_export import attributes, csv_response, wants_csv
from webapp.pages.filters import fleet_context, search_field, select_field
from webapp.pages.forms import ChangeForm, submit, text_field
from webapp.pagination import page_of

COLUMNS = {
    **attributes("serial", "uuid", "cluster", "node", "pci", last_seen_utc="last_seen"),
    **attributes("gone", "nodes", "faults", rma_status="rma.status", rma_reference="rma.reference"),
}
CSV_BATCH_SIZE = 100


class GpuListForm(forms.Form):
    q = search_field("Serial number, UUID, node or RMA reference")
    show = select_field("Show", [("", "All GPUs"), *GPU_FILTERS.items()])


class RmaForm(ChangeForm):
    title = "Set the RMA status"
    advice = "An RMA is the return of a part to its vendor."
    status = forms.ChoiceField(choices=RmaUpdate.Status.choices)
    reference = forms.CharField(
        required=False, max_length=MAX_REFERENCE_LENGTH, help_text="The vendor's number for the case."
    )
    note = text_field("Note", help_text="It stays here, and is not put in the claim bundle.")
    revision = forms.IntegerField(widget=forms.HiddenInput)

    def __init__(self, data: QueryDict | None, gpu: Gpu) -> None:
        rma = current_rma(gpu)
        super().__init__(data, "rma", {"status": rma.status, "reference": rma.reference, "revision": rma.revision})
        self.gpu, self.address, self.redirect_to = gpu, reverse("gpu-rma", args=[gpu.id]), reverse("gpu", args=[gpu.id])

    def make_change(self, actor: Actor) -> str:
        return "Saved the RMA status." if set_rma(actor, self.gpu, **self.cleaned_data) else ""

    def current_versions(self) -> Mapping[str, list[str]]:
        return {"revision": [str(current_rma(self.gpu).revision)]}


@for_fleet_viewers
@require_safe
def gpu_list(request: HttpRequest) -> HttpResponseBase:
    fleet_page, form = fleet_context(request), GpuListForm(request.GET)
    rows = last_sightings().filter(node__cluster=fleet_page.cluster)
    asked = form.cleaned_data if form.is_valid() else None
    shown = only_gpus(matching_gpus(rows, asked["q"]), asked["show"]) if asked else rows.none()
    if asked and wants_csv(request):
        batches = chunked(shown.order_by("node", "pk"), CSV_BATCH_SIZE)
        return csv_response("gpus", COLUMNS, (gpu for batch in batches for gpu in gpu_summaries(batch)))
    page = page_of(shown, "last_seen", request.GET)
    context = {
        **fleet_page._asdict(),
        "form": form,
        "page": page,
        "gpus": gpu_summaries(page.items),
        "has_any": bool(page.items) or GpuLocation.objects.filter(node__cluster=fleet_page.cluster).exists(),
    }
    return render(request, "gpus/list.html", context)


@for_fleet_viewers
@require_safe
def gpu_page(request: HttpRequest, pk: str) -> HttpResponse:
    """Its UUID leads to its serial number."""
    if (gpu := gpu_or_404(pk)).id != pk:
        return redirect("gpu", gpu.id)
    cluster = gpu.last_node.cluster
    context = {
        "gpu": gpu_history(gpu, rules_for_pages()),
        "cluster": cluster,
        "zone": cluster.zone,
        "form": RmaForm(None, gpu),
    }
    return render(request, "gpus/detail.html", context)


@for_reviewers
@require_POST
def change_rma(request: HttpRequest, pk: str) -> HttpResponse:
    return submit(request, RmaForm(request.POST, gpu_or_404(pk)))


def gpu_or_404(name: str) -> Gpu:
    if not (gpu := find_gpu(name)):
        raise Http404("No GPU has this serial number or UUID.")
    return gpu
