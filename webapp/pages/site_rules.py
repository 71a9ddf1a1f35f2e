"""The site's own rules: those that admins saved, with their versions, and those that Firstfault proposes."""

from django import forms
from django.contrib import messages
from django.core.exceptions import ValidationError
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import path, reverse
from django.utils.http import content_disposition_header
from django.utils.text import slugify
from django.views.decorators.http import require_POST, require_safe
from more_itertools import map_reduce

from attribution.rule_schema import Symptom
from attribution.ruleset import RuleSet
from ingest.rules import newest_site_rules, rules_for_pages
from reliability.models import SavedRule
from reliability.rules import proposals, saved
from reliability.rules.checks import ids_from
from webapp.accounts.access import visible_toml
from webapp.accounts.permissions import for_admins, for_fleet_viewers, principal_of
from webapp.pages.forms import announce, errors_as_messages
from webapp.pages.rule_editor import FOLLOWING, rule_editor

TOML = "application/toml"
MAX_SHOWN_VERSIONS = 50


class VersionForm(forms.Form):
    version = forms.IntegerField(min_value=0)  # the version that the page showed
    to = forms.IntegerField(required=False, min_value=1, max_value=2**31 - 1)


def toml_response(name: str, toml: str) -> HttpResponse:
    disposition = content_disposition_header(as_attachment=True, filename=f"{slugify(name) or 'rule'}.toml")
    return HttpResponse(toml, content_type=f"{TOML}; charset=utf-8", headers={"Content-Disposition": disposition})


@for_fleet_viewers
@require_safe
def site_rule_list(request: HttpRequest) -> HttpResponse:
    symptoms = _symptoms_by_file(rules_for_pages())
    site, rows = (
        newest_site_rules(),
        sorted(SavedRule.objects.all(), key=lambda rule: (rule.removed, rule.name.lower())),
    )
    proposed = proposals.proposals()
    context = {
        "rules": [(rule, symptoms.get(saved.file_of(rule).name, [])) for rule in rows],
        "any_in_force": any(not rule.removed for rule in rows),
        "folder_files": [(file.name, symptoms.get(file.name, [])) for file in site.folder_files],
        "proposed": [proposal for proposal in proposed if not proposal.declined_by],
        "declined": [proposal for proposal in proposed if proposal.declined_by],
        "min_jobs": proposals.MIN_OVERRIDDEN_JOBS,
        "applying": saved.is_being_applied(),
    }
    return render(request, "rules/site.html", context)


@for_fleet_viewers
@require_safe
def site_rule_page(request: HttpRequest, pk: int) -> HttpResponse:
    rule, rules, reader = get_object_or_404(SavedRule, pk=pk), rules_for_pages(), principal_of(request)
    file = saved.file_of(rule)
    versions = rule.versions.order_by("-number")[:MAX_SHOWN_VERSIONS]
    context = {
        "rule": rule,
        "toml": visible_toml(reader, rule.toml),
        "symptoms": _symptoms_by_file(rules).get(file.name, []),
        "copies": sorted({rules.shadowed[name].file for name in ids_from(file, rules) & rules.shadowed.keys()}),
        "versions": [(version, visible_toml(reader, version.toml)) for version in versions],
        "applying": saved.is_being_applied(),
    }
    return render(request, "rules/site_rule.html", context)


@for_admins
@require_safe
def export(request: HttpRequest, pk: int | None = None) -> HttpResponse:
    if pk is None:
        return toml_response("site-rules", saved.export_rules())
    rule = get_object_or_404(SavedRule, pk=pk)
    return toml_response(rule.name, rule.toml)


@for_admins
@require_POST
def roll_back(request: HttpRequest, pk: int) -> HttpResponse:
    rule = get_object_or_404(SavedRule, pk=pk)
    with errors_as_messages(request):
        seen, number = _versions_in(request)
        changed = saved.roll_back(principal_of(request), rule, number, seen).version != rule.version
        announce(request, f"Rolled the rule back to version {number}. {FOLLOWING}", changed=changed)
    return redirect("site-rule", pk)


@for_admins
@require_POST
def remove(request: HttpRequest, pk: int) -> HttpResponse:
    rule = get_object_or_404(SavedRule, pk=pk)
    with errors_as_messages(request):
        saved.remove(principal_of(request), rule, _versions_in(request)[0])
        announce(request, f"Removed the rule. {FOLLOWING} Roll it back to use it again.", changed=not rule.removed)
    return redirect("site-rule", pk)


@for_admins
@require_POST
def decide_proposal(request: HttpRequest, key: str, declined: bool) -> HttpResponse:
    if not (proposal := proposals.proposal_with(key)):
        messages.info(request, "This rule is no longer proposed.")
    elif declined:
        proposals.decline(principal_of(request), proposal)
        announce(
            request, "Declined the rule. It will not be proposed again.", undo=reverse("reopen-proposal", args=[key])
        )
    else:
        proposals.reopen(principal_of(request), proposal)
        announce(request, "The rule is proposed again.")
    return redirect("site-rules")


def _versions_in(request: HttpRequest) -> tuple[int, int]:
    if not (form := VersionForm(request.POST)).is_valid():
        raise ValidationError("The form did not name a version. Reload the page, and try again.")
    return form.cleaned_data["version"], form.cleaned_data["to"] or 0


def _symptoms_by_file(rules: RuleSet) -> dict[str, list[Symptom]]:
    own = (symptom for symptom in rules.symptoms.values() if not rules.origins[symptom.id].built_in)
    return dict(map_reduce(own, lambda symptom: rules.origins[symptom.id].file))


urlpatterns = [
    path("rules/site/", site_rule_list, name="site-rules"),
    path("rules/site/new/", rule_editor, name="new-site-rule"),
    path("rules/site/export/", export, name="export-site-rules"),
    path("rules/site/<int:pk>/", site_rule_page, name="site-rule"),
    path("rules/site/<int:pk>/edit/", rule_editor, name="edit-site-rule"),
    path("rules/site/<int:pk>/export/", export, name="export-site-rule"),
    path("rules/site/<int:pk>/roll-back/", roll_back, name="roll-back-site-rule"),
    path("rules/site/<int:pk>/remove/", remove, name="remove-site-rule"),
    path("rules/proposals/<slug:key>/decline/", decide_proposal, {"declined": True}, name="decline-proposal"),
    path("rules/proposals/<slug:key>/reopen/", decide_proposal, {"declined": False}, name="reopen-proposal"),
]
