"""What the job page draws."""

import msgspec
from drf_spectacular.utils import extend_schema
from rest_framework.exceptions import NotFound
from rest_framework.generics import get_object_or_404
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from attribution.diagnosis import Diagnosis as Answer
from ingest.fault_metrics import FaultMetrics, metrics_around
from ingest.models import Attempt
from ingest.timelines import AttemptTimeline, timeline_of
from reliability.verdicts import blamed_nodes
from webapp.accounts.access import visible_answer, visible_attempts
from webapp.accounts.permissions import CanRead, principal_of
from webapp.api.schema import schema_of


def _diagnosed(request: Request, pk: int) -> tuple[Attempt, Answer]:
    principal = principal_of(request)
    attempt = get_object_or_404(visible_attempts(principal).select_related("diagnosis", "verdict"), pk=pk)
    if attempt.diagnosis is None:
        raise NotFound("This attempt has no diagnosis yet. Ask again when it has one.")
    return attempt, visible_answer(principal, attempt.diagnosis)


class TimelineView(APIView):
    permission_classes = [CanRead]

    @extend_schema(responses={200: schema_of(AttemptTimeline)})
    def get(self, request: Request, pk: int) -> Response:
        """The phases and checkpoints of the job's attempts, and this one's events by node."""
        attempt, answer = _diagnosed(request, pk)
        return Response(msgspec.to_builtins(timeline_of(attempt, answer, visible_attempts(principal_of(request)))))


class FaultMetricsView(APIView):
    permission_classes = [CanRead]

    @extend_schema(responses={200: schema_of(FaultMetrics)})
    def get(self, request: Request, pk: int) -> Response:
        """Up to four metrics around the fault: the suspect nodes against a sample of the job's others."""
        attempt, answer = _diagnosed(request, pk)
        limited = principal_of(request).is_limited
        found = metrics_around(attempt, answer, blamed_nodes(attempt), past_the_end=not limited)
        return Response(msgspec.to_builtins(found))
