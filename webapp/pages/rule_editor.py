"""The page on which an admin drafts, previews and saves a rule, in a plain form or as TOML."""

from hashlib import sha256
from typing import Any

import msgspec
from django import forms
from django.core.exceptions import ValidationError
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_http_methods

from attribution.enums import EvidenceSource
from reliability.audit import clean_text
from reliability.filters import MAX_ID
from reliability.models import SavedRule
from reliability.models.rules import MAX_RULE_NAME_LENGTH
from reliability.review.validation import ConflictError
from reliability.rules import previews, saved
from reliability.rules.checks import MAX_PATTERN_LENGTH
from reliability.rules.drafts import ACTIONS, RuleDraft, draft_in
from reliability.rules.origins import draft_from
from webapp.accounts.permissions import for_admins, principal_of
from webapp.pages.cause_field import CauseField
from webapp.pages.forms import announce
from webapp.pages.labels import sub_domain_name, sub_domain_scope

FOLLOWING = "New jobs follow at once, and the stored jobs that it affects are being diagnosed again."
MAX_LISTED_ATTEMPTS = 50
_CODE = {"class": "mono", "spellcheck": "false"}


def _id_field() -> forms.IntegerField:
    return forms.IntegerField(required=False, min_value=1, max_value=MAX_ID, widget=forms.HiddenInput)


class OriginQuery(forms.Form):
    log, line, override = _id_field(), _id_field(), _id_field()
    alike = forms.BooleanField(required=False)
    proposal = forms.CharField(required=False)


class RuleForm(forms.Form):
    version = forms.IntegerField(min_value=0, widget=forms.HiddenInput)  # the version that this replaces
    log = _id_field()  # the log that it was drafted from

    def name_and_toml(self) -> tuple[str, str]:
        raise NotImplementedError


class PlainRuleForm(RuleForm):
    title = forms.CharField(max_length=MAX_RULE_NAME_LENGTH, help_text="What went wrong, as a verdict will say it.")
    sub_domain = forms.ChoiceField(
        label="Sub-domain: whose problem it is",
        choices=[("", "Choose one"), *((one, f"{sub_domain_name(one)} ({sub_domain_scope(one)})") for one in ACTIONS)],
    )
    action = forms.CharField(
        label="What to do",
        required=False,
        max_length=2000,
        widget=forms.Textarea({"rows": 2}),
        help_text="The advice on the job's page. {node} stands for the node's name. Leave it empty for general advice.",
    )
    suspects_node = forms.BooleanField(
        label="The node needs an operator, and jobs should be kept off it", required=False
    )
    pattern = forms.CharField(
        max_length=MAX_PATTERN_LENGTH,
        strip=False,
        widget=forms.Textarea({"rows": 2, **_CODE}),
        help_text=r"A regular expression, looked for anywhere in a line. \S+ stands for any word, and .+ for any text.",
    )
    examples = forms.CharField(
        label="Lines that it must match",
        widget=forms.Textarea({"rows": 3, **_CODE}),
        help_text="They are saved with the rule as its test, with passwords and tokens masked.",
    )
    source = forms.ChoiceField(
        label="Where to look",
        choices=[(EvidenceSource.JOB.value, "In jobs' output"), (EvidenceSource.SYSLOG.value, "In nodes' system logs")],
    )
    fatal = forms.BooleanField(label="A job prints this line only as it dies", required=False)
    cause = CauseField(
        required=False, max_length=200, help_text="To count it with a cause that exists already, such as “Disk full”."
    )
    key = forms.SlugField(required=False, widget=forms.HiddenInput)

    def name_and_toml(self) -> tuple[str, str]:
        given = {name: self.cleaned_data[name] for name in RuleDraft.__struct_fields__}
        given |= {name: clean_text(given[name]) for name in ("title", "action", "cause")}
        given["pattern"] = given["pattern"].strip("\r\n")
        given["examples"] = tuple(filter(None, map(clean_text, given["examples"].splitlines())))
        return given["title"], RuleDraft(**given).as_toml()


class TomlRuleForm(RuleForm):
    name = forms.CharField(max_length=MAX_RULE_NAME_LENGTH)
    toml = forms.CharField(label="TOML", strip=False, widget=forms.Textarea({"rows": 24, **_CODE}))

    def name_and_toml(self) -> tuple[str, str]:
        return self.cleaned_data["name"], self.cleaned_data["toml"]


@for_admins
@require_http_methods(["GET", "HEAD", "POST"])
def rule_editor(request: HttpRequest, pk: int | None = None) -> HttpResponse:
    """Without `pk`, the query says what the new rule is drafted from."""
    rule = get_object_or_404(SavedRule, pk=pk) if pk else None
    if request.method == "POST":
        return _submit(request, rule)
    if rule:
        draft, given = draft_in(rule.toml), {"version": rule.version}
        form = (
            _plain_form(draft, given) if draft else TomlRuleForm(initial=given | {"name": rule.name, "toml": rule.toml})
        )
        return _page(request, form, rule, toml=rule.toml)
    query = OriginQuery(request.GET)
    if query.is_valid() and not any(query.cleaned_data.values()):
        return _page(request, _plain_form(RuleDraft(), {"version": 0}), None)
    try:
        draft, error = draft_from(**query.cleaned_data)
    except ValidationError as refusal:
        return _page(request, _plain_form(RuleDraft(), {"version": 0}), None, no_draft=" ".join(refusal.messages))
    return _page(request, _plain_form(draft, {"version": 0, "log": error.log}), None, error=error, toml=draft.as_toml())


def _plain_form(draft: RuleDraft, more: dict[str, Any]) -> PlainRuleForm:
    return PlainRuleForm(initial=msgspec.structs.asdict(draft) | {"examples": "\n".join(draft.examples)} | more)


def _submit(request: HttpRequest, rule: SavedRule | None) -> HttpResponse:
    """A rule is saved only as it was previewed. If it has been changed since, it is previewed again."""
    data, step = request.POST.copy(), request.POST.get("step")
    if step == "toml":
        return _as_toml(request, data, rule)
    form = TomlRuleForm(data) if "toml" in data else PlainRuleForm(data)
    if not form.is_valid():
        return _page(request, form, rule, status=400)
    name, toml = form.name_and_toml()
    name, actor, seen = rule.name if rule else name, principal_of(request), form.cleaned_data["version"]
    digest = sha256(f"{name}\n{toml}".encode(errors="replace")).hexdigest()
    try:
        if step == "save" and data.get("previewed") == digest:
            stored = saved.save(actor, name, toml, seen)
            announce(request, f"Saved the rule. {FOLLOWING}", changed=stored.version != seen)
            return redirect("site-rule", stored.pk)
        saved.check_version(actor, saved.rule_named(name), seen)
        seconds = previews.MAX_SECONDS if step == "thorough" else previews.QUICK_SECONDS
        found = previews.preview(saved.check(name, toml), seconds, form.cleaned_data["log"])
    except ConflictError as conflict:
        form.add_error(None, conflict)
        other = saved.rule_named(name)
        if rule:
            data["version"] = str(other.version)  # now that the page shows that version, it may be replaced
        return _page(request, form, rule, status=409, toml=toml, other=other if other.toml else None)
    except ValidationError as error:
        form.add_error(None, error)
        return _page(request, form, rule, status=400, toml=toml)
    shown: dict[str, Any] = {
        "preview": found,
        "previewed": digest,
        "thorough": step == "thorough",
        "changed_since": step == "save",
    }
    return _page(request, form, rule, toml=toml, **shown)


def _as_toml(request: HttpRequest, data: QueryDict, rule: SavedRule | None) -> HttpResponse:
    """The plain form need not be complete for this."""
    form = PlainRuleForm(data)
    for field in form.fields.values():
        field.required = False
    if not form.is_valid():
        return _page(request, form, rule, status=400)
    name, toml = form.name_and_toml()
    kept = {field: form.cleaned_data[field] for field in ("version", "log")}
    return _page(request, TomlRuleForm(initial=kept | {"name": rule.name if rule else name, "toml": toml}), rule)


def _page(
    request: HttpRequest, form: RuleForm, rule: SavedRule | None, status: int = 200, **shown: Any
) -> HttpResponse:
    limits = {"listed": MAX_LISTED_ATTEMPTS, "thorough_seconds": previews.MAX_SECONDS}
    context = {"form": form, "rule": rule, "is_toml": isinstance(form, TomlRuleForm), **limits, **shown}
    return render(request, "rules/editor.html", context, status=status)
