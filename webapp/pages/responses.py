"""What applies to every page: the content security policy, and the answer to an exception."""

import sys
from collections.abc import Callable

from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.template.loader import render_to_string

from webapp.service_errors import service_failure

# A second line of defence against hostile log text: the browser runs and fetches only what this server serves.
# Charts set styles inline.
POLICY = (
    "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; "
    "object-src 'none'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
)

Handler = Callable[[HttpRequest], HttpResponseBase]


def content_security_policy(get_response: Handler) -> Handler:
    def respond(request: HttpRequest) -> HttpResponseBase:
        response = get_response(request)
        response.headers.setdefault("Content-Security-Policy", POLICY)
        return response

    return respond


def server_error(request: HttpRequest) -> HttpResponse:
    """This is no middleware, which would miss an exception raised while the CSRF check reads an upload."""
    failure = service_failure(sys.exception())
    return HttpResponse(render_to_string("500.html", {"failure": failure}), status=failure.status if failure else 500)
