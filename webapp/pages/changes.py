"""Changes that can be undone: what their forms share, the page of one change, and Undo."""

from collections.abc import Sequence

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST, require_safe

from attribution.masking import sanitize
from reliability.audit import Actor
from reliability.models import AuditEntry, Change, Outage
from reliability.review.changes import undoable
from reliability.review.undo import obstacle, undo
from reliability.review.validation import ConflictError
from webapp.accounts.permissions import for_fleet_viewers, for_reviewers, principal_of
from webapp.pages.forms import ChangeForm, render_form, return_address, submit

MAX_LISTED_ENTRIES = 50


class UndoableForm(ChangeForm):
    """Its message says what really changed, and offers Undo."""

    heading = ""  # of the form's own page
    selection_template = ""  # on that page, it lists what the form applies to

    def apply(self, actor: Actor) -> None:
        raise NotImplementedError

    def outcome(self, entries: Sequence[AuditEntry]) -> str:
        """What was done, in words, given the audit entries of it."""
        raise NotImplementedError

    def make_change(self, actor: Actor) -> str:
        with undoable(actor) as change:
            self.apply(actor)
        if not change.steps:
            return ""
        self.undo_address = reverse("undo-change", args=[change.pk])
        return self.outcome(list(change.entries_by_actor()))


class PreviewedForm(UndoableForm):
    """It is saved only once its sender has seen what it would do, for the values that they send."""

    preview_template = ""
    previewed = forms.CharField(required=False, strip=False, widget=forms.HiddenInput)

    def preview_key(self) -> str:
        """What the preview of the valid form depends on."""
        raise NotImplementedError


def submit_after_preview(request: HttpRequest, form: PreviewedForm) -> HttpResponse:
    """A request without the field `previewed` comes from no form of ours, and asks for no preview."""
    if not form.is_valid() or form.data.get("previewed") in (None, form.preview_key()):
        return submit(request, form)
    data = QueryDict(mutable=True)
    data.update(form.data)
    data["previewed"], form.data = form.preview_key(), data
    return render_form(request, form)


def and_unchanged(count: int) -> str:
    return f" {count:,} needed no change." if count > 0 else ""


@for_fleet_viewers
@require_safe
def change_page(request: HttpRequest, pk: int) -> HttpResponse:
    change = get_object_or_404(Change, pk=pk)
    return _render_change(request, change, obstacle(change))


@for_reviewers
@require_POST
def undo_change(request: HttpRequest, pk: int) -> HttpResponse:
    change = get_object_or_404(Change, pk=pk)
    outage_ids = set(change.entries.exclude(outage=None).values_list("outage", flat=True))
    try:
        undo(principal_of(request), change)
    except ConflictError as conflict:
        return _render_change(request, change, conflict.messages[0], 409)
    entries = list(change.entries_by_actor())
    kind, subjects = entries[0].action.partition(".")[0], {(one.incident_id, one.outage_id) for one in entries}
    what = f"the change to {len(subjects):,} {kind}s." if len(subjects) > 1 else f"this change: {entries[0].summary}"
    messages.success(request, sanitize(f"Undid {what}"))
    # An outage that the change had added has no page any longer.
    gone = outage_ids - set(Outage.objects.filter(pk__among=outage_ids).values_list("pk", flat=True))
    address = return_address(request)
    return redirect("outages" if address in [reverse("outage", args=[pk]) for pk in gone] else address)


def _render_change(request: HttpRequest, change: Change, refusal: str, status: int = 200) -> HttpResponse:
    entries = change.entries_by_actor().select_related("cluster")
    listed = list(entries[:MAX_LISTED_ENTRIES])
    context = {
        "change": change,
        "entries": listed,
        "unlisted": entries.count() - len(listed),
        "refusal": refusal,
        "back": _address_of(listed[0]),
    }
    return render(request, "review/change.html", context, status=status)


def _address_of(entry: AuditEntry) -> str:
    """The page of what the entry is about."""
    if entry.incident_id:
        return reverse("incident", args=[entry.incident_id])
    if entry.outage_id:
        return reverse("outage", args=[entry.outage_id])
    return f"{reverse('outages' if entry.node_id else 'reason-patterns')}?cluster={entry.cluster}"
