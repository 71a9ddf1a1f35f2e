"""Feeds: what they send, and how they are doing."""

from typing import Any

import msgspec
from django.db.models import QuerySet
from django_filters import rest_framework as filters
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, serializers, status, viewsets
from rest_framework.exceptions import NotFound
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from ingest.collectors.messages import FeedMessage, FeedReceipt
from ingest.feeds.health import FeedHealth, health_of
from ingest.feeds.intake import LinesReceipt, receive, receive_lines
from ingest.models import Cluster, Feed
from ingest.models.feeds import validate_feed_name
from ingest.store.free_space import require_room
from webapp.accounts.access import visible_feeds
from webapp.accounts.permissions import CanUpload, IsAdminOrReadOnly, principal_of
from webapp.api.errors import error_response
from webapp.api.requests import check_upload_allowed, read_body, read_message
from webapp.api.schema import schema_of

MAX_BATCH_BYTES = 16 * 2**20


class FeedSerializer(serializers.Serializer[FeedHealth]):
    id = serializers.IntegerField(source="feed.pk")
    cluster = serializers.CharField(source="feed.cluster.name")
    name = serializers.CharField(source="feed.name")
    kind = serializers.CharField(source="feed.kind")
    host = serializers.CharField(source="feed.host")
    state = serializers.CharField(help_text="`ok`, `failing`, or `quiet` once it has missed three contacts.")
    advice = serializers.CharField(help_text="What to check, and on which host. Empty while the state is `ok`.")
    simulated = serializers.BooleanField(source="feed.cluster.simulated")
    acts = serializers.BooleanField(source="feed.acts", help_text="It carries out drains and returns.")
    last_contact = serializers.DateTimeField(source="feed.last_contact")
    backlog_bytes = serializers.IntegerField(source="feed.backlog_bytes", help_text="In the feed's own spool.")
    unfiled_bytes = serializers.IntegerField(help_text="Received, and waiting for a worker.")
    errors = serializers.ListField(child=serializers.CharField())  # type: ignore[assignment]
    last_error = serializers.CharField(source="feed.last_error")
    last_error_at = serializers.DateTimeField(source="feed.last_error_at", allow_null=True)


class FeedFilter(filters.FilterSet):  # type: ignore[misc]
    cluster = filters.CharFilter("cluster__name")
    kind = filters.CharFilter()


class FeedViewSet(mixins.DestroyModelMixin, viewsets.ReadOnlyModelViewSet[Any]):
    """Deleting a feed keeps its evidence. If it makes contact again, it comes back."""

    queryset = Feed.objects.select_related("cluster")
    serializer_class = FeedSerializer
    filterset_class = FeedFilter
    permission_classes = [IsAdminOrReadOnly]

    def get_queryset(self) -> QuerySet[Feed]:
        return visible_feeds(principal_of(self.request)).select_related("cluster")

    def get_serializer(self, *feeds: Any, **options: Any) -> FeedSerializer:
        healths = [health_of(one) if options.get("many") else health_of([one])[0] for one in feeds]
        return FeedSerializer(*healths, **options)  # type: ignore[arg-type]

    def destroy(self, request: Request, *args: Any, **kwargs: Any) -> Response:
        if self.get_object().deliveries.exists():
            return error_response("The feed's last data is still being imported. Try again.", status.HTTP_409_CONFLICT)
        return super().destroy(request, *args, **kwargs)


class ParcelView(APIView):
    permission_classes = [CanUpload]

    @extend_schema(request={"application/json": schema_of(FeedMessage)}, responses={202: schema_of(FeedReceipt)})
    def post(self, request: Request, name: str, feed: str) -> Response:
        """What `firstfault collect` sends. The body may be packed with gzip."""
        cluster = cluster_of_feed(request, name, feed)
        parcel = read_message(request, FeedMessage)
        if parcel.load.pieces or parcel.load.reports:
            require_room(sum(len(piece.data) for piece in parcel.load.pieces))
        try:
            receipt = receive(cluster, feed, parcel, principal_of(request).key)
        except OSError as error:
            return error_response(f"The store failed: {error.strerror or error}.", status.HTTP_507_INSUFFICIENT_STORAGE)
        return Response(msgspec.to_builtins(receipt), status.HTTP_202_ACCEPTED)


class TakenSerializer(serializers.Serializer[LinesReceipt]):
    accepted = serializers.IntegerField()
    refused = serializers.IntegerField()
    errors = serializers.ListField(child=serializers.CharField(), help_text="Of the first few.")  # type: ignore[assignment]


class LinesView(APIView):
    permission_classes = [CanUpload]

    @extend_schema(request={"application/x-ndjson": str}, responses={202: TakenSerializer})
    def post(self, request: Request, name: str, feed: str) -> Response:
        """Nodes' log lines from Vector or Fluent Bit: JSON objects with a message, a host and a time."""
        cluster, body = cluster_of_feed(request, name, feed), read_body(request, MAX_BATCH_BYTES)
        require_room(len(body))
        taken = receive_lines(cluster, feed, body)
        return Response(TakenSerializer(taken).data, status.HTTP_202_ACCEPTED)


def cluster_of_feed(request: Request, name: str, feed: str) -> Cluster:
    check_upload_allowed(request, name)
    validate_feed_name(feed)
    if "\x00" in name or not (cluster := Cluster.objects.filter(name=name, simulated=False).first()):
        raise NotFound(f"There is no real cluster named {name}. Making an ingest token for it makes it too.")
    return cluster
