"""What a running job reports itself: its probe's heartbeats, its swaps, and its steps and checkpoints."""

from datetime import UTC

import msgspec
from drf_spectacular.utils import extend_schema
from rest_framework import serializers, status
from rest_framework.permissions import BasePermission
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from attribution.evidence import TRAINING_KINDS, ProgressKind
from attribution.extract.progress_lines import MAX_RUN_ID_LENGTH
from ingest.readers.jobs.records import JOB_ID
from ingest.readers.ranks.heartbeats import HeartbeatBatch
from reliability.figures.scope import YEARS
from reliability.models import ProbedJob
from reliability.probes.heartbeats import receive, status_of
from reliability.probes.state import ProbeStatus
from reliability.probes.swaps import SwapBatch, record_swaps
from reliability.runs.progress import ProgressReport, report_progress
from webapp.accounts.models import Role, Token
from webapp.accounts.permissions import CanUpload
from webapp.accounts.tokens import issue_probe_token
from webapp.api.requests import check_upload_allowed, cluster_named, read_message, validated
from webapp.api.schema import schema_of

MAX_HEARTBEATS_BYTES = 4 * 2**20
_STATUS = {200: schema_of(ProbeStatus)}

MAX_MARKS = 5000


class IsProbe(BasePermission):
    message = "This needs a probe token, which names the job. POST /api/v1/clusters/{name}/probe-tokens/ gives one."

    def has_permission(self, request: Request, view: APIView) -> bool:
        return isinstance(request.user, Token) and request.user.role == Role.PROBE


class HeartbeatsView(APIView):
    permission_classes = [IsProbe]
    takes_probe_tokens = True

    @extend_schema(responses=_STATUS)
    def get(self, request: Request) -> Response:
        """What the probe is told, for a script that restarts the job."""
        cluster_id, job = _job_of(request)
        probed = ProbedJob.objects.filter(cluster_id=cluster_id, job=job).first() or ProbedJob()
        return Response(msgspec.to_builtins(status_of(probed)))

    @extend_schema(request={"application/json": schema_of(HeartbeatBatch)}, responses=_STATUS)
    def post(self, request: Request) -> Response:
        """Each overwrites its rank's last."""
        beats = read_message(request, HeartbeatBatch, MAX_HEARTBEATS_BYTES).beats
        return Response(msgspec.to_builtins(receive(*_job_of(request), beats)))


class SwapsView(APIView):
    permission_classes = [IsProbe]
    takes_probe_tokens = True

    @extend_schema(request={"application/json": schema_of(SwapBatch)}, responses={204: None})
    def post(self, request: Request) -> Response:
        """What `firstfault-spares` reports. A swap may be sent twice, and before the job's record."""
        record_swaps(*_job_of(request), read_message(request, SwapBatch, MAX_HEARTBEATS_BYTES).swaps)
        return Response(status=status.HTTP_204_NO_CONTENT)


class ProbeTokenSerializer(serializers.Serializer[None]):
    job = serializers.RegexField(rf"^(?:{JOB_ID.pattern})$", help_text="The scheduler's id, such as 4242 or 15_0.")
    token = serializers.CharField(read_only=True)


class ProbeTokenView(APIView):
    permission_classes = [CanUpload]

    @extend_schema(request=ProbeTokenSerializer, responses={201: ProbeTokenSerializer})
    def post(self, request: Request, name: str) -> Response:
        """A token for one job's heartbeats. Asking again gives the same one, so each node's prolog can ask."""
        check_upload_allowed(request, name)
        cluster = cluster_named(name)
        job = validated(ProbeTokenSerializer, request.data)["job"]
        return Response({"job": job, "token": issue_probe_token(cluster, job)}, status.HTTP_201_CREATED)


def _job_of(request: Request) -> tuple[int, str]:
    token = request.user
    assert isinstance(token, Token)
    assert token.cluster_id is not None
    return token.cluster_id, token.job


class ProgressMarkSerializer(serializers.Serializer[ProgressReport]):
    kind = serializers.ChoiceField([kind.value for kind in TRAINING_KINDS])
    time = serializers.DateTimeField(default_timezone=UTC, help_text="In UTC unless it has an offset.")
    step = serializers.IntegerField(required=False, allow_null=True, min_value=0, max_value=10**15)
    seconds = serializers.FloatField(
        required=False,
        allow_null=True,
        min_value=0,
        max_value=10**7,
        help_text="How long one step took, or how long the save held up training.",
    )

    def validate(self, attrs: dict[str, object]) -> ProgressReport:
        report = ProgressReport(**{**attrs, "kind": ProgressKind(str(attrs["kind"]))})  # type: ignore[arg-type]
        if report.time.year not in YEARS or report.seconds != report.seconds:
            raise serializers.ValidationError(f"Give a time from {YEARS[0]} to {YEARS[-1]}, and seconds as a number.")
        return report


class ProgressSerializer(serializers.Serializer[None]):
    job = serializers.RegexField(rf"^(?:{JOB_ID.pattern})$", help_text="The scheduler's id, such as 4242 or 15_0.")
    run = serializers.CharField(
        default="", max_length=MAX_RUN_ID_LENGTH, help_text="Jobs that give the same are one run."
    )
    marks = serializers.ListField(child=ProgressMarkSerializer(), default=list, max_length=MAX_MARKS)


class ProgressView(APIView):
    permission_classes = [CanUpload]

    @extend_schema(request=ProgressSerializer, responses={204: None})
    def post(self, request: Request, name: str) -> Response:
        """Marks may be sent twice, in any order, and before the job's record. They take the place of its log's."""
        check_upload_allowed(request, name)
        cluster = cluster_named(name)
        sent = validated(ProgressSerializer, request.data)
        report_progress(cluster.pk, sent["job"], sent["marks"], sent["run"])
        return Response(status=status.HTTP_204_NO_CONTENT)
