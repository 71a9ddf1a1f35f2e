from collections.abc import Iterable
from wsgiref.types import StartResponse, WSGIEnvironment

from django.core.wsgi import get_wsgi_application
from django.db.backends.signals import connection_created

import webapp.celery  # noqa: F401  (names the settings, and sends tasks to the configured broker)
from webapp.planner import plan_for_pages
from webapp.request_body import guard_multipart_body

_django = get_wsgi_application()
connection_created.connect(plan_for_pages)


def application(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
    guard_multipart_body(environ)
    return _django(environ, start_response)
