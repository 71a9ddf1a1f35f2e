"""What applies to every page: the content security policy, and the answers to a wrong method and an exception."""

import sys

from django.http import HttpRequest, HttpResponse, HttpResponseBase, HttpResponseNotAllowed
from django.template.loader import render_to_string

from webapp.accounts.sessions import PERSON_COOKIE, Handler
from webapp.service_errors import service_failure

# A second line of defence against hostile log text: the browser runs and fetches only what this server serves.
# Charts set styles inline.
POLICY = (
    "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; "
    "object-src 'none'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
)


def content_security_policy(get_response: Handler) -> Handler:
    def respond(request: HttpRequest) -> HttpResponseBase:
        response = get_response(request)
        response.headers.setdefault("Content-Security-Policy", POLICY)
        return response

    return respond


def explain_wrong_method(get_response: Handler) -> Handler:
    """Django's answer is an empty page. A bookmark or a sign-on proxy can lead a person to a form's address."""

    def respond(request: HttpRequest) -> HttpResponseBase:
        response = get_response(request)
        if isinstance(response, HttpResponseNotAllowed) and request.method == "GET":
            response.content = render_to_string("405.html", request=request)
        return response

    return respond


def server_error(request: HttpRequest) -> HttpResponse:
    """This is no middleware, which would miss an exception raised while the CSRF check reads an upload."""
    failure = service_failure(sys.exception())
    # The database may be what failed, so the cookie has to say whose unsaved text the page may show.
    context = {"failure": failure, "person": request.COOKIES.get(PERSON_COOKIE, "")}
    return HttpResponse(render_to_string("500.html", context), status=failure.status if failure else 500)
