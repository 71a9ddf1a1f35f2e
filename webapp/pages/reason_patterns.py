"""The patterns that classify outages by their reasons. A change to one is previewed before it is saved."""

import json
from collections.abc import Sequence
from typing import Any

from django import forms
from django.db.models import Count
from django.http import HttpRequest, HttpResponse, HttpResponseBase, QueryDict
from django.shortcuts import get_object_or_404, render
from django.template.defaultfilters import pluralize
from django.urls import reverse
from django.views.decorators.http import require_POST, require_safe

from attribution.enums import INFRASTRUCTURE, SubDomain
from attribution.masking import sanitize
from ingest.models import Cluster
from reliability.audit import Actor
from reliability.models import AuditEntry, Outage, ReasonPattern
from reliability.models.outages import PATTERN_FIELDS
from reliability.outages import site_patterns
from reliability.outages.classifier import built_in_patterns
from webapp.accounts.access import visible_audit
from webapp.accounts.permissions import for_fleet_viewers, for_reviewers, principal_of
from webapp.pages.cause_field import CauseField
from webapp.pages.changes import PreviewedForm, submit_after_preview
from webapp.pages.csv_export import attributes, csv_response, wants_csv
from webapp.pages.filters import fleet_context
from webapp.pages.labels import sub_domain_name
from webapp.pages.outages import KIND_CHOICES

MAX_UNMATCHED = 10
MAX_AUDIT_ENTRIES = 8


class PatternChangeForm(PreviewedForm):
    heading, preview_template = "Check what would change", "outages/pattern_preview.html"
    listed = 100  # the outages that the preview shows
    deletes = False
    row: ReasonPattern

    def preview(self) -> site_patterns.Preview:
        return site_patterns.preview(self.row, deleted=self.deletes)

    def preview_key(self) -> str:
        return json.dumps([getattr(self.row, name) for name in PATTERN_FIELDS])

    def apply(self, actor: Actor) -> None:
        self.effect = self.preview()
        (site_patterns.delete_pattern if self.deletes else site_patterns.save_pattern)(actor, self.row)

    def outcome(self, entries: Sequence[AuditEntry]) -> str:
        done = f"{entries[0].action.removeprefix('pattern.').capitalize()} the pattern."
        count = len(self.effect.changes)
        if self.effect.is_partial:
            return f"{done} The outages of {self.effect.matching_nodes:,} nodes are being classified again."
        if not count:
            return f"{done} It changes no outage so far."
        return f"{done} {count:,} outage{pluralize(count, ' is,s are')} being reclassified."


class PatternForm(PatternChangeForm):
    button = "Preview the outages"
    pattern = forms.CharField(
        max_length=500,
        widget=forms.TextInput({"class": "mono", "placeholder": r"^CHG-\d+"}),
        help_text="A regular expression, looked for anywhere in the reason. Letter case does not matter.",
    )
    kind = forms.ChoiceField(
        label="Kind of the outages that match", required=False, choices=[("", "Leave it as it is"), *KIND_CHOICES]
    )
    sub_domain = forms.ChoiceField(
        label="Sub-domain: whose problem it is (faults only)",
        required=False,
        choices=[("", "Leave it as it is"), *((s.value, sub_domain_name(s)) for s in SubDomain if s in INFRASTRUCTURE)],
    )
    cause = CauseField(
        label="Cause (faults only)", required=False, max_length=100, help_text="Optional, such as “GPU memory error”."
    )

    def __init__(self, data: QueryDict | None, row: ReasonPattern) -> None:
        super().__init__(data, f"pattern-{row.pk or 'new'}", {name: getattr(row, name) for name in PATTERN_FIELDS})
        self.row, self.title = row, "Change the pattern" if row.pk else "Add a pattern"
        self.address = reverse("change-pattern" if row.pk else "add-pattern", args=[row.pk or row.cluster_id])

    def clean(self) -> dict[str, Any]:
        if not self.errors:
            for name in PATTERN_FIELDS:
                setattr(self.row, name, self.cleaned_data[name])
            site_patterns.check_pattern(self.row)
            self.button = "Save the pattern"
            self.advice = "If you change anything here, you see a new preview before it is saved."
        return self.cleaned_data


class DeletePatternForm(PatternChangeForm):
    title = button = "Delete the pattern"
    deletes = True

    def __init__(self, data: QueryDict | None, row: ReasonPattern) -> None:
        super().__init__(data, "delete-pattern")
        self.row, self.advice, self.address = row, sanitize(row.pattern), reverse("delete-pattern", args=[row.pk])


@for_fleet_viewers
@require_safe
def pattern_list(request: HttpRequest) -> HttpResponseBase:
    fleet_page = fleet_context(request)
    own = list(ReasonPattern.objects.filter(cluster=fleet_page.cluster).order_by("-pk"))
    if wants_csv(request):
        return csv_response("reason-patterns", attributes(*PATTERN_FIELDS), own)
    unmatched = Outage.objects.filter(
        cluster=fleet_page.cluster, kind=Outage.Kind.FAULT, basis="", sub_domain=SubDomain.UNATTRIBUTED, override=None
    )
    commonest = unmatched.exclude(reason="").values_list("reason").annotate(n=Count("pk")).order_by("-n", "reason")
    entries = visible_audit(principal_of(request)).filter(cluster=fleet_page.cluster, action__startswith="pattern.")
    context = {
        **fleet_page._asdict(),
        "forms": [PatternForm(None, row) for row in own],
        "new": fleet_page.cluster and PatternForm(None, ReasonPattern(cluster=fleet_page.cluster)),
        "built_in": built_in_patterns(),
        "unmatched": commonest[:MAX_UNMATCHED],
        "entries": list(entries.order_by("-pk")[:MAX_AUDIT_ENTRIES]),
    }
    return render(request, "outages/patterns.html", context)


@for_reviewers
@require_POST
def add_pattern(request: HttpRequest, pk: int) -> HttpResponse:
    row = ReasonPattern(cluster=get_object_or_404(Cluster, pk=pk))
    return submit_after_preview(request, PatternForm(request.POST, row))


@for_reviewers
@require_POST
def change_pattern(request: HttpRequest, pk: int) -> HttpResponse:
    return submit_after_preview(request, PatternForm(request.POST, get_object_or_404(ReasonPattern, pk=pk)))


@for_reviewers
@require_POST
def remove_pattern(request: HttpRequest, pk: int) -> HttpResponse:
    return submit_after_preview(request, DeletePatternForm(request.POST, get_object_or_404(ReasonPattern, pk=pk)))
