"""The audit trail: who changed what, when and why."""

from django import forms
from django.db.models import Q
from django.http import HttpRequest, HttpResponseBase
from django.shortcuts import render
from django.views.decorators.http import require_safe

from reliability.searching import words_of
from webapp.accounts.access import visible_audit
from webapp.accounts.permissions import principal_of
from webapp.pages.csv_lists import attributes, csv_response, wants_csv
from webapp.pages.filters import search_field
from webapp.pages.guards import for_viewers
from webapp.paging import page_of

COLUMNS = {
    **attributes(at_utc="at", who="actor"),
    **attributes("action", "summary", "reason", "cluster", incident="incident_id", attempt="attempt_id", node="node"),
}
SUBJECTS = ("incident", "attempt", "node")


class AuditFilters(forms.Form):
    q = search_field("Who, what or why")
    incident, attempt, node = (forms.IntegerField(required=False, widget=forms.HiddenInput) for _ in SUBJECTS)


@for_viewers
@require_safe
def audit_page(request: HttpRequest) -> HttpResponseBase:
    form = AuditFilters(request.GET)
    entries = visible_audit(principal_of(request)).select_related("cluster", "node")
    entries = entries if form.is_valid() else entries.none()
    chosen = form.cleaned_data
    entries = entries.filter(**{f"{name}__pk": chosen[name] for name in SUBJECTS if chosen.get(name)})
    for word in words_of(chosen.get("q", "")):
        entries = entries.filter(Q(actor__icontains=word) | Q(summary__icontains=word) | Q(reason__icontains=word))
    if wants_csv(request) and form.is_valid():
        return csv_response("audit", COLUMNS, entries.order_by("-pk"))
    return render(request, "review/audit_page.html", {"form": form, "page": page_of(entries, "at", request.GET)})
