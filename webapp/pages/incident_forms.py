"""Changing incidents: one from its page, or many from the queue."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from django import forms
from django.contrib import messages
from django.core.exceptions import ValidationError
from django.http import Http404, HttpRequest, HttpResponse, QueryDict
from django.shortcuts import redirect
from django.template.defaultfilters import pluralize
from django.urls import reverse
from django.views.decorators.http import require_POST

from reliability.audit import Actor
from reliability.filters import MAX_ID
from reliability.models import AuditEntry, Incident
from reliability.review import incident_edits
from webapp.accounts.models import reviewers
from webapp.accounts.permissions import for_reviewers
from webapp.pages.changes import PreviewedForm, UndoableForm, and_unchanged, submit_after_preview
from webapp.pages.forms import render_form, return_address, submit, text_field

MAX_INCIDENTS_PER_CHANGE = 200
_CHOICE = re.compile(r"([0-9]{1,18}):([0-9]{1,9})")  # an incident's id, and the revision that the page showed
Status = Incident.Status


class MultipleHiddenField(forms.Field):
    widget = forms.MultipleHiddenInput


class IncidentsForm(UndoableForm):
    verb = done = ""
    selection_template = "incidents/selection.html"
    incident = MultipleHiddenField()

    def __init__(self, data: QueryDict | None, incidents: Sequence[Incident], **initial: Any) -> None:
        super().__init__(data, self.verb, {"incident": [f"{one.pk}:{one.revision}" for one in incidents], **initial})
        self.incidents, self.address = incidents, reverse("change-incidents", args=[self.verb])
        self.heading = f"{len(incidents):,} incident{pluralize(incidents)} selected"

    def changes(self, incident: Incident) -> Mapping[str, Any]:
        return {name: value for name, value in self.cleaned_data.items() if name in incident_edits.EDITABLE_FIELDS}

    def apply(self, actor: Actor) -> None:
        revisions, reason = _revisions(self.cleaned_data["incident"]), self.cleaned_data.get("reason", "")
        for incident in self.incidents:
            if changes := self.changes(incident):
                seen, in_bulk = revisions[incident.pk], len(self.incidents) > 1
                incident_edits.edit(actor, incident, changes, revision=seen, reason=reason, in_bulk=in_bulk)

    def outcome(self, entries: Sequence[AuditEntry]) -> str:
        return f"{self.done} {_named(entries)}.{and_unchanged(len(self.incidents) - len(entries))}"

    def current_versions(self) -> Mapping[str, list[str]]:
        now = Incident.objects.filter(pk__in=[one.pk for one in self.incidents]).select_related("merged_into")
        return {"incident": [f"{one.pk}:{one.revision}" for one in (each.merged_into or each for each in now)]}


class AcknowledgeForm(IncidentsForm):
    verb, title, button, done = "acknowledge", "Acknowledge", "Acknowledge", "Acknowledged"

    def changes(self, incident: Incident) -> Mapping[str, Any]:
        return {"status": Status.ACKNOWLEDGED} if incident.status == Status.OPEN else {}


class ReopenForm(IncidentsForm):
    verb, title, button, done = "reopen", "Reopen", "Reopen", "Reopened"

    def changes(self, incident: Incident) -> Mapping[str, Any]:
        return {} if incident.status == Status.OPEN else {"status": Status.OPEN}


class AssignForm(IncidentsForm):
    verb, title, button, done = "assign", "Assign", "Assign", "Set the assignee of"
    assignee = forms.ModelChoiceField(reviewers(), required=False, empty_label="Nobody")


class TicketForm(IncidentsForm):
    verb, title, done = "ticket", "Link a ticket", "Set the ticket of"
    ticket = forms.CharField(
        label="The ticket's address", required=False, widget=forms.URLInput, help_text="Leave it empty to unlink it."
    )


class ResolveForm(IncidentsForm):
    verb, title, button, done = "resolve", "Resolve", "Resolve", "Resolved"
    fix = forms.ChoiceField(label="What fixed it", choices=[("", "Choose the fix"), *Incident.Fix.choices])
    follow_up = text_field("Follow-up (optional)", help_text="It stays under “Follow-up due” until it is marked done.")

    def __init__(self, data: QueryDict | None, incidents: Sequence[Incident], **initial: Any) -> None:
        super().__init__(data, incidents, **initial)
        self.with_fix = {one.pk for one in incidents if one.fix} if len(incidents) > 1 else set()
        if self.with_fix:
            self.advice = f"A fix is already recorded for {len(self.with_fix):,} of these incidents, and it is kept."
            self.fields["fix"].label = "What fixed the others"
        if len(self.with_fix) == len(incidents):
            del self.fields["fix"]

    def changes(self, incident: Incident) -> Mapping[str, Any]:
        return {
            "status": Status.RESOLVED,
            **{name: given for name, given in super().changes(incident).items() if given},
        }

    def outcome(self, entries: Sequence[AuditEntry]) -> str:
        resolved = [entry for entry in entries if "status" in entry.changes]
        updated = [entry for entry in entries if "status" not in entry.changes]
        kept = sum(entry.incident_id in self.with_fix for entry in resolved)
        sentences = [
            f"Resolved {_named(resolved)}." if resolved else "",
            f"{kept:,} kept the fix that was already recorded." if kept else "",
            f"Saved the fix or follow-up of {_named(updated)}, already resolved." if updated else "",
        ]
        return " ".join(filter(None, sentences)) + and_unchanged(len(self.incidents) - len(entries))


class FollowUpForm(IncidentsForm):
    verb, title, done = "follow-up", "Follow-up", "Saved the follow-up of"
    follow_up = text_field("What is still to do")
    follow_up_done = forms.BooleanField(label="It is done", required=False)


class DismissForm(IncidentsForm):
    verb, title, button, done = "dismiss", "Dismiss as a false alarm", "Dismiss", "Dismissed"
    advice = "It no longer counts as a failure, and no node is drained or excluded because of it. You can reopen it."
    reason = text_field("Reason", required=True)

    def changes(self, incident: Incident) -> Mapping[str, Any]:
        return {"dismissed": True}


class MergeForm(IncidentsForm, PreviewedForm):
    verb, title, button = "merge", "Merge", "Preview the merge"
    advice = (
        "The incident that stays takes the jobs, outages and notes of the others, and their ticket, assignee and fix "
        "if it has none. Undo or a split brings the others back as they were."
    )
    preview_template = "incidents/merge_preview.html"
    into = forms.IntegerField(label="Number of the incident that stays", min_value=1, max_value=MAX_ID)
    reason = text_field("Reason (optional)")

    def clean_into(self) -> Incident:
        named = Incident.objects.filter(pk=self.cleaned_data["into"]).first()
        if named is None:
            raise ValidationError(f"There is no incident {self.cleaned_data['into']}. Check its number in the queue.")
        self.target = named.merged_into or named
        current = dict.fromkeys(one.merged_into or one for one in self.incidents)
        self.sources = [one for one in current if one != self.target]
        incident_edits.check_merge(self.target, self.sources)
        self.reopens = incident_edits.merging_reopens(self.target, self.sources)
        self.heading, self.button, self.selection_template = "Check the merge", f"Merge into {self.target}", ""
        self["into"].help_text = "If you change the number, you see that incident before anything is merged."
        return self.target

    def preview_key(self) -> str:
        return str(self.target.pk)

    def apply(self, actor: Actor) -> None:
        self.target = incident_edits.merge(actor, self.target, self.sources, self.cleaned_data["reason"])
        self.redirect_to = reverse("incident", args=[self.target.pk])

    def outcome(self, entries: Sequence[AuditEntry]) -> str:
        merged = self.sources[0] if len(self.sources) == 1 else f"{len(self.sources):,} incidents"
        return f"Merged {merged} into {self.target}."


class IdsField(MultipleHiddenField):
    def to_python(self, value: Any) -> list[int]:
        if not all(re.fullmatch("[0-9]{1,18}", each) for each in value or ()):
            raise ValidationError("The choice cannot be read. Go back, and choose again.")
        return list(map(int, value or ()))


class SplitForm(IncidentsForm):
    verb, title, button = "split", "Split off", "Split"
    advice = (
        "What you selected moves to a new incident, and stays apart whatever is imported later. If you selected all "
        "the jobs of an incident that was merged, that incident comes back instead, with its number, ticket and notes."
    )
    attempt_ids, outage_ids, fault_ids = (IdsField(required=False) for _ in range(3))
    merged_id = forms.IntegerField(required=False, min_value=1, max_value=MAX_ID, widget=forms.HiddenInput)
    reason = text_field("Reason (optional)")

    def apply(self, actor: Actor) -> None:
        chosen = {name: value for name, value in self.cleaned_data.items() if name != "incident"}
        self.redirect_to = reverse("incident", args=[incident_edits.split(actor, self.incidents[0], **chosen).pk])

    def outcome(self, entries: Sequence[AuditEntry]) -> str:
        return entries[0].summary


INCIDENT_FORMS = {form.verb: form for form in IncidentsForm.__subclasses__()}


def shown_values(incident: Incident) -> dict[str, Any]:
    """What the forms for one incident begin with."""
    return {name: getattr(incident, name) for name in ("ticket", "fix", "follow_up", "follow_up_done")}


def _named(entries: Sequence[AuditEntry]) -> str:
    return f"incident {entries[0].incident_id}" if len(entries) == 1 else f"{len(entries):,} incidents"


def _revisions(choices: Sequence[str]) -> dict[int, int]:
    return {
        int(found[1]): int(found[2]) for found in map(_CHOICE.fullmatch, choices[:MAX_INCIDENTS_PER_CHANGE]) if found
    }


@for_reviewers
@require_POST
def change_incidents(request: HttpRequest, verb: str) -> HttpResponse:
    """If the request has the field `ask`, the answer is the form, still to be filled in."""
    if verb not in INCIDENT_FORMS:
        raise Http404
    choices = request.POST.getlist("incident")
    chosen = Incident.objects.filter(pk__in=_revisions(choices)).select_related("cluster", "assignee")
    incidents = list(chosen.order_by("cluster", "start", "pk"))
    if not incidents or len(choices) > MAX_INCIDENTS_PER_CHANGE:
        messages.error(request, f"Nothing was changed. Select from 1 to {MAX_INCIDENTS_PER_CHANGE} incidents.")
        return redirect(return_address(request))
    if "ask" not in request.POST:
        form = INCIDENT_FORMS[verb](request.POST, incidents)
    elif verb == "merge" and len(incidents) > 1:
        # The oldest is proposed as the one that stays, so that the first page already shows it.
        proposal = request.POST.copy()
        proposal.update({"into": str(incidents[0].pk), "previewed": ""})
        form = MergeForm(proposal, incidents)
    else:
        shown = shown_values(incidents[0]) | {"assignee": incidents[0].assignee_id} if len(incidents) == 1 else {}
        return render_form(request, INCIDENT_FORMS[verb](None, incidents, incident=choices, **shown))
    return submit_after_preview(request, form) if isinstance(form, PreviewedForm) else submit(request, form)
