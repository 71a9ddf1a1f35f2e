"""Stored evidence, with secrets masked."""

from django.db.models import QuerySet
from django.http import HttpResponseBase, StreamingHttpResponse
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, serializers, status, viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from ingest.log_search import NearbyEvents, SearchResult, events_near, search_lines
from ingest.models import Stream
from ingest.store.lines import MaskedLine, read_lines, read_masked
from webapp.accounts.access import visible_streams
from webapp.accounts.permissions import CanRead, principal_of
from webapp.api.errors import error_response
from webapp.api.fields import MaskingSerializer
from webapp.api.policies import AnyFormat
from webapp.api.requests import validated

BYTES = "application/octet-stream"


class LogSerializer(MaskingSerializer[Stream]):
    masked = ("path",)
    cluster = serializers.CharField(source="cluster.name")

    class Meta:
        model = Stream
        fields = [
            *("id", "cluster", "path", "generation", "host", "kind", "format", "size", "lines"),
            *("updated_at", "pruned_at"),
        ]


class LinesQuery(serializers.Serializer[None]):
    start = serializers.IntegerField(min_value=1, default=1)
    count = serializers.IntegerField(min_value=1, max_value=1000, default=100)


class LineSerializer(serializers.Serializer[MaskedLine]):
    number = serializers.IntegerField()
    text = serializers.CharField()
    cut = serializers.BooleanField(help_text="The line goes on after `text`.")


class SearchQuery(serializers.Serializer[None]):
    q = serializers.CharField(max_length=500, default="", help_text="Plain text, in any letter case.")
    rank = serializers.IntegerField(min_value=0, max_value=10**7, default=None)
    node = serializers.CharField(max_length=255, default="")
    start = serializers.IntegerField(min_value=1, default=1)


class FoundSerializer(serializers.Serializer[SearchResult]):
    lines = LineSerializer(many=True)
    resume_at = serializers.IntegerField(allow_null=True, help_text="The `start` with which to go on; null at the end.")


class LogEventsSerializer(serializers.Serializer[NearbyEvents]):
    symptoms = serializers.DictField(child=serializers.CharField(), source="in_view", help_text="By line number.")
    previous = serializers.IntegerField(allow_null=True, help_text="The line of the last event before `start`.")
    next = serializers.IntegerField(allow_null=True, help_text="The line of the first event after `start`.")


class LogViewSet(mixins.RetrieveModelMixin, viewsets.GenericViewSet[Stream]):
    """One evidence file."""

    queryset = Stream.objects.select_related("cluster")
    serializer_class = LogSerializer
    permission_classes = [CanRead]
    content_negotiation_class = AnyFormat
    pagination_class = None

    def get_queryset(self) -> QuerySet[Stream]:
        return visible_streams(principal_of(self.request), super().get_queryset())

    @extend_schema(parameters=[LinesQuery], responses=LineSerializer(many=True))
    @action(detail=True)
    def lines(self, request: Request, pk: str) -> Response:
        """`count` lines from line `start`, as far as the file has them."""
        query = validated(LinesQuery, request.query_params)
        start, count = query["start"], query["count"]
        return Response([LineSerializer(line).data for line in read_lines(self.get_object(), start, start + count - 1)])

    @extend_schema(parameters=[SearchQuery], responses=FoundSerializer)
    @action(detail=True)
    def search(self, request: Request, pk: str) -> Response:
        """Up to 200 matching lines from line `start`, or those that a second and a half of searching finds."""
        query = validated(SearchQuery, request.query_params)
        start, text, rank, node = (query[name] for name in ("start", "q", "rank", "node"))
        return Response(FoundSerializer(search_lines(self.get_object(), start, text, rank, node)).data)

    @extend_schema(parameters=[LinesQuery], responses=LogEventsSerializer)
    @action(detail=True)
    def events(self, request: Request, pk: str) -> Response:
        """What the rules matched in `count` lines from line `start`, and where the nearest events are."""
        stream, query = self.get_object(), validated(LinesQuery, request.query_params)
        start = min(query["start"], stream.lines + 1)
        events = events_near(stream, start, range(start, start + query["count"]))
        return Response(LogEventsSerializer(events).data)

    @extend_schema(responses={(200, BYTES): OpenApiTypes.BINARY})
    @action(detail=True)
    def content(self, request: Request, pk: str) -> HttpResponseBase:
        """The whole file, unpacked. 410 once it has been pruned."""
        stream = self.get_object()
        if stream.pruned_at:
            detail = f"This file was pruned on {stream.pruned_at:%Y-%m-%d}. lines/ and search/ give what was kept."
            return error_response(detail, status.HTTP_410_GONE)
        headers = {"Content-Disposition": "attachment"}
        return StreamingHttpResponse(read_masked(stream), content_type=BYTES, headers=headers)
