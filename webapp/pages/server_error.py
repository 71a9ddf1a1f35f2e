"""The page for an exception. It is no middleware, which would miss one raised while the CSRF check reads an upload."""

import sys

from django.http import HttpRequest, HttpResponse
from django.template.loader import render_to_string

from webapp.failures import failure_behind


def server_error(request: HttpRequest) -> HttpResponse:
    failure = failure_behind(sys.exception())
    return HttpResponse(render_to_string("500.html", {"failure": failure}), status=failure.status if failure else 500)
