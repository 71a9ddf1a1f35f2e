"""Settings: people and tokens."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple, TypeVar

from django import forms
from django.contrib import messages
from django.core.exceptions import ValidationError
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_http_methods, require_POST

from ingest.models import Cluster
from webapp.accounts.access import record_access_change
from webapp.accounts.groups import save_person, with_access_source
from webapp.accounts.limits import Limit, limit_warnings, limits_of, without_jobs
from webapp.accounts.links import sign_in_link, site_address
from webapp.accounts.models import Principal, Role, Token, User
from webapp.accounts.permissions import for_admins, principal_of
from webapp.accounts.sources import access_sources
from webapp.accounts.tokens import ISSUED_TO_JOBS, create_token, revoke_token
from webapp.pages.csv_export import attributes, csv_response, wants_csv
from webapp.pages.forms import announce

ACCESS = ("role", "slurm_accounts", "slurm_users")
PEOPLE_COLUMNS = attributes("username", *ACCESS, "is_active", "follows_sign_on", last_signed_in_utc="last_login")
TOKEN_COLUMNS = attributes("name", *ACCESS, "cluster", "owner", starts_with="prefix", last_used_utc="last_used_at")
ACCOUNTS_HELP = "Limits a viewer to the jobs of these accounts. Put commas between them."
USERS_HELP = "Limits a viewer to the jobs of these users, and of any accounts given."

AnyPrincipal = TypeVar("AnyPrincipal", bound=Principal)


class OneTimeSecret(NamedTuple):
    """A token or a sign-in link. It is shown once, and kept nowhere."""

    title: str
    advice: str
    value: str


class NamesField(forms.CharField):
    def __init__(self, label: str, help_text: str) -> None:
        widget = forms.TextInput({"placeholder": "No limit"})
        super().__init__(label=label, required=False, widget=widget, help_text=help_text)

    def prepare_value(self, value: Any) -> Any:
        return ", ".join(value) if isinstance(value, list) else value

    def to_python(self, value: Any) -> Any:
        return re.findall(r"[^\s,]+", super().to_python(value) or "")


class NewPersonForm(forms.ModelForm[User]):
    slurm_accounts = NamesField("Slurm accounts", ACCOUNTS_HELP)
    slurm_users = NamesField("Slurm users", USERS_HELP)

    class Meta:
        model = User
        fields = ["username", "role", "slurm_accounts", "slurm_users"]


class PersonForm(NewPersonForm):
    class Meta:
        model = User
        fields = ["role", "slurm_accounts", "slurm_users", "is_active", "follows_sign_on", "slurm_name"]
        labels = {"is_active": "Can sign in", "follows_sign_on": "Follow sign-on", "slurm_name": "Name in Slurm"}
        help_texts = {
            "follows_sign_on": "Their groups and associations then set the role and the limits. Changing the role or a "
            "limit here turns this off.",
            "slurm_name": "Jobs under this name are theirs, while they follow sign-on. Empty it to take the name that "
            "single sign-on gives.",
        }

    def clean(self) -> dict[str, Any]:
        super().clean()
        return with_access_source(self.instance, self.cleaned_data)


class TokenForm(forms.Form):
    name = forms.CharField(max_length=100)
    role = forms.ChoiceField(choices=Role.choices)
    cluster = forms.ModelChoiceField(
        Cluster.objects.all(),
        required=False,
        empty_label="All clusters",
        help_text="Needed for the roles Ingest and Probe.",
    )
    owner = forms.ModelChoiceField(
        User.objects.filter(is_active=True).order_by("username"),
        required=False,
        empty_label="No one in particular",
        help_text="It never has more access than its owner. If you came by single sign-on, that is you by default.",
    )
    job = forms.CharField(max_length=150, required=False, label="Job id", help_text="Only for the role Probe.")
    slurm_accounts = NamesField("Slurm accounts", ACCOUNTS_HELP)
    slurm_users = NamesField("Slurm users", USERS_HELP)


@for_admins
@never_cache
@require_http_methods(["GET", "HEAD", "POST"])
def people_page(request: HttpRequest) -> HttpResponseBase:
    if wants_csv(request):
        return csv_response("people", PEOPLE_COLUMNS, User.objects.order_by("username"))
    form = NewPersonForm(request.POST or None)
    if not form.is_valid():
        return _people(request, form)
    form.instance.set_unusable_password()
    record_access_change(principal_of(request), "added", form.save())
    _warn_of_limits(request, form.instance)
    return _people(request, NewPersonForm(), _link_for(request, form.instance))


@for_admins
@never_cache
@require_POST
def new_link(request: HttpRequest, pk: int) -> HttpResponse:
    person = get_object_or_404(User, pk=pk, is_active=True, has_identity=False)
    return _people(request, NewPersonForm(), _link_for(request, person))


@for_admins
@require_http_methods(["GET", "HEAD", "POST"])
def person_page(request: HttpRequest, pk: int) -> HttpResponse:
    person = get_object_or_404(User, pk=pk)
    form, followed = PersonForm(request.POST or None, instance=person), person.follows_sign_on
    if not form.is_valid():
        return render(request, "settings/person.html", {"form": form, "warnings": limit_warnings(person)})
    if form.has_changed():
        save_person(principal_of(request), "changed", person)
    taken_over = " Their groups and associations no longer count." if followed and not person.follows_sign_on else ""
    announce(request, f"Saved {person}.{taken_over}", changed=form.has_changed())
    _warn_of_limits(request, person)
    return redirect("home" if person == request.user and not person.is_admin else "settings-people")


@for_admins
@never_cache
@require_http_methods(["GET", "HEAD", "POST"])
def tokens_page(request: HttpRequest) -> HttpResponseBase:
    tokens = Token.objects.filter(~ISSUED_TO_JOBS, revoked_at=None).select_related("cluster", "owner").order_by("name")
    if wants_csv(request):
        return csv_response("tokens", TOKEN_COLUMNS, tokens)
    form, secret = TokenForm(request.POST or None), None
    if form.is_valid():
        try:
            token, value = create_token(**form.cleaned_data, maker=principal_of(request))
        except ValidationError as error:
            form.add_error(None, error)
        else:
            record_access_change(principal_of(request), "added", token)
            _warn_of_limits(request, token)
            form, secret = (
                TokenForm(),
                OneTimeSecret(f"The token {token.name}.", "Copy it now: it is not shown again.", value),
            )
    context = {"form": form, "tokens": _with_unmatched_limits(tokens), "secret": secret}
    return render(request, "settings/tokens.html", context, status=201 if secret else 200)


@for_admins
@require_POST
def revoke(request: HttpRequest, pk: int) -> HttpResponse:
    token = get_object_or_404(Token, pk=pk)
    if changed := revoke_token(token):
        record_access_change(principal_of(request), "revoked", token)
    announce(request, f"Revoked the token {token.name}.", changed=changed)
    return redirect("settings-tokens")


def _link_for(request: HttpRequest, person: User) -> OneTimeSecret:
    record_access_change(principal_of(request), "linked", person)
    link = sign_in_link(person, site_address(request))
    return OneTimeSecret(f"A sign-in link for {person}.", "Send it to them. It works once, and for 24 hours.", link)


def _people(request: HttpRequest, form: NewPersonForm, secret: OneTimeSecret | None = None) -> HttpResponse:
    everyone = User.objects.select_related("identity").defer("identity__credentials").order_by("-is_active", "username")
    sources = access_sources(everyone)
    people = [(person, unmatched, sources[person]) for person, unmatched in _with_unmatched_limits(everyone)]
    context = {"form": form, "people": people, "secret": secret}
    return render(request, "settings/people.html", context, status=201 if secret else 200)


def _warn_of_limits(request: HttpRequest, principal: Principal) -> None:
    for warning in limit_warnings(principal):
        messages.warning(request, warning)


def _with_unmatched_limits(principals: Iterable[AnyPrincipal]) -> list[tuple[AnyPrincipal, list[Limit]]]:
    rows = [(principal, limits_of(principal)) for principal in principals]
    missing = without_jobs(limit for _, limits in rows for limit in limits)
    return [(principal, [limit for limit in limits if limit in missing]) for principal, limits in rows]
