"""Health checks for load balancers, and Prometheus metrics."""

import logging

from django.core.files.storage import default_storage
from django.db import Error as DatabaseError
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe
from prometheus_client import generate_latest
from rest_framework.request import Request
from rest_framework.views import APIView

from ingest.outbox.entries import backlog
from ingest.store.free_space import takes_uploads
from webapp.accounts.permissions import CanRead, principal_of
from webapp.api.gauges import gauges_for
from webapp.api.policies import AnyFormat

logger = logging.getLogger(__name__)


@never_cache
@require_safe
def health(request: HttpRequest) -> JsonResponse:
    """The health checks need no token, so they give counts and name nothing."""
    try:
        return JsonResponse({"status": "ok", "work": backlog()._asdict(), "takes_uploads": takes_uploads()})
    except DatabaseError:
        return JsonResponse({"status": "the database cannot be reached"}, status=503)


@never_cache
@require_safe
def readiness(request: HttpRequest) -> JsonResponse:
    """Redis is not asked, since work goes on without it."""
    try:
        default_storage.listdir("")
    except OSError as error:
        logger.warning("The evidence store cannot be reached: %s", error)
        return JsonResponse({"status": "the evidence store cannot be reached"}, status=503)
    return health(request)


class MetricsView(APIView):
    permission_classes = [CanRead]
    content_negotiation_class = AnyFormat
    schema = None

    def get(self, request: Request) -> HttpResponse:
        text = generate_latest(gauges_for(principal_of(request)))
        return HttpResponse(text, content_type="text/plain; version=0.0.4; charset=utf-8")
