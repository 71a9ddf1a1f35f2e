"""What a job's probe sends, and the token that it sends it with."""

import msgspec
from drf_spectacular.utils import extend_schema
from rest_framework import serializers, status
from rest_framework.permissions import BasePermission
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from ingest.readers.jobs.records import JOB_ID
from ingest.readers.ranks.heartbeats import HeartbeatBatch
from reliability.models import ProbedJob
from reliability.probing.memory import ProbeStatus
from reliability.probing.receiving import receive, status_of
from webapp.accounts.models import Role, Token
from webapp.accounts.permissions import CanUpload
from webapp.accounts.probe_tokens import issue_probe_token
from webapp.api.bodies import read_message, valid
from webapp.api.cluster_lookup import check_writes_to, cluster_named
from webapp.api.schema import schema_of

LARGEST_BODY = 4 * 2**20
_STATUS = {200: schema_of(ProbeStatus)}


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
        beats = read_message(request, HeartbeatBatch, LARGEST_BODY).beats
        return Response(msgspec.to_builtins(receive(*_job_of(request), beats)))


class ProbeTokenSerializer(serializers.Serializer[None]):
    job = serializers.RegexField(rf"^(?:{JOB_ID.pattern})$", help_text="The scheduler's id, such as 4242 or 15_0.")
    token = serializers.CharField(read_only=True)


class ProbeTokenView(APIView):
    permission_classes = [CanUpload]

    @extend_schema(request=ProbeTokenSerializer, responses={201: ProbeTokenSerializer})
    def post(self, request: Request, name: str) -> Response:
        """A token for one job's heartbeats. Asking again gives the same one, so each node's prolog can ask."""
        check_writes_to(request, name)
        cluster = cluster_named(name)
        job = valid(ProbeTokenSerializer, request.data)["job"]
        return Response({"job": job, "token": issue_probe_token(cluster, job)}, status.HTTP_201_CREATED)


def _job_of(request: Request) -> tuple[int, str]:
    token = request.user
    assert isinstance(token, Token)
    assert token.cluster_id is not None
    return token.cluster_id, token.job
