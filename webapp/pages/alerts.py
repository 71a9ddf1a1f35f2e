"""What has been sent, and the silences."""

from django import forms
from django.contrib import messages
from django.core.exceptions import PermissionDenied, ValidationError
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import path
from django.utils import timezone
from django.views.decorators.http import require_http_methods, require_POST

from ingest.models import Cluster
from reliability.alerts.silences import LONGEST_HOURS, ROUTED_SUB_DOMAINS, end_silence, silence
from reliability.models import AlertTarget, Message, Silence
from webapp.accounts.permissions import principal_of
from webapp.pages.csv_lists import attributes, csv_response, wants_csv
from webapp.pages.guards import for_fleet_viewers, for_reviewers
from webapp.pages.words import sub_domain_name
from webapp.paging import page_of

COLUMNS = attributes(
    "id", "title", "status", "tries", "error", target="target.name", cluster="cluster.name", created_utc="created_at"
)


class SilenceForm(forms.Form):
    cluster = forms.ModelChoiceField(Cluster.objects.order_by("simulated", "name"), empty_label=None)
    nodes = forms.CharField(required=False, widget=forms.TextInput({"placeholder": "Any, or gpu-[01-04]"}))
    sub_domain = forms.ChoiceField(
        label="Sub-domain",
        required=False,
        choices=[("", "Any"), *((n, sub_domain_name(n)) for n in ROUTED_SUB_DOMAINS)],
    )
    hours = forms.FloatField(initial=4, max_value=LONGEST_HOURS)
    reason = forms.CharField(max_length=500)


@for_fleet_viewers
@require_http_methods(["GET", "HEAD", "POST"])
def alerts_page(request: HttpRequest) -> HttpResponseBase:
    principal, form = principal_of(request), SilenceForm(request.POST or None, label_suffix="")
    if request.method == "POST" and not principal.can_review:
        raise PermissionDenied
    if form.is_valid():
        try:
            silence(principal, **form.cleaned_data)
        except ValidationError as error:
            form.add_error(None, error)
        else:
            messages.success(request, "Silenced. Incidents still open as usual.")
            return redirect("alerts")
    sent = Message.objects.select_related("target", "cluster")
    if wants_csv(request):
        return csv_response("messages", COLUMNS, sent.order_by("-pk"))
    context = {
        "form": form,
        "page": page_of(sent, "created_at", request.GET),
        "silences": Silence.objects.filter(end__gt=timezone.now()).select_related("cluster").order_by("end"),
        "has_targets": AlertTarget.objects.filter(on=True).exists(),
    }
    return render(request, "alerts/list.html", context)


@for_reviewers
@require_POST
def end(request: HttpRequest, pk: int) -> HttpResponse:
    end_silence(principal_of(request), get_object_or_404(Silence, pk=pk))
    messages.success(request, "Ended the silence.")
    return redirect("alerts")


urlpatterns = [
    path("alerts/", alerts_page, name="alerts"),
    path("alerts/silences/<int:pk>/end/", end, name="end-silence"),
]
