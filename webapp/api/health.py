"""For load balancers and supervisors. They need no token, so they give counts and name nothing."""

import logging

from django.core.files.storage import default_storage
from django.db import Error as DatabaseError
from django.http import HttpRequest, JsonResponse
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe

from ingest.outbox.entries import backlog
from ingest.store.free_space import takes_uploads

logger = logging.getLogger(__name__)


@never_cache
@require_safe
def health(request: HttpRequest) -> JsonResponse:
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
