"""The WSGI application."""

from collections.abc import Iterable
from typing import Any
from wsgiref.types import StartResponse, WSGIEnvironment

from django.core.wsgi import get_wsgi_application
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created

import webapp.celery  # noqa: F401  (names the settings, and sends tasks to the configured broker)
from webapp.uploads import guard_multipart_body

# PostgreSQL's defaults suit long queries on spinning disks. With them it scans all incidents rather than read a few
# thousand through an index, and spends longer compiling a query than running it.
PLANNER_SETTINGS = "SET random_page_cost = 1.1; SET jit = off; SET work_mem = '16MB'"

_django = get_wsgi_application()


def tune_query_planner(connection: BaseDatabaseWrapper, **_: Any) -> None:
    if connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            cursor.execute(PLANNER_SETTINGS)


connection_created.connect(tune_query_planner)


def application(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
    guard_multipart_body(environ)
    return _django(environ, start_response)
