"""Confirming a diagnosis, overriding it, and withdrawing either."""

from collections.abc import Mapping

from django import forms
from django.core.exceptions import ValidationError
from django.http import Http404, HttpRequest, HttpResponse, QueryDict
from django.shortcuts import get_object_or_404
from django.template.defaultfilters import pluralize
from django.urls import reverse
from django.views.decorators.http import require_POST

from attribution.enums import SubDomain
from attribution.hostlist import fold_hosts
from attribution.masking import sanitize
from reliability.audit import Actor
from reliability.models import Incident, Verdict
from reliability.review import overrides
from reliability.review.overrides import MAX_CAUSE_LENGTH, OverrideInput, lock_if_unchanged, verdict_etag
from webapp.accounts.permissions import for_reviewers
from webapp.pages.cause_field import CauseField
from webapp.pages.forms import ChangeForm, submit, text_field
from webapp.pages.labels import sub_domain_name, sub_domain_scope


class VerdictForm(ChangeForm):
    verb = ""
    seen = forms.CharField(widget=forms.HiddenInput)

    def __init__(self, data: QueryDict | None, verdict: Verdict, *, whole_incident: bool = False) -> None:
        super().__init__(data, self.verb, {"seen": verdict_etag(verdict), "whole_incident": whole_incident})
        self.verdict, self.address = verdict, reverse("review-verdict", args=[verdict.pk, self.verb])
        if (incident := verdict.incident) and incident.attempt_count > 1:
            self.fields["whole_incident"] = forms.BooleanField(
                label=f"For all {incident.attempt_count:,} attempts in incident {incident.pk}",
                help_text=f"Otherwise only for job {sanitize(verdict.attempt.job)}.",
                required=False,
            )

    def make_change(self, actor: Actor) -> str:
        with lock_if_unchanged(self.verdict.attempt, self.cleaned_data["seen"]) as verdict:
            incident = verdict.incident if self.cleaned_data.get("whole_incident") else None
            return self.decide(actor, verdict, incident, self.cleaned_data["reason"])

    def decide(self, actor: Actor, verdict: Verdict, incident: Incident | None, reason: str) -> str:
        raise NotImplementedError

    def current_versions(self) -> Mapping[str, list[str]]:
        return {"seen": [verdict_etag(Verdict.objects.get(pk=self.verdict.pk))]}


class ConfirmForm(VerdictForm):
    verb, title, button = "confirm", "Confirm the diagnosis", "Confirm"
    advice = "The engine's answer then stands, whatever new evidence or rules say later."
    reason = text_field("Comment (optional)")

    def answer(self) -> OverrideInput | None:
        return None

    def decide(self, actor: Actor, verdict: Verdict, incident: Incident | None, reason: str) -> str:
        answer = self.answer()
        if incident:
            made = overrides.override_incident(actor, incident, answer, reason)
        else:
            made = [overrides.override(actor, verdict.attempt, answer, reason)]
        return f"{'Overrode' if answer else 'Confirmed'} the verdict on {len(made):,} attempt{pluralize(len(made))}."


class OverrideForm(ConfirmForm):
    verb, title, button = "override", "Override the verdict", "Save override"
    advice = "Lists, figures and tickets follow your answer at once. The engine's stays visible."
    sub_domain = forms.ChoiceField(
        label="Whose problem it is",
        choices=[(name.value, f"{sub_domain_name(name)}: {sub_domain_scope(name)}") for name in SubDomain],
    )
    cause = CauseField(
        required=False,
        max_length=MAX_CAUSE_LENGTH,
        widget=forms.TextInput({"list": "causes", "autocomplete": "off"}),
        help_text="Pick a known cause, so that the charts count them together, or type a new one.",
    )
    nodes = forms.CharField(label="Nodes where it began", required=False, help_text="A name, a list, or gpu-[01-04].")
    reason = text_field("Reason", required=True, placeholder="What did you see that the engine did not?")

    def __init__(self, data: QueryDict | None, verdict: Verdict, *, whole_incident: bool = False) -> None:
        super().__init__(data, verdict, whole_incident=whole_incident)
        self.initial = {**self.initial, "sub_domain": verdict.sub_domain}
        # Left empty, the cause and the nodes are taken from each attempt's own diagnosis as far as that still fits.
        current = verdict.override if verdict.overridden else None
        if current:
            self.initial = {**self.initial, "cause": current.cause, "nodes": sanitize(fold_hosts(current.nodes))}
        kept = "The engine's, if it still fits"
        for name in ("cause", "nodes"):
            self.fields[name].widget.attrs["placeholder"] = kept
        self.fields["no_node"] = forms.BooleanField(label="No node is to blame", required=False)
        self.order_fields(["sub_domain", "cause", "nodes", "no_node", "reason"])

    def answer(self) -> OverrideInput:
        given = self.cleaned_data
        if given["no_node"] and given["nodes"]:
            raise ValidationError("You named nodes, and also said that no node is to blame. Clear one of the two.")
        nodes = [] if given["no_node"] else given["nodes"].replace(", ", " ").split() or None
        return OverrideInput(given["sub_domain"], given["cause"] or None, nodes)


class WithdrawOverrideForm(VerdictForm):
    verb, title, button = "withdraw", "Withdraw the override", "Withdraw"
    advice = "The override before it stands again, or else the engine's answer. The audit trail keeps both."
    reason = text_field("Reason (optional)")

    def decide(self, actor: Actor, verdict: Verdict, incident: Incident | None, reason: str) -> str:
        if incident:
            count = overrides.withdraw_from_incident(actor, incident, reason)
            return f"Withdrew it from {count:,} attempt{pluralize(count)}."
        if verdict.override is None:
            raise ValidationError("The engine's answer already stands. There is nothing to withdraw.")
        overrides.withdraw(actor, verdict.override, reason)
        return "Withdrew it."


VERDICT_FORMS = {form.verb: form for form in (ConfirmForm, OverrideForm, WithdrawOverrideForm)}


@for_reviewers
@require_POST
def review_verdict(request: HttpRequest, pk: int, verb: str) -> HttpResponse:
    if verb not in VERDICT_FORMS:
        raise Http404
    verdict = get_object_or_404(Verdict.objects.select_related("attempt", "grouping__incident", "override"), pk=pk)
    return submit(request, VERDICT_FORMS[verb](request.POST, verdict))
