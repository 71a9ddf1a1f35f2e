"""Acting on nodes: exclusions, drains and returns."""

import json
from typing import Any

import msgspec
from django.db.models import QuerySet
from django_filters import rest_framework as filters
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, serializers, status, viewsets
from rest_framework.decorators import action
from rest_framework.generics import get_object_or_404
from rest_framework.permissions import SAFE_METHODS, BasePermission
from rest_framework.renderers import BaseRenderer, JSONRenderer
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from attribution.hostlist import fold_hosts
from ingest.clusters import node_name
from ingest.collectors.messages import Orders, Results
from ingest.models import Node
from reliability.acting.exclusions import excluded_nodes
from reliability.acting.requests import LONGEST_REASON, exchange_orders, request_action, withdraw_action
from reliability.models import NodeAction
from webapp.accounts.permissions import CanRead, CanReview, CanUpload, principal_of
from webapp.api.bodies import read_message
from webapp.api.cluster_lookup import cluster_named
from webapp.api.feeds import fed_cluster
from webapp.api.schema import schema_of


class NodeActionSerializer(serializers.ModelSerializer[NodeAction]):
    cluster = serializers.CharField(source="cluster.name")
    node = serializers.CharField(source="node.name")
    kind = serializers.ChoiceField(NodeAction.Kind.choices)
    reason = serializers.CharField(
        default="", allow_blank=True, max_length=LONGEST_REASON, help_text="A drain needs one."
    )
    planned = serializers.BooleanField(
        default=None,
        allow_null=True,
        help_text="True for a planned drain, which is no failure, and false for a fault. "
        "Left out, it is a fault if the node has an unresolved one or the reason names one.",
    )
    status = serializers.CharField(read_only=True, help_text=f"One of {', '.join(NodeAction.Status.values)}.")

    class Meta:
        model = NodeAction
        read_only_fields = ["id", "requested_by", "automatic", "incident", "created_at", "result", "finished_at"]
        fields = ["cluster", "node", "kind", "reason", "planned", "status", *read_only_fields]
        validators: list[Any] = []

    def create(self, validated_data: dict[str, Any]) -> NodeAction:
        cluster, name = validated_data["cluster"]["name"], node_name(validated_data["node"]["name"])
        if not (node := Node.objects.filter(cluster__name=cluster, name=name).first()):
            raise serializers.ValidationError({"node": [f"The cluster {cluster} has no node named {name}."]})
        actor = principal_of(self.context["request"])
        return request_action(node, validated_data["kind"], validated_data["reason"], actor, validated_data["planned"])


class NodeActionFilter(filters.FilterSet):  # type: ignore[misc]
    cluster = filters.CharFilter("cluster__name")
    node = filters.CharFilter("node__name")
    status = filters.ChoiceFilter(choices=NodeAction.Status.choices)


class NodeActionViewSet(mixins.CreateModelMixin, viewsets.ReadOnlyModelViewSet[NodeAction]):
    """Drains and returns. A collector that was started with --allow-actions carries them out."""

    queryset = NodeAction.objects.select_related("cluster", "node")
    serializer_class = NodeActionSerializer
    filterset_class = NodeActionFilter

    def get_permissions(self) -> list[BasePermission]:
        return [CanRead() if self.request.method in SAFE_METHODS else CanReview()]

    def get_queryset(self) -> QuerySet[NodeAction]:
        # A reason may tell of another team's job.
        return NodeAction.objects.none() if principal_of(self.request).is_limited else super().get_queryset()

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def withdraw(self, request: Request, pk: str) -> Response:
        """Possible until a collector has taken it."""
        withdraw_action(withdrawn := self.get_object(), principal_of(request))
        return Response(NodeActionSerializer(withdrawn).data)


class ExclusionsSerializer(serializers.Serializer[None]):
    hostlist = serializers.CharField(help_text="Folded, for `sbatch --exclude`. `?format=text` gives this alone.")
    nodes = serializers.ListField(child=serializers.CharField())


class HostListRenderer(BaseRenderer):
    media_type, format = "text/plain", "text"

    def render(self, data: Any, *_: Any, **__: Any) -> bytes:
        return f"{data['hostlist'] if 'hostlist' in data else data.get('detail') or json.dumps(data)}\n".encode()


class ExclusionsView(APIView):
    permission_classes = [CanRead]
    renderer_classes = [JSONRenderer, HostListRenderer]

    @extend_schema(responses={(200, "application/json"): ExclusionsSerializer, (200, "text/plain"): str})
    def get(self, request: Request, name: str) -> Response:
        """The nodes with an unresolved fault of their own, a waiting drain, or an outage that was added by hand."""
        nodes = excluded_nodes(cluster_named(name))
        return Response({"hostlist": fold_hosts(nodes), "nodes": nodes})


class OrdersView(APIView):
    permission_classes = [CanUpload]

    @extend_schema(request={"application/json": schema_of(Results)}, responses={200: schema_of(Orders)})
    def post(self, request: Request, name: str, feed: str) -> Response:
        """For a collector: report what it has done, and take what is to be done."""
        collector = get_object_or_404(fed_cluster(request, name, feed).feeds, name=feed)
        orders = exchange_orders(collector, read_message(request, Results).results, principal_of(request))
        return Response(msgspec.to_builtins(Orders(orders)), status.HTTP_200_OK)
