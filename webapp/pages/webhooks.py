"""Webhooks: the programs that get signed events, and the log of their deliveries."""

from typing import Any

import msgspec
from django import forms
from django.conf import settings
from django.contrib import messages
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.cache import never_cache
from django.views.decorators.debug import sensitive_post_parameters
from django.views.decorators.http import require_http_methods, require_POST, require_safe

from ingest.models import Cluster
from reliability.models import EventType, Webhook, WebhookDelivery
from reliability.review.validation import ConflictError
from reliability.webhooks.configuration import new_secret, remove_webhook, save_webhook, validate_secret, validate_url
from reliability.webhooks.deliveries import resend, send_trial, tries_of
from webapp.accounts.permissions import for_admins, principal_of
from webapp.figures.numbers import counted
from webapp.pages.forms import announce
from webapp.pages.people import OneTimeSecret
from webapp.pagination import page_of

Status = WebhookDelivery.Status
STATUS_FILTERS = {"": "All", Status.WAITING.value: "Waiting", Status.FAILED.value: "Not delivered"}


class WebhookForm(forms.ModelForm[Webhook]):
    url = forms.CharField(
        label="Address",
        validators=[validate_url],
        widget=forms.PasswordInput({"autocomplete": "new-password", "placeholder": "https://"}),
        help_text="It may hold a secret, so it is never shown again.",
    )
    secret = forms.CharField(
        label="Signing secret",
        required=False,
        validators=[validate_secret],
        widget=forms.PasswordInput({"autocomplete": "new-password", "placeholder": "whsec_"}),
        help_text="Leave it empty to have one made, which is shown once.",
    )
    events = forms.MultipleChoiceField(
        label="What to send", choices=EventType.choices, widget=forms.CheckboxSelectMultiple
    )
    cluster = forms.ModelChoiceField(
        Cluster.objects.all(), required=False, empty_label="All clusters, except a simulated one"
    )

    class Meta:
        model = Webhook
        fields = ["name", "events", "cluster", "on"]
        labels = {"on": "Switched on"}

    def __init__(self, data: Any, webhook: Webhook) -> None:
        super().__init__(data, instance=webhook)
        if webhook.url:
            self.fields["url"].required = False
            self.fields["secret"].help_text = "After a change, the old secret also signs for a day."
            for name in ("url", "secret"):
                self.fields[name].widget.attrs["placeholder"] = "Unchanged"


@for_admins
@require_safe
def webhooks_page(request: HttpRequest) -> HttpResponse:
    return _webhooks(request)


@for_admins
@never_cache
@sensitive_post_parameters("url", "secret")
@require_http_methods(["GET", "HEAD", "POST"])
def webhook_form(request: HttpRequest, pk: int | None = None) -> HttpResponse:
    webhook = Webhook(events=EventType.values) if pk is None else get_object_or_404(Webhook, pk=pk)
    title, form = webhook.name or "Add a webhook", WebhookForm(request.POST or None, webhook)
    if not form.is_valid():
        return render(request, "webhooks/form.html", {"form": form, "webhook": webhook, "title": title})
    changes = {name: value for name, value in form.cleaned_data.items() if value != ""}
    if not (webhook.secret or "secret" in changes):
        return _with_new_secret(request, pk, changes)
    webhook, changed = save_webhook(principal_of(request), pk, changes)
    announce(request, f"Saved the webhook {webhook}.", changed=changed)
    return redirect("settings-webhooks")


@for_admins
@never_cache
@require_POST
def renew_secret(request: HttpRequest, pk: int) -> HttpResponse:
    return _with_new_secret(request, get_object_or_404(Webhook, pk=pk).pk, {})


@for_admins
@require_POST
def try_webhook(request: HttpRequest, pk: int) -> HttpResponse:
    if error := send_trial(get_object_or_404(Webhook, pk=pk)):
        messages.error(request, f"The test event was not delivered. {error}")
    else:
        messages.success(request, "The test event was accepted.")
    return redirect("settings-webhooks")


@for_admins
@require_POST
def delete_webhook(request: HttpRequest, pk: int) -> HttpResponse:
    webhook = get_object_or_404(Webhook, pk=pk)
    remove_webhook(principal_of(request), webhook)
    messages.success(request, f"Removed the webhook {webhook}.")
    return redirect("settings-webhooks")


@for_admins
@require_http_methods(["GET", "HEAD", "POST"])
def deliveries_page(request: HttpRequest, pk: int) -> HttpResponse:
    webhook = get_object_or_404(Webhook, pk=pk)
    failed = webhook.deliveries.filter(status=Status.FAILED)
    if request.method == "POST":
        _resend(request, webhook, failed)
        return redirect("webhook-deliveries", pk)
    status = asked if (asked := request.GET.get("status", "")) in STATUS_FILTERS else ""
    deliveries = webhook.deliveries.filter(**{"status": status} if status else {}).select_related("cluster")
    context = {"webhook": webhook, "failed": failed.count(), "filters": STATUS_FILTERS, "status": status}
    context["page"] = page_of(deliveries.defer("body"), "created_at", request.GET)
    return render(request, "webhooks/deliveries.html", context)


@for_admins
@require_http_methods(["GET", "HEAD", "POST"])
def delivery_page(request: HttpRequest, pk: int) -> HttpResponse:
    delivery = get_object_or_404(WebhookDelivery.objects.select_related("webhook", "cluster"), pk=pk)
    if request.method == "POST":
        _resend(request, delivery.webhook, WebhookDelivery.objects.filter(pk=pk))
        return redirect("webhook-deliveries", delivery.webhook_id)
    context = {"delivery": delivery, "tries": tries_of(delivery), "body": msgspec.json.format(delivery.body)}
    return render(request, "webhooks/delivery.html", context)


def _resend(request: HttpRequest, webhook: Webhook, deliveries: QuerySet[WebhookDelivery]) -> None:
    try:
        count = resend(principal_of(request), webhook, deliveries)
    except ConflictError as error:
        messages.error(request, error.message)
    else:
        announce(request, f"Resending {counted(count, 'event')}. Reload in a moment.", changed=bool(count))


def _with_new_secret(request: HttpRequest, pk: int | None, changes: dict[str, Any]) -> HttpResponse:
    webhook, _ = save_webhook(principal_of(request), pk, changes | {"secret": new_secret()})
    advice = "Copy it to the receiver now: it is not shown again."
    return _webhooks(request, OneTimeSecret(f"The signing secret of {webhook}.", advice, webhook.secret))


def _webhooks(request: HttpRequest, secret: OneTimeSecret | None = None) -> HttpResponse:
    webhooks = Webhook.objects.select_related("cluster").order_by("name")
    context = {"webhooks": webhooks, "secret": secret, "has_links": bool(settings.BASE_URL)}
    return render(request, "webhooks/list.html", context, status=201 if secret else 200)
