"""Confirming a diagnosis, overriding it, and withdrawing either."""

from collections.abc import Mapping

from django import forms
from django.core.exceptions import ValidationError
from django.http import Http404, HttpRequest, HttpResponse, QueryDict
from django.shortcuts import get_object_or_404
from django.urls import reverse
from django.views.decorators.http import require_POST

from attribution.enums import SubDomain
from attribution.hostlist import fold_hosts
from attribution.masking import sanitize
from reliability.audit import Actor
from reliability.incidents.moves import homes_of
from reliability.models import Incident, Override, Verdict
from reliability.review import overrides
from reliability.review.overrides import (
    MAX_CAUSE_LENGTH,
    OverrideInput,
    describe_ruling,
    lock_if_unchanged,
    verdict_etag,
)
from reliability.review.remaining_faults import RemainingFault, remaining_fault, standing_dismissals
from reliability.verdicts import fields_of
from webapp.accounts.permissions import for_reviewers
from webapp.pages.cause_field import CauseField
from webapp.pages.forms import ChangeForm, return_address, submit, text_field
from webapp.pages.labels import sub_domain_name, sub_domain_scope

MAX_NAMED_NODES = 4


class VerdictForm(ChangeForm):
    verb = ""
    follows_job = False  # whether the next page is that of the job's incident, which the change may make another
    seen = forms.CharField(widget=forms.HiddenInput)

    def __init__(
        self, data: QueryDict | None, verdict: Verdict, *, whole_incident: bool = False, key: str = ""
    ) -> None:
        super().__init__(data, key or self.verb, {"seen": verdict_etag(verdict), "whole_incident": whole_incident})
        self.verdict, self.address = verdict, reverse("review-verdict", args=[verdict.pk, self.verb])
        if label := self.label_for_all():
            self.fields["whole_incident"] = forms.BooleanField(
                label=label, help_text=f"Otherwise only for job {sanitize(verdict.attempt.job)}.", required=False
            )

    def label_for_all(self) -> str:
        """Empty where the change can concern only this attempt."""
        incident = self.verdict.incident
        if incident is None or incident.attempt_count < 2:
            return ""
        return f"For all {incident.attempt_count:,} attempts in incident {incident.pk}"

    def make_change(self, actor: Actor) -> str:
        with lock_if_unchanged(self.verdict.attempt, self.cleaned_data["seen"]) as verdict:
            outcome = self.decide(
                actor, verdict, self.cleaned_data.get("whole_incident", False), self.cleaned_data["reason"]
            )
        if self.follows_job:
            incident = self._current().incident_id
            self.redirect_to = reverse("incident", args=[incident]) if incident else reverse("job", args=[verdict.pk])
        return outcome

    def decide(self, actor: Actor, verdict: Verdict, for_all: bool, reason: str) -> str:
        raise NotImplementedError

    def current_versions(self) -> Mapping[str, list[str]]:
        return {"seen": [verdict_etag(self._current())]}

    def jobs_in_words(self, count: int) -> str:
        return f"job {sanitize(self.verdict.attempt.job)}" if count == 1 else f"{count:,} attempts"

    def _current(self) -> Verdict:
        return Verdict.objects.get(pk=self.verdict.pk)


class ConfirmForm(VerdictForm):
    verb, title, button = "confirm", "Confirm the diagnosis", "Confirm"
    advice = "The diagnosis then stays the verdict, even if new evidence or new rules suggest another."
    reason = text_field("Comment (optional)")

    def __init__(self, data: QueryDict | None, verdict: Verdict, *, whole_incident: bool = False) -> None:
        super().__init__(data, verdict, whole_incident=whole_incident)
        for places in standing_dismissals([verdict.pk]).values() if verdict.overridden else ():
            self.advice += sanitize(
                f" An earlier override dismissed the fault of {_named(places)} as a false alarm. If your answer blames "
                "it again, that dismissal is taken back, and the fault counts as a failure. "
                "Otherwise it stays dismissed."
            )

    def answer(self) -> OverrideInput | None:
        return None

    def decide(self, actor: Actor, verdict: Verdict, for_all: bool, reason: str) -> str:
        answer = self.answer()
        if for_all and verdict.incident:
            made = overrides.override_incident(actor, verdict.incident, answer, reason)
        else:
            made = [overrides.override(actor, verdict.attempt, answer, reason)]
        jobs = self.jobs_in_words(len(made))
        if answer is None:
            return f"Confirmed the diagnosis of {jobs}."
        rulings = {describe_ruling(fields_of(row)) for row in made}
        ruling = sanitize(rulings.pop()) if len(rulings) == 1 else sub_domain_name(answer.sub_domain)
        return f"Changed the verdict on {jobs} to “{ruling}”."


class OverrideForm(ConfirmForm):
    verb, title, button = "override", "Override the verdict", "Save override"
    advice = "Lists, figures and tickets follow your answer until you withdraw it. The diagnosis stays visible."
    sub_domain = forms.ChoiceField(
        label="Sub-domain: whose problem it is",
        choices=[(name.value, f"{sub_domain_name(name)}: {sub_domain_scope(name)}") for name in SubDomain],
    )
    cause = CauseField(
        required=False,
        max_length=MAX_CAUSE_LENGTH,
        widget=forms.TextInput({"list": "causes", "autocomplete": "off"}),
        help_text="Pick a known cause, so that the charts count them together, or type a new one.",
    )
    nodes = forms.CharField(
        label="Nodes where it began",
        required=False,
        help_text="One name, several names, or a range such as gpu-[01-04].",
    )
    no_node = forms.BooleanField(label="No node is to blame", required=False)
    reason = text_field("Reason", required=True, placeholder="What did you see that the diagnosis missed?")
    field_order = ["sub_domain", "cause", "nodes", "no_node", "reason"]

    def __init__(self, data: QueryDict | None, verdict: Verdict, *, whole_incident: bool = False) -> None:
        super().__init__(data, verdict, whole_incident=whole_incident)
        self.initial = {**self.initial, "sub_domain": verdict.sub_domain}
        # Left empty, the cause and the nodes are taken from each attempt's own diagnosis as far as that still fits.
        current = verdict.override if verdict.overridden else None
        if current:
            self.initial = {**self.initial, "cause": current.cause, "nodes": sanitize(fold_hosts(current.nodes))}
        for name in ("cause", "nodes"):
            self.fields[name].widget.attrs["placeholder"] = "As diagnosed, if that still fits your answer"
        if verdict.incident and (fault := remaining_fault(verdict.incident)):
            self.fields["dismiss_fault"] = _dismissal_field(verdict.incident, fault)

    def answer(self) -> OverrideInput:
        given = self.cleaned_data
        if given["no_node"] and given["nodes"]:
            raise ValidationError("You named nodes, and also said that no node is to blame. Clear one of the two.")
        nodes = [] if given["no_node"] else given["nodes"].replace(", ", " ").split() or None
        return OverrideInput(given["sub_domain"], given["cause"] or None, nodes, given.get("dismiss_fault", False))


class DismissalField(forms.BooleanField):
    preface = ""  # what the form says before the choice


def _named(nodes: set[str]) -> str:
    return fold_hosts(nodes) if len(nodes) <= MAX_NAMED_NODES else f"{len(nodes):,} nodes"


def _dismissal_field(incident: Incident, fault: RemainingFault) -> DismissalField:
    logged = fault.logged_on and f"the fault that {_named(fault.logged_on)} logged ({fault.title})"
    down = fault.out_of_service and f"the outage of {_named(fault.out_of_service)}"
    place = incident.component or _named(fault.logged_on | fault.out_of_service)
    field = DismissalField(
        label=sanitize(f"Also dismiss the fault of {place} as a false alarm"),
        help_text="It then no longer counts as a failure or keeps jobs off a node"
        + (". The outage counts as standby, with nothing wrong, and a node that is down stays down" if down else "")
        + ". Withdrawing the override undoes this too.",
        required=False,
    )
    field.preface = sanitize(
        f"If you blame another node, the job itself or nothing at all, the job leaves {incident}. "
        f"That incident stays{', with its ticket,' if incident.ticket else ''} and still counts as a failure, "
        f"because of {' and '.join(part for part in (logged, down) if part)}."
    )
    return field


class WithdrawOverrideForm(VerdictForm):
    verb, button = "withdraw", "Withdraw"
    reason = text_field("Reason (optional)")

    def __init__(
        self, data: QueryDict | None, verdict: Verdict, *, whole_incident: bool = False, key: str = ""
    ) -> None:
        super().__init__(data, verdict, whole_incident=whole_incident, key=key)
        override = verdict.override
        self.noun = "confirmation" if override and override.confirms else "override"
        self.title = f"Withdraw the {self.noun}"
        self.advice = f"The verdict goes back to what it was before this {self.noun}."
        homes = homes_of(Override.objects.filter(pk=verdict.override_id or 0)) if verdict.overridden else {}
        for home in set(homes.values()) - {verdict.incident_id}:
            was_dismissed = override and override.batch and override.batch.status_before
            dismissal = ", whose fault is then no longer dismissed" if was_dismissed else ""
            self.advice += f" The job returns to incident {home}{dismissal}."

    def label_for_all(self) -> str:
        if (batch := self.verdict.override.batch if self.verdict.override else None) is None:
            return super().label_for_all()
        return f"For all {batch.size:,} attempts that were reviewed together" if batch.size > 1 else ""

    def decide(self, actor: Actor, verdict: Verdict, for_all: bool, reason: str) -> str:
        if verdict.override is None:
            raise ValidationError("The diagnosis is already the verdict. There is nothing to withdraw.")
        if for_all and verdict.override.batch:
            count = overrides.withdraw_batch(actor, verdict.override.batch, reason)
        elif for_all and verdict.incident:
            count = overrides.withdraw_from_incident(actor, verdict.incident, reason)
        else:
            count = 1
            overrides.withdraw(actor, verdict.override, reason)
        return f"Withdrew the {self.noun} of {self.jobs_in_words(count)}."


VERDICT_FORMS = {form.verb: form for form in (ConfirmForm, OverrideForm, WithdrawOverrideForm)}


@for_reviewers
@require_POST
def review_verdict(request: HttpRequest, pk: int, verb: str) -> HttpResponse:
    if verb not in VERDICT_FORMS:
        raise Http404
    verdict = get_object_or_404(Verdict.objects.select_related("attempt", "grouping__incident", "override"), pk=pk)
    form = VERDICT_FORMS[verb](request.POST, verdict)
    form.follows_job = return_address(request).startswith(reverse("incidents"))
    return submit(request, form)
