"""Settings: single sign-on, and what its groups may do."""

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_http_methods, require_POST

from attribution.masking import sanitize
from webapp.accounts.groups import add_mapping, remove_mapping
from webapp.accounts.links import callback_address
from webapp.accounts.models import GroupMapping
from webapp.accounts.permissions import for_admins, principal_of
from webapp.accounts.sign_on_status import sign_on_status, try_provider
from webapp.pages.people import NamesField


class GroupMappingForm(forms.ModelForm[GroupMapping]):
    slurm_accounts = NamesField(
        "Slurm accounts",
        "Limits viewers to their own jobs and those of these accounts. Without any, they see all jobs.",
    )

    class Meta:
        model = GroupMapping
        fields = ["group", "role", "slurm_accounts"]
        help_texts = {"group": "Exactly as single sign-on writes it. A person's Edit page lists their groups."}


@for_admins
@require_http_methods(["GET", "HEAD", "POST"])
def settings_page(request: HttpRequest) -> HttpResponse:
    form = GroupMappingForm(request.POST or None)
    if form.is_valid():
        add_mapping(principal_of(request), form.instance)
        messages.success(request, sanitize(f"Mapped the group {form.instance}. Its members have this access now."))
        return redirect("settings-sign-on")
    status = sign_on_status(callback_address(request))
    context = {"form": form, "status": status, "mappings": GroupMapping.objects.all()}
    return render(request, "settings/sign_on.html", context, status=400 if form.errors else 200)


@for_admins
@require_POST
def test_provider(request: HttpRequest) -> HttpResponse:
    trial = try_provider(callback_address(request))
    messages.add_message(request, messages.SUCCESS if trial.ok else messages.ERROR, trial.message)
    return redirect("settings-sign-on")


@for_admins
@require_POST
def delete_mapping(request: HttpRequest, pk: int) -> HttpResponse:
    remove_mapping(principal_of(request), get_object_or_404(GroupMapping, pk=pk))
    messages.success(request, "Removed the mapping. The group's members have lost what it gave them.")
    return redirect("settings-sign-on")
