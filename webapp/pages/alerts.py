"""Alerts: what has been sent, the silences, and the targets that get alerts and reports."""

from typing import Any

from django import forms
from django.contrib import messages
from django.core.exceptions import PermissionDenied, ValidationError
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import get_object_or_404, redirect, render
from django.utils import timezone
from django.views.decorators.debug import sensitive_post_parameters
from django.views.decorators.http import require_http_methods, require_POST, require_safe

from ingest.models import Cluster
from reliability.alerts.targets import (
    MAX_SILENCE_HOURS,
    ROUTED_SUB_DOMAINS,
    end_silence,
    remove_target,
    save_target,
    silence,
)
from reliability.models import AlertTarget, Message, Silence
from reliability.owners.addresses import validate_name, validate_pattern
from webapp.accounts.permissions import for_admins, for_fleet_viewers, for_reviewers, principal_of
from webapp.notifications.chat_text import link
from webapp.notifications.targets import check_purpose, send_trial, service_at
from webapp.pages.cluster_choice import remembered_cluster
from webapp.pages.csv_export import attributes, csv_response, wants_csv
from webapp.pages.forms import announce
from webapp.pages.labels import sub_domain_name
from webapp.pages.people import NamesField
from webapp.pagination import page_of

MESSAGE_COLUMNS = attributes(
    "id", "title", "status", "tries", "error", target="target.name", cluster="cluster.name", created_utc="created_at"
)


class SilenceForm(forms.Form):
    cluster = forms.ModelChoiceField(Cluster.objects.order_by("simulated", "name"), empty_label=None)
    nodes = forms.CharField(
        required=False, widget=forms.TextInput({"placeholder": "All nodes"}), help_text="For example gpu-[01-04]."
    )
    sub_domain = forms.ChoiceField(
        label="Sub-domain: whose problem it is",
        required=False,
        choices=[("", "Any"), *((n, sub_domain_name(n)) for n in ROUTED_SUB_DOMAINS)],
    )
    hours = forms.FloatField(label="Duration, in hours", initial=4, max_value=MAX_SILENCE_HOURS)
    reason = forms.CharField(max_length=500)


@for_fleet_viewers
@require_http_methods(["GET", "HEAD", "POST"])
def alerts_page(request: HttpRequest) -> HttpResponseBase:
    principal, form = principal_of(request), SilenceForm(request.POST or None, label_suffix="")
    form.initial["cluster"] = remembered_cluster(request)
    if request.method == "POST" and not principal.can_review:
        raise PermissionDenied
    if form.is_valid():
        try:
            silence(principal, **form.cleaned_data)
        except ValidationError as error:
            form.add_error(None, error)
        else:
            messages.success(request, "Added the silence. Incidents are still recorded, but their alerts are not sent.")
            return redirect("alerts")
    sent = Message.objects.select_related("target", "cluster")
    if wants_csv(request):
        return csv_response("messages", MESSAGE_COLUMNS, sent.order_by("-pk"))
    context = {
        "form": form,
        "page": page_of(sent, "created_at", request.GET),
        "silences": Silence.objects.filter(end__gt=timezone.now()).select_related("cluster").order_by("end"),
        "has_targets": AlertTarget.objects.filter(on=True).exists(),
    }
    return render(request, "alerts/list.html", context)


@for_reviewers
@require_POST
def stop_silence(request: HttpRequest, pk: int) -> HttpResponse:
    changed = end_silence(principal_of(request), get_object_or_404(Silence, pk=pk))
    announce(request, "Ended the silence, so new alerts are sent again.", changed=changed)
    return redirect("alerts")


class JobNamesField(NamesField):
    def validate(self, value: list[str]) -> None:
        for name in value:
            validate_name(name)


class TargetForm(forms.ModelForm[AlertTarget]):
    url = forms.CharField(label="URL", widget=forms.PasswordInput({"autocomplete": "new-password"}))
    events = forms.MultipleChoiceField(
        label="What to send", choices=AlertTarget.Event.choices, widget=forms.CheckboxSelectMultiple, required=False
    )
    cluster = forms.ModelChoiceField(
        Cluster.objects.all(), required=False, empty_label="All clusters, except a simulated one"
    )
    sub_domains = forms.MultipleChoiceField(
        label="Only incidents in these sub-domains",
        choices=[(name, sub_domain_name(name)) for name in ROUTED_SUB_DOMAINS],
        required=False,
        widget=forms.CheckboxSelectMultiple,
        help_text="A sub-domain says whose problem it is. Tick none to get them all.",
    )
    users = JobNamesField("Only these users' jobs", "Put commas between them.")
    accounts = JobNamesField("Only these accounts' jobs", "")
    partitions = JobNamesField("Only these partitions' jobs", "")
    address_pattern = forms.CharField(
        label="Pattern for owners' addresses",
        required=False,
        max_length=200,
        validators=[validate_pattern],
        widget=forms.TextInput({"placeholder": "{user}@example.org"}),
        help_text="Without one, only the users listed under Job owners get mail.",
    )

    class Meta:
        model = AlertTarget
        fields = ["name", "url", "events", "cluster", "sub_domains", "min_gpus", "on"]
        fields += ["users", "accounts", "partitions", "mails_owners", "address_pattern", "max_per_owner"]
        labels = {
            "min_gpus": "Only incidents that hit at least this many GPUs",
            "on": "Switched on",
            "mails_owners": "Mail each job's owner through this mail server",
            "max_per_owner": "Most messages to one owner in an hour",
        }
        help_texts = {"min_gpus": "The GPUs of all the affected jobs count. Alerts about nodes are sent anyway."}

    def __init__(self, data: Any, target: AlertTarget) -> None:
        super().__init__(data, instance=target)
        self.fields["max_per_owner"].required = False
        if target.pk:
            self.fields["url"].required = False
            self.fields["url"].widget.attrs["placeholder"] = f"Unchanged ({target.service})"

    def clean_url(self) -> str:
        if url := self.cleaned_data["url"]:
            self.instance.service = service_at(url)
        return str(url or self.instance.url)

    def clean_max_per_owner(self) -> int:
        given: int | None = self.cleaned_data["max_per_owner"]
        return self.instance.max_per_owner if given is None else given

    def clean(self) -> None:
        if not self.errors:
            check_purpose(AlertTarget(**self.cleaned_data))


@for_admins
@require_safe
def targets_page(request: HttpRequest) -> HttpResponse:
    targets = AlertTarget.objects.select_related("cluster").order_by("name")
    return render(request, "alerts/targets.html", {"targets": targets, "has_links": bool(link("/"))})


@for_admins
@sensitive_post_parameters("url")
@require_http_methods(["GET", "HEAD", "POST"])
def target_page(request: HttpRequest, pk: int | None = None) -> HttpResponse:
    for_owners = request.GET.get("for") == "owners"
    new = (
        AlertTarget(name="Job owners", mails_owners=True)
        if for_owners
        else AlertTarget(events=AlertTarget.Event.values)
    )
    target = new if pk is None else get_object_or_404(AlertTarget, pk=pk)
    title, form = target.name or "Add an alert target", TargetForm(request.POST or None, target)
    context: dict[str, Any] = {"form": form, "target": target, "title": title}
    if "test" in request.POST:
        context |= {"tried": True, "error": form.is_valid() and send_trial(target)}
        if request.headers.get("HX-Request"):
            # Only the answer is swapped in, so a URL that has been typed stays in its field.
            return render(request, "alerts/trial.html", context)
    elif form.is_valid():
        announce(request, f"Saved the alert target {target}.", changed=save_target(principal_of(request), target))
        return redirect("settings-alerts" if target.events else "settings-owners")
    return render(request, "alerts/target.html", context)


@for_admins
@require_POST
def delete_target(request: HttpRequest, pk: int) -> HttpResponse:
    target = get_object_or_404(AlertTarget, pk=pk)
    remove_target(principal_of(request), target)
    messages.success(request, f"Removed the alert target {target}.")
    return redirect("settings-alerts")
