"""A cluster's Prometheus and Loki."""

from typing import Any

from django.core.exceptions import ValidationError
from django.db.models import QuerySet
from django.urls import re_path
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import mixins, serializers, status, viewsets
from rest_framework.exceptions import NotFound
from rest_framework.request import Request
from rest_framework.response import Response

from ingest.models import Cluster, DataSource
from ingest.sources import loki, prometheus
from ingest.sources.configuration import SETTINGS, stored_secret_for, try_source
from reliability.sources import remove_and_audit, save_and_audit
from webapp.accounts.permissions import IsAdmin, principal_of
from webapp.api.requests import cluster_named


class SourceSerializer(serializers.ModelSerializer[DataSource]):
    kind = serializers.CharField(read_only=True)
    has_secret = serializers.SerializerMethodField()

    class Meta:
        model = DataSource
        fields = ["kind", *SETTINGS, "has_secret"]
        extra_kwargs = {
            "url": {"help_text": "The address without `/api/v1`. Redirects are not followed, and no proxy is used."},
            "username": {"help_text": "For basic authentication. Without it, the secret is sent as a bearer token."},
            "secret": {
                "write_only": True,
                "help_text": "Left out, the stored one stays. It must be given again when `url` names another server.",
            },
            "tenant": {"help_text": "Sent as `X-Scope-OrgID`."},
            "ca_certificate": {"help_text": "In PEM form. Default: the system's certificates."},
            "query": {"help_text": "`$hosts` selects the job's nodes, and `$metrics` the names that the rules read."},
            "host_labels": {
                "help_text": "The labels that may hold a node's name. "
                f"Default: `{prometheus.HOST_LABELS}` for Prometheus, and `{loki.HOST_LABELS}` for Loki."
            },
            "window_minutes": {"help_text": "How much of an attempt's end is fetched. Default: 120."},
            "timeout_seconds": {"help_text": "For one request. Default: 30."},
            "requests_per_minute": {"help_text": "An average. Only one request is under way at a time. Default: 60."},
        }

    def get_has_secret(self, source: DataSource) -> bool:
        return bool(source.secret)


class TrialSerializer(serializers.Serializer[Any]):
    ok = serializers.BooleanField()
    message = serializers.CharField()


_OF_KIND = [OpenApiParameter("kind", str, "path", description="`prometheus` or `loki`")]


class SourceViewSet(mixins.ListModelMixin, viewsets.GenericViewSet[DataSource]):
    """They are queried when an attempt ends badly. The secret is never in an answer."""

    queryset = DataSource.objects.select_related("cluster")
    serializer_class = SourceSerializer
    permission_classes = [IsAdmin]
    lookup_field = "kind"

    def get_queryset(self) -> QuerySet[DataSource]:
        return super().get_queryset().filter(cluster=self._cluster())

    @extend_schema(parameters=_OF_KIND)
    def retrieve(self, request: Request, name: str, kind: str) -> Response:
        return Response(SourceSerializer(self.get_object()).data)

    @extend_schema(parameters=_OF_KIND, responses={200: SourceSerializer, 201: SourceSerializer})
    def update(self, request: Request, name: str, kind: str) -> Response:
        """Connect the source, or change it. A field that is left out keeps its value."""
        if kind not in DataSource.Kind.values:
            raise NotFound("A source is prometheus or loki.")
        source = self.get_queryset().filter(kind=kind).first() or DataSource(cluster=self._cluster(), kind=kind)
        code = status.HTTP_200_OK if source.pk else status.HTTP_201_CREATED
        sent = SourceSerializer(source, data=request.data, partial=bool(source.pk))
        sent.is_valid(raise_exception=True)
        values = sent.validated_data
        if "secret" not in values:
            try:
                stored_secret_for(source, values.get("url", source.url))
            except ValidationError as error:
                raise serializers.ValidationError(serializers.as_serializer_error(error)) from None
        for field, value in values.items():
            setattr(source, field, value)
        save_and_audit(principal_of(request), source)
        return Response(SourceSerializer(source).data, code)

    @extend_schema(parameters=_OF_KIND)
    def destroy(self, request: Request, name: str, kind: str) -> Response:
        remove_and_audit(principal_of(request), self.get_object())
        return Response(status=status.HTTP_204_NO_CONTENT)

    @extend_schema(parameters=_OF_KIND, request=None, responses=TrialSerializer)
    def test(self, request: Request, name: str, kind: str) -> Response:
        """Ask it about the last minutes of some of the cluster's nodes."""
        return Response(try_source(self.get_object())._asdict())

    def _cluster(self) -> Cluster:
        return cluster_named(self.kwargs["name"])


_LIST = r"^clusters/(?P<name>[^/\x00]+)/sources/"
_ONE = _LIST + r"(?P<kind>\w+)/"
urlpatterns = [
    re_path(f"{_LIST}$", SourceViewSet.as_view({"get": "list"})),
    re_path(f"{_ONE}$", SourceViewSet.as_view({"get": "retrieve", "put": "update", "delete": "destroy"})),
    re_path(f"{_ONE}test/$", SourceViewSet.as_view({"post": "test"})),
]
