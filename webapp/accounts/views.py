"""Signing in and out, and setting a password."""

import logging
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.contrib import messages
from django.contrib.auth import login, update_session_auth_hash
from django.contrib.auth.decorators import login_not_required
from django.contrib.auth.forms import AuthenticationForm, PasswordChangeForm, SetPasswordForm
from django.contrib.auth.views import LoginView
from django.core.exceptions import ValidationError
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.cache import never_cache
from django.views.decorators.debug import sensitive_post_parameters
from django.views.decorators.http import require_GET, require_http_methods

from webapp.accounts import links, provider
from webapp.accounts.identities import admit
from webapp.accounts.models import User
from webapp.accounts.permissions import for_viewers
from webapp.accounts.sessions import is_own_address
from webapp.accounts.throttle import one_try_at_a_time

logger = logging.getLogger(__name__)

CAME_BY_LINK = "came_by_link"
AFTER_PROVIDER = "after_provider"
BACKEND = "django.contrib.auth.backends.ModelBackend"


class ThrottledSignInForm(AuthenticationForm):
    error_messages = {"invalid_login": "That name and password do not match.", "inactive": "This account is disabled."}

    def clean(self) -> dict[str, Any]:
        assert self.request is not None
        with one_try_at_a_time(self.request, self.cleaned_data.get("username", "")):
            try:
                super().clean()
            except ValidationError as error:
                self.add_error(None, error)  # raising it would roll back the record of the failed try
        return self.cleaned_data

    def get_invalid_login_error(self) -> ValidationError:
        if not getattr(self.request, "axes_locked_out", False):
            return super().get_invalid_login_error()
        minutes = settings.AXES_COOLOFF_TIME // timedelta(minutes=1)
        return ValidationError(f"Too many failed tries. Wait {minutes} minutes, or ask an admin for a sign-in link.")


sign_in = LoginView.as_view(
    form_class=ThrottledSignInForm,
    template_name="accounts/sign_in.html",
    next_page="home",
    redirect_authenticated_user=True,
    extra_context={"has_provider": lambda: bool(settings.OIDC_ISSUER)},
)


@login_not_required
@never_cache
@require_GET
def go_to_provider(request: HttpRequest) -> HttpResponse:
    """A link leads here, because the content security policy lets no form lead to another site."""
    try:
        response = provider.start_sign_in(request, links.callback_address(request))
    except provider.SignOnError as error:
        return _refuse(request, error)
    wanted = request.GET.get("next", "")
    request.session[AFTER_PROVIDER] = wanted if is_own_address(wanted) else ""
    return response


@login_not_required
@never_cache
@require_GET
def return_from_provider(request: HttpRequest) -> HttpResponse:
    try:
        person = admit(*provider.finish_sign_in(request))
    except provider.SignOnError as error:
        return _refuse(request, error)
    wanted = request.session.pop(AFTER_PROVIDER, "")
    login(request, person, BACKEND)
    return HttpResponseRedirect(wanted or reverse("home"))


def _refuse(request: HttpRequest, error: provider.SignOnError) -> HttpResponse:
    if settings.OIDC_ISSUER:
        logger.warning("Single sign-on failed. %s", error)
    messages.error(request, str(error))
    return redirect("sign-in")


@login_not_required
@sensitive_post_parameters()
@never_cache
@require_http_methods(["GET", "HEAD", "POST"])
def sign_in_by_link(request: HttpRequest) -> HttpResponse:
    """Only the button's POST spends the link: chat clients fetch every link that is pasted into them."""
    if request.method != "POST":
        return render(request, "accounts/link.html")
    if not (user := links.redeem_link(request.POST.get("link", ""))):
        return render(request, "accounts/link.html", {"refused": True}, status=410)
    login(request, user, BACKEND)
    request.session[CAME_BY_LINK] = True
    # Someone who has a password and still needed a link has forgotten it.
    return redirect("password" if user.has_password else "home")


@sensitive_post_parameters()
@for_viewers
@require_http_methods(["GET", "HEAD", "POST"])
def set_password(request: HttpRequest) -> HttpResponse:
    user = request.user
    assert isinstance(user, User)
    if user.has_identity:
        messages.warning(request, "You sign in at the identity provider, so you have no password here.")
        return redirect("home")
    needs_old = user.has_password and not request.session.get(CAME_BY_LINK)
    form = (PasswordChangeForm if needs_old else SetPasswordForm)(user, request.POST or None)
    if not form.is_valid():
        return render(request, "accounts/password.html", {"form": form})
    form.save()
    update_session_auth_hash(request, user)
    request.session.pop(CAME_BY_LINK, None)
    messages.success(request, "Your password is set.")
    return redirect("home")
