"""What happens to an open page when its session ends, or when somebody else signs in."""

from collections.abc import Callable
from urllib.parse import urlsplit

from django.conf import settings
from django.contrib import messages
from django.contrib.auth.views import redirect_to_login
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import render
from django.urls import reverse
from django.utils.http import url_has_allowed_host_and_scheme
from django_htmx.http import trigger_client_event

from webapp.accounts.models import User

PERSON_COOKIE = "firstfault_person"
Handler = Callable[[HttpRequest], HttpResponseBase]


def ask_to_sign_in(request: HttpRequest) -> HttpResponse:
    """Signing in leads back to the page that was open, and never to an address that only takes a form."""
    if "HX-Request" in request.headers:  # htmx would put the sign-in page in the place of a part of the open page
        return trigger_client_event(HttpResponse(status=204), "signedOut")
    if request.method != "POST":
        return redirect_to_login(request.get_full_path())
    messages.warning(
        request,
        "Your session had ended, so your change was not saved. Sign in, and send it again. "
        "What you typed is kept, except for passwords and other secrets.",
    )
    return redirect_to_login(form_page_of(request))


def form_page_of(request: HttpRequest) -> str:
    """The address of the page on which the request's form was filled in."""
    referrer = request.headers.get("Referer", "")
    parts = urlsplit(referrer if url_has_allowed_host_and_scheme(referrer, request.get_host()) else "")
    # Files are not read for the sake of a request that is refused.
    sent = [] if request.content_type == "multipart/form-data" else [request.POST.get("came_from", "")]
    return next(filter(is_own_address, [*sent, parts._replace(scheme="", netloc="").geturl()]), reverse("home"))


def is_own_address(address: str) -> bool:
    return address.startswith("/") and address.isprintable() and url_has_allowed_host_and_scheme(address, None)


def refuse_stale_form(request: HttpRequest, reason: str = "") -> HttpResponse:
    """Django's answer to a wrong CSRF token. The token's cookie is often lost together with the session's."""
    if not request.user.is_authenticated and not request.path.startswith(reverse("sign-in")):
        return ask_to_sign_in(request)
    return render(request, "403_csrf.html", {"back": form_page_of(request)}, status=403)


def name_person_to_browser(get_response: Handler) -> Handler:
    """Tabs that are already open read this cookie, so that one person's page and drafts never pass to the next."""

    def respond(request: HttpRequest) -> HttpResponseBase:
        response = get_response(request)
        is_page = response.get("Content-Type", "").startswith("text/html") and response.status_code < 500
        person = request.user if is_page else None
        if isinstance(person, User) and request.COOKIES.get(PERSON_COOKIE) != person.browser_key:
            lifetime, secure = settings.SESSION_COOKIE_AGE, settings.SESSION_COOKIE_SECURE
            response.set_cookie(PERSON_COOKIE, person.browser_key, lifetime, secure=secure, samesite="Lax")
        return response

    return respond
