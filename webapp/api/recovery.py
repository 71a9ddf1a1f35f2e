"""What `firstfault run` asks and reports, with its job's own token."""

from math import isnan

import msgspec
from drf_spectacular.utils import extend_schema
from rest_framework import serializers, status
from rest_framework.exceptions import APIException
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from ingest.models import Attempt
from ingest.restarts.messages import LAST_SECOND, AttemptKey, AttemptStatus, RestartStep
from reliability.restarts import JobActor, attempt_for_token, record_step, status_of_attempt
from webapp.accounts.models import Token
from webapp.api.probes import IsProbe
from webapp.api.requests import read_message, validated
from webapp.api.schema import schema_of

MAX_STEP_BYTES = 2**20


class AttemptNotKnown(APIException):
    status_code = status.HTTP_409_CONFLICT
    default_detail = "No collector has sent the record of this attempt yet. Send the step again later."


class AttemptKeySerializer(serializers.Serializer[None]):
    began = serializers.FloatField(
        min_value=0, max_value=LAST_SECOND, help_text="When the command began, in epoch seconds."
    )
    scheduled = serializers.FloatField(
        required=False, min_value=0, max_value=LAST_SECOND, help_text="The scheduler's start time, in epoch seconds."
    )

    def validate(self, attrs: dict[str, float]) -> dict[str, float]:
        if any(map(isnan, attrs.values())):
            raise serializers.ValidationError("Give each time as a number of seconds since 1970.")
        return attrs


class RecoveryView(APIView):
    permission_classes = [IsProbe]
    takes_probe_tokens = True

    @extend_schema(parameters=[AttemptKeySerializer], responses={200: schema_of(AttemptStatus)})
    def get(self, request: Request) -> Response:
        """The verdict on one attempt of the token's job, or for how long that attempt has stalled."""
        token = _token_of(request)
        attempt = _attempt(token, AttemptKey(**validated(AttemptKeySerializer, request.query_params)))
        return Response(msgspec.to_builtins(status_of_attempt(attempt, token.job) if attempt else AttemptStatus()))

    @extend_schema(request={"application/json": schema_of(RestartStep)}, responses={204: None, 409: None})
    def post(self, request: Request) -> Response:
        """Add a step to the audit trail. It changes no verdict and no node, and may be sent twice."""
        token, step = _token_of(request), read_message(request, RestartStep, MAX_STEP_BYTES)
        if not (attempt := _attempt(token, step.attempt)):
            raise AttemptNotKnown
        record_step(JobActor(attempt.job, token.key), attempt, step)
        return Response(status=status.HTTP_204_NO_CONTENT)


def _token_of(request: Request) -> Token:
    assert isinstance(request.user, Token)
    return request.user


def _attempt(token: Token, key: AttemptKey) -> Attempt | None:
    assert token.cluster_id is not None
    return attempt_for_token(token.cluster_id, token.job, token.created_at, key)
