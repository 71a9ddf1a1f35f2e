"""Settings: the ticket trackers. Also the buttons that create, retry and drop an incident's ticket."""

from typing import Any

from django import forms
from django.conf import settings
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.debug import sensitive_post_parameters
from django.views.decorators.http import require_http_methods, require_POST, require_safe

from ingest.models import Cluster
from reliability.alerts.targets import ROUTED_SUB_DOMAINS
from reliability.models import Incident, Ticket, Tracker
from reliability.tickets.requests import drop_ticket, request_ticket, retry_ticket, with_rule_counts
from reliability.trackers.configuration import (
    REAL_KINDS,
    SETTINGS,
    checked_settings,
    remove_tracker,
    save_tracker,
    try_tracker,
)
from reliability.trackers.jira import DEFAULT_ISSUE_TYPE
from webapp.accounts.permissions import for_admins, for_reviewers, principal_of
from webapp.pages.forms import ForgetsRefusedAddress, announce, errors_as_messages, return_address
from webapp.pages.labels import sub_domain_name
from webapp.pages.people import NamesField

MAX_FAILURES_LISTED = 50
_CODE = {"rows": 2, "class": "mono", "spellcheck": "false"}


class TrackerForm(ForgetsRefusedAddress, forms.ModelForm[Tracker]):
    kind = forms.ChoiceField(choices=REAL_KINDS)
    secret = forms.CharField(
        label="Token", required=False, widget=forms.PasswordInput({"autocomplete": "new-password"})
    )
    labels = NamesField("Labels", "Put commas between them.")
    cluster = forms.ModelChoiceField(
        Cluster.objects.all(), required=False, empty_label="All clusters, except a simulated one"
    )
    sub_domains = forms.MultipleChoiceField(
        label="The sub-domains that this rule covers",
        choices=[(name, sub_domain_name(name)) for name in ROUTED_SUB_DOMAINS],
        required=False,
        widget=forms.CheckboxSelectMultiple,
        help_text="With none ticked, it covers infrastructure faults, and leaves out errors in jobs' own code.",
    )

    class Meta:
        model = Tracker
        fields = SETTINGS
        widgets = {
            "username": forms.TextInput({"autocomplete": "off"}),
            "issue_type": forms.TextInput({"placeholder": DEFAULT_ISSUE_TYPE}),
            "ca_certificate": forms.Textarea(_CODE),
            "extra_fields": forms.Textarea(_CODE),
        }
        labels = {
            "username": "E-mail address, for Jira Cloud",
            "issue_type": "Issue type, for Jira",
            "extra_fields": "Other required fields, for Jira",
            "on": "Switched on",
            "automatic": "Create a ticket for each new failure, with nobody asking",
            "max_per_day": "Most tickets by this rule in 24 hours",
        }
        help_texts = {
            "extra_fields": 'As JSON, such as {"components": [{"name": "GPU"}]}.',
            "ca_certificate": "In PEM form, if the system does not trust the server's certificate.",
            "automatic": "Earlier incidents, imported history and silenced nodes get none.",
        }

    def __init__(self, data: Any, tracker: Tracker) -> None:
        super().__init__(data, instance=tracker)
        self.fields["labels"].widget.attrs["placeholder"] = "None"
        self.fields["secret"].widget.attrs["placeholder"] = "Unchanged" if tracker.pk else ""

    def clean(self) -> dict[str, Any]:
        super().clean()
        return self.cleaned_data if self.errors else checked_settings(self.instance, self.cleaned_data)


@for_admins
@require_safe
def trackers_page(request: HttpRequest) -> HttpResponse:
    failing = Ticket.objects.exclude(error="").select_related("tracker").order_by("-requested_at")
    context = {
        "trackers": with_rule_counts(Tracker.objects.select_related("cluster").order_by("name")),
        "failing": failing[:MAX_FAILURES_LISTED],
        "has_links": bool(settings.BASE_URL),
    }
    return render(request, "tickets/trackers.html", context)


@for_admins
@sensitive_post_parameters("secret", "url")
@require_http_methods(["GET", "HEAD", "POST"])
def tracker_page(request: HttpRequest, pk: int | None = None) -> HttpResponse:
    real = Tracker.objects.exclude(kind=Tracker.Kind.SIMULATED)
    tracker = Tracker() if pk is None else get_object_or_404(real, pk=pk)
    title, form = tracker.name or "Add a tracker", TrackerForm(request.POST or None, tracker)
    if form.is_valid() and "test" not in request.POST:
        announce(request, f"Saved the tracker {tracker}.", changed=save_tracker(principal_of(request), tracker))
        return redirect("settings-tickets")
    context = {"form": form, "tracker": tracker, "title": title, "trial": form.is_valid() and try_tracker(tracker)}
    # Only a test's answer is swapped in, so a token that has been typed stays in its field.
    is_swap = "test" in request.POST and request.headers.get("HX-Request")
    return render(request, "settings/source_trial.html" if is_swap else "tickets/tracker.html", context)


@for_admins
@require_POST
def delete_tracker(request: HttpRequest, pk: int) -> HttpResponse:
    tracker = get_object_or_404(Tracker, pk=pk)
    remove_tracker(principal_of(request), tracker)
    messages.success(request, f"Removed the tracker {tracker}. Incidents keep the links to their tickets.")
    return redirect("settings-tickets")


@for_reviewers
@require_POST
def create(request: HttpRequest, pk: int, tracker_id: int) -> HttpResponse:
    incident, tracker = get_object_or_404(Incident, pk=pk), get_object_or_404(Tracker, pk=tracker_id)
    with errors_as_messages(request):
        _, is_new = request_ticket(principal_of(request), incident, tracker)
        announce(request, f"Asked {tracker} for a ticket.", changed=is_new)
    return redirect("incident", pk)


@for_reviewers
@require_POST
def retry(request: HttpRequest, pk: int) -> HttpResponse:
    announce(request, "The ticket is being tried again.", changed=retry_ticket(get_object_or_404(Ticket, pk=pk)))
    return redirect(return_address(request))


@for_reviewers
@require_POST
def drop(request: HttpRequest, pk: int) -> HttpResponse:
    with errors_as_messages(request):
        dropped = drop_ticket(principal_of(request), get_object_or_404(Ticket, pk=pk))
        announce(request, "Firstfault now leaves this ticket alone.", changed=dropped)
    return redirect(return_address(request))
