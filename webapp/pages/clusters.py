"""Settings: the clusters."""

from functools import cache
from zoneinfo import available_timezones

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_http_methods, require_POST

from ingest.demo.loader import DemoError, load_demo, remove_demo
from ingest.models import Cluster
from reliability.pending_updates import is_updating
from webapp.accounts.permissions import for_admins, principal_of
from webapp.cluster_changes import PRICE_FIELDS, change_cluster, remove_cluster
from webapp.pages.csv_export import attributes, csv_response, wants_csv
from webapp.pages.forms import announce, errors_as_messages

ZONE_HELP = "Times that name no zone in the cluster's logs and records are read in this zone."
COLUMNS = attributes("name", "timezone", "simulated", added_utc="created_at")


@cache
def _zones() -> list[tuple[str, str]]:
    return [(name, name) for name in ["UTC", *sorted(name for name in available_timezones() if "/" in name)]]


def zone_field(*, required: bool = True, help_text: str = ZONE_HELP) -> forms.ChoiceField:
    return forms.ChoiceField(label="Time zone", choices=_zones, required=required, help_text=help_text)


class ClusterForm(forms.ModelForm[Cluster]):
    timezone = zone_field()

    class Meta:
        model = Cluster
        fields = ["name", "timezone"]


class PriceForm(forms.ModelForm[Cluster]):
    class Meta:
        model = Cluster
        fields = PRICE_FIELDS


@for_admins
@require_http_methods(["GET", "HEAD", "POST"])
def clusters_page(request: HttpRequest) -> HttpResponseBase:
    if wants_csv(request):
        return csv_response("clusters", COLUMNS, Cluster.objects.all())
    form = ClusterForm(request.POST or None)
    if form.is_valid():
        messages.success(request, f"Added the cluster {form.save()}.")
        return redirect("settings-clusters")
    clusters = list(Cluster.objects.all())
    context = {
        "form": form,
        "clusters": clusters,
        "zones": [name for name, _ in _zones()],
        "has_demo": any(cluster.simulated for cluster in clusters),
    }
    return render(request, "settings/clusters.html", context)


@for_admins
@require_POST
def change_zone(request: HttpRequest, pk: int) -> HttpResponse:
    cluster = get_object_or_404(Cluster, pk=pk)
    with errors_as_messages(request):
        changed = change_cluster(principal_of(request), cluster, timezone=request.POST.get("timezone", ""))
        following = " Its stored jobs and figures are being recalculated." if is_updating(cluster) else ""
        announce(request, f"The time zone of {cluster} is now {cluster.timezone}.{following}", changed=changed)
    return redirect("settings-clusters")


@for_admins
@require_POST
def change_name(request: HttpRequest, pk: int) -> HttpResponse:
    cluster = get_object_or_404(Cluster, pk=pk)
    with errors_as_messages(request):
        changed = change_cluster(principal_of(request), cluster, name=request.POST.get("name", "").strip())
        announce(request, f"The cluster is now named {cluster}.", changed=changed)
    return redirect("settings-clusters")


@for_admins
@require_POST
def delete(request: HttpRequest, pk: int) -> HttpResponse:
    cluster = get_object_or_404(Cluster, pk=pk)
    with errors_as_messages(request):
        remove_cluster(principal_of(request), cluster, request.POST.get("confirm", ""))
        messages.success(request, f"Deleted the cluster {cluster}.")
    return redirect("settings-clusters")


@for_admins
@require_POST
def change_price(request: HttpRequest, pk: int) -> HttpResponse:
    cluster, form = get_object_or_404(Cluster, pk=pk), PriceForm(request.POST)
    if form.is_valid():
        changed = change_cluster(principal_of(request), cluster, **form.cleaned_data)
        announce(request, f"Saved the price of a GPU-hour on {cluster}.", changed=changed)
    else:
        messages.error(request, " ".join(f"{form[name].label}: {errors[0]}" for name, errors in form.errors.items()))
    return redirect("settings-clusters")


@for_admins
@require_POST
def add_demo(request: HttpRequest) -> HttpResponse:
    try:
        load_demo(again=True)
    except DemoError as error:
        messages.error(request, str(error))
        return redirect("settings-clusters")
    return redirect("jobs")


@for_admins
@require_POST
def remove_simulated(request: HttpRequest) -> HttpResponse:
    announce(request, "Removed the simulated cluster. It is not loaded again unless you ask.", changed=remove_demo())
    return redirect("settings-clusters")
