"""OTLP over HTTP. Its answers, errors included, are in the encoding of the request."""

from collections.abc import Callable
from typing import Any

from django.http import HttpResponse
from django.http.response import HttpResponseBase
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from google.protobuf.message import Message
from google.rpc.status_pb2 import Status
from more_itertools import collapse
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceResponse
from rest_framework import status
from rest_framework.exceptions import UnsupportedMediaType
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from attribution.masking import mask_secrets
from ingest.models import Cluster
from ingest.otlp.intake import LOGS_FEED, BacklogError, receive_logs, receive_metrics
from ingest.otlp.messages import BatchTooLargeError, Encoding, Rejections, encode
from ingest.store.free_space import require_room
from webapp.accounts.permissions import CanUpload
from webapp.api.errors import error_response
from webapp.api.feeds import cluster_of_feed
from webapp.api.policies import AnyFormat
from webapp.api.requests import read_body

MAX_REQUEST_BYTES = 20 * 2**20  # as the specification recommends
RETRY_SECONDS = 5

_BODIES = {Encoding.PROTOBUF.value: OpenApiTypes.BINARY, Encoding.JSON.value: OpenApiTypes.OBJECT}
_documented = extend_schema(request=_BODIES, responses={(200, media): shape for media, shape in _BODIES.items()})


class OtlpView(APIView):
    permission_classes = [CanUpload]
    content_negotiation_class = AnyFormat

    def handle_exception(self, error: Exception) -> Response:
        if isinstance(error, BacklogError):
            return error_response(str(error), status.HTTP_429_TOO_MANY_REQUESTS)
        if isinstance(error, BatchTooLargeError):
            return error_response(str(error), status.HTTP_413_REQUEST_ENTITY_TOO_LARGE)
        return super().handle_exception(error)

    def finalize_response(self, request: Request, response: Any, *args: Any, **kwargs: Any) -> Any:
        if response.status_code >= status.HTTP_400_BAD_REQUEST:
            response = _as_status(request, response)
        return super().finalize_response(request, response, *args, **kwargs)


class OtlpLogsView(OtlpView):
    @_documented
    def post(self, request: Request, name: str) -> HttpResponseBase:
        """OpenTelemetry's `ExportLogsServiceRequest`, with nodes' system logs and jobs' output. It may be gzipped."""
        answer = ExportLogsServiceResponse()
        if rejections := _receive(request, name, receive_logs):
            answer.partial_success.rejected_log_records = rejections.total()
            answer.partial_success.error_message = mask_secrets(" ".join(rejections.sentences()))
        return _encoded(request, answer)


class OtlpMetricsView(OtlpView):
    @_documented
    def post(self, request: Request, name: str) -> HttpResponseBase:
        """OpenTelemetry's `ExportMetricsServiceRequest`, with GPUs' and nodes' metrics. It may be gzipped."""
        answer = ExportMetricsServiceResponse()
        if rejections := _receive(request, name, receive_metrics):
            answer.partial_success.rejected_data_points = rejections.total()
            answer.partial_success.error_message = mask_secrets(" ".join(rejections.sentences()))
        return _encoded(request, answer)


def _receive(request: Request, name: str, receive: Callable[[Cluster, bytes, Encoding], Rejections]) -> Rejections:
    cluster = cluster_of_feed(request, name, LOGS_FEED)
    if not (encoding := _encoding(request)):
        raise UnsupportedMediaType("", f"Send the body as {Encoding.PROTOBUF} or {Encoding.JSON}, and say which.")
    body = read_body(request, MAX_REQUEST_BYTES)
    require_room(len(body))
    return receive(cluster, body, encoding)


def _encoding(request: Request) -> Encoding | None:
    given = request.content_type.partition(";")[0].strip().lower()
    return next((encoding for encoding in Encoding if encoding == given), None)


def _encoded(request: Request, message: Message, code: int = status.HTTP_200_OK) -> HttpResponse:
    encoding = _encoding(request) or Encoding.JSON
    return HttpResponse(encode(message, encoding), content_type=encoding.value, status=code)


def _as_status(request: Request, error: Response) -> HttpResponse:
    # A sender would drop its data on a 507, and keeps it on a 503.
    is_full = error.status_code == status.HTTP_507_INSUFFICIENT_STORAGE
    code = status.HTTP_503_SERVICE_UNAVAILABLE if is_full else error.status_code
    causes = (
        str(text) if name == "detail" else f"{name}: {' '.join(collapse(text))}" for name, text in error.data.items()
    )
    answer = _encoded(request, Status(message=mask_secrets(" ".join(causes))), code)
    if code in (status.HTTP_429_TOO_MANY_REQUESTS, status.HTTP_503_SERVICE_UNAVAILABLE):
        answer["Retry-After"] = error.get("Retry-After", str(RETRY_SECONDS))
    if challenge := error.get("WWW-Authenticate"):
        answer["WWW-Authenticate"] = challenge
    return answer
