"""Changing incidents: one from its page, or many from the queue."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from django import forms
from django.contrib import messages
from django.core.exceptions import ValidationError
from django.http import Http404, HttpRequest, HttpResponse, QueryDict
from django.shortcuts import redirect
from django.urls import reverse
from django.views.decorators.http import require_POST

from reliability.audit import Actor
from reliability.models import Incident
from reliability.review import incident_edits
from webapp.accounts.models import reviewers
from webapp.accounts.permissions import for_reviewers
from webapp.pages.forms import ChangeForm, render_form, return_address, submit, text_field

MAX_INCIDENTS_PER_CHANGE = 200
_CHOICE = re.compile(r"([0-9]{1,18}):([0-9]{1,9})")  # an incident's id, and the revision that the page showed
Status = Incident.Status


class MultipleHiddenField(forms.Field):
    widget = forms.MultipleHiddenInput


class IncidentsForm(ChangeForm):
    verb = done = ""
    incident = MultipleHiddenField()

    def __init__(self, data: QueryDict | None, incidents: Sequence[Incident], **initial: Any) -> None:
        super().__init__(data, self.verb, {"incident": [f"{one.pk}:{one.revision}" for one in incidents], **initial})
        self.incidents, self.address = incidents, reverse("change-incidents", args=[self.verb])

    def changes(self, incident: Incident) -> Mapping[str, Any]:
        return {name: value for name, value in self.cleaned_data.items() if name in incident_edits.EDITABLE_FIELDS}

    def make_change(self, actor: Actor) -> str:
        revisions, reason = _revisions(self.cleaned_data["incident"]), self.cleaned_data.get("reason", "")
        changed = [incident for incident in self.incidents if self.changes(incident)]
        for incident in changed:
            incident_edits.edit(actor, incident, self.changes(incident), revision=revisions[incident.pk], reason=reason)
        return f"{self.done} {changed[0] if len(changed) == 1 else f'{len(changed):,} incidents'}."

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

    def changes(self, incident: Incident) -> Mapping[str, Any]:
        return {
            "status": Status.RESOLVED,
            **{name: given for name, given in super().changes(incident).items() if given},
        }


class FollowUpForm(IncidentsForm):
    verb, title, done = "follow-up", "Follow-up", "Saved the follow-up of"
    follow_up = text_field("What is still to do")
    follow_up_done = forms.BooleanField(label="It is done", required=False)


class DismissForm(IncidentsForm):
    verb, title, button, done = "dismiss", "Dismiss as a false alarm", "Dismiss", "Dismissed"
    advice = "It no longer counts as a failure, and is no grounds for a drain. Reopening it undoes this."
    reason = text_field("Reason", required=True)

    def changes(self, incident: Incident) -> Mapping[str, Any]:
        return {"dismissed": True}


class MergeForm(IncidentsForm):
    verb, title, button = "merge", "Merge", "Merge"
    advice = "Attempts, outages and notes move, and old addresses lead to the incident that stays."
    into = forms.IntegerField(label="Number of the incident that stays", min_value=1)
    reason = text_field("Reason (optional)")

    def __init__(self, data: QueryDict | None, incidents: Sequence[Incident], **initial: Any) -> None:
        super().__init__(data, incidents, into=incidents[0].pk if len(incidents) > 1 else None, **initial)

    def make_change(self, actor: Actor) -> str:
        into = Incident.objects.filter(pk=self.cleaned_data["into"]).first()
        if into is None:
            raise ValidationError(f"There is no incident {self.cleaned_data['into']}. Check its number in the queue.")
        into = incident_edits.merge(actor, into, self.incidents, self.cleaned_data["reason"])
        self.redirect_to = reverse("incident", args=[into.pk])
        return f"Merged into {into}."


class IdsField(MultipleHiddenField):
    def to_python(self, value: Any) -> list[int]:
        if not all(re.fullmatch("[0-9]{1,18}", each) for each in value or ()):
            raise ValidationError("The choice cannot be read. Go back, and choose again.")
        return list(map(int, value or ()))


class SplitForm(IncidentsForm):
    verb, title, button = "split", "Split off a new incident", "Split"
    advice = "What you selected moves to a new incident, and regrouping never brings it back."
    attempt_ids, outage_ids, fault_ids = (IdsField(required=False) for _ in range(3))
    reason = text_field("Reason (optional)")

    def make_change(self, actor: Actor) -> str:
        chosen = {name: value for name, value in self.cleaned_data.items() if name != "incident"}
        new = incident_edits.split(actor, self.incidents[0], **chosen)
        self.redirect_to = reverse("incident", args=[new.pk])
        return f"Split this from {self.incidents[0]}."


INCIDENT_FORMS = {form.verb: form for form in IncidentsForm.__subclasses__()}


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
    incidents = list(Incident.objects.filter(pk__in=_revisions(choices)).order_by("cluster", "start", "pk"))
    if not incidents or len(choices) > MAX_INCIDENTS_PER_CHANGE:
        messages.error(request, f"Nothing was changed. Select from 1 to {MAX_INCIDENTS_PER_CHANGE} incidents.")
        return redirect(return_address(request))
    if "ask" in request.POST:
        return render_form(request, INCIDENT_FORMS[verb](None, incidents, incident=choices))
    return submit(request, INCIDENT_FORMS[verb](request.POST, incidents))
