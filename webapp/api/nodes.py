"""Nodes: their status, history and GPUs, the fleet map, exclusions, drains and returns."""

import json
from typing import Any

import msgspec
from django.db.models import QuerySet
from django.http import HttpResponse
from django.utils import timezone
from django_filters import rest_framework as filters
from drf_spectacular.utils import extend_schema
from msgspec import Struct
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
from ingest.collectors.messages import ActionOrders, ActionResults
from ingest.models import Node
from ingest.restarts.kubernetes import affinity_without
from ingest.rules import rules_for_pages
from reliability.drains.actions import MAX_DRAIN_REASON_LENGTH, exchange_orders, request_action, withdraw_action
from reliability.drains.exclusions import excluded_nodes
from reliability.filters import SEARCH_HELP, FlagFilter, IdFilter, NodeNameFilter, choices_of, unchanged
from reliability.models import NodeAction
from reliability.nodes.gpus import GpuPlacement, gpus_of
from reliability.nodes.history import DEFAULT_PERIOD, EARLIEST, LATEST, NodeHistory, default_end, history_of
from reliability.nodes.ranking import with_failures_between
from reliability.nodes.status import (
    ALL_TIME,
    STATUS_FILTERS,
    FleetMap,
    Grouping,
    NodeSummary,
    Window,
    fleet_map,
    machines,
    node_summaries,
    summary_of,
)
from reliability.search.lists import matching_nodes
from webapp.accounts.permissions import CanRead, CanReadFleet, CanReview, CanUpload, principal_of
from webapp.api.feeds import cluster_of_feed
from webapp.api.requests import cluster_named, read_message, validated
from webapp.api.schema import schema_of


class NodeGpus(Struct):
    results: list[GpuPlacement]


class NodeFilter(filters.FilterSet):  # type: ignore[misc]
    cluster = filters.CharFilter("cluster__name")
    name = NodeNameFilter()
    rack = filters.CharFilter()
    block = filters.CharFilter(method="by_summary")
    status = filters.ChoiceFilter(
        choices=choices_of(STATUS_FILTERS),
        method="by_status",
        help_text="`usable` is `up` or `resting`, and `faulty` is `fault` or `suspect`.",
    )
    min_failures = IdFilter(method=unchanged, min_value=0, help_text="At least this many in the period.")
    max_failures = IdFilter(method=unchanged, min_value=0, help_text="At most this many in the period.")
    q = filters.CharFilter(method="by_summary", help_text=SEARCH_HELP)

    def by_summary(self, nodes: QuerySet[Node], field: str, value: str) -> QuerySet[Node]:
        all_of = node_summaries(nodes, with_failures=False, with_downtime=False)
        found = matching_nodes(all_of, value) if field == "q" else [n for n in all_of if getattr(n, field) == value]
        return nodes.filter(pk__among=[node.id for node in found])

    def by_status(self, nodes: QuerySet[Node], _: str, value: str) -> QuerySet[Node]:
        all_of = node_summaries(nodes, with_blocks=False, with_failures=False, with_downtime=False)
        return nodes.filter(pk__among=[node.id for node in all_of if node.status in STATUS_FILTERS[value]])

    def filter_queryset(self, queryset: QuerySet[Node]) -> QuerySet[Node]:
        nodes: QuerySet[Node] = super().filter_queryset(queryset)
        limits = self.form.cleaned_data["min_failures"], self.form.cleaned_data["max_failures"]
        if limits == (None, None):
            return nodes
        counted = node_summaries(nodes, _window(self.request), with_blocks=False, with_downtime=False)
        return nodes.filter(pk__among=[node.id for node in with_failures_between(counted, *limits)])


class PeriodQuery(serializers.Serializer[None]):
    ends = {"from": "Failures and downtime count from then. Left out, all of them count.", "to": "Not included."}

    def get_fields(self) -> dict[str, Any]:
        times = {name: serializers.DateTimeField(required=False, help_text=text) for name, text in self.ends.items()}
        return super().get_fields() | times

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        times = [attrs[name] for name in self.ends if name in attrs]
        if not all(EARLIEST <= time <= LATEST for time in times):
            raise serializers.ValidationError(f"Times must lie between {EARLIEST.year} and {LATEST.year}.")
        if len(times) == 2 and times[0] >= times[1]:
            raise serializers.ValidationError("`from` must come before `to`.")
        return attrs


class HistoryQuery(PeriodQuery):
    ends = {"from": "Five weeks before `to`, unless given.", "to": "Now, or just after the last that is known."}


def _window(request: Request) -> Window:
    asked = validated(PeriodQuery, request.query_params)
    return Window(asked.get("from", ALL_TIME.start), asked.get("to", ALL_TIME.end))


class NodeViewSet(viewsets.GenericViewSet[Node]):
    """Each node's status now, and its failures and downtime in a period."""

    queryset = machines().select_related("cluster")
    permission_classes = [CanReadFleet]
    filterset_class = NodeFilter

    @extend_schema(parameters=[PeriodQuery], responses={200: schema_of(NodeSummary)}, filters=True)
    def list(self, request: Request) -> Response:
        page = self.paginate_queryset(self.filter_queryset(self.get_queryset())) or []
        found = node_summaries(Node.objects.filter(pk__in=[node.pk for node in page]), _window(request))
        return self.get_paginated_response(msgspec.to_builtins(sorted(found, key=lambda node: node.id)))

    @extend_schema(parameters=[PeriodQuery], responses={200: schema_of(NodeSummary)})
    def retrieve(self, request: Request, pk: str) -> Response:
        return Response(msgspec.to_builtins(summary_of(_node(pk), _window(request))))

    @extend_schema(parameters=[HistoryQuery], responses={200: schema_of(NodeHistory)})
    @action(detail=True)
    def history(self, request: Request, pk: str) -> Response:
        """Its incidents, outages, events, health checks and jobs. `part` tells at fault from merely in the job."""
        node, asked = _node(pk), validated(HistoryQuery, request.query_params)
        start = asked.get("from")
        end = asked.get("to") or (max(start, timezone.now()) if start else default_end(node))
        return Response(msgspec.to_builtins(history_of(node, start or end - DEFAULT_PERIOD, end, rules_for_pages())))

    @extend_schema(responses={200: schema_of(NodeGpus)})
    @action(detail=True)
    def gpus(self, request: Request, pk: str) -> Response:
        """Every GPU that evidence has shown in it, with the other nodes in which each has been."""
        return Response(msgspec.to_builtins(NodeGpus(gpus_of(_node(pk)))))


def _node(pk: str) -> Node:
    return get_object_or_404(Node.objects.select_related("cluster"), pk=pk)


class MapQuery(PeriodQuery):
    by = serializers.ChoiceField(list(map(str, Grouping)), required=False, help_text="Blocks if there are any.")


class FleetMapView(APIView):
    permission_classes = [CanReadFleet]

    @extend_schema(parameters=[MapQuery], responses={200: schema_of(FleetMap)})
    def get(self, request: Request, name: str) -> HttpResponse:
        """The nodes by NVLink block or rack, with their failures, and how many groups are fully usable."""
        cluster, by = cluster_named(name), validated(MapQuery, request.query_params).get("by")
        fleet = fleet_map(node_summaries(machines().filter(cluster=cluster), _window(request)), by and Grouping(by))
        # DRF's renderer is slow over this many nodes.
        return HttpResponse(msgspec.json.encode(fleet), content_type="application/json")


class NodeActionSerializer(serializers.ModelSerializer[NodeAction]):
    cluster = serializers.CharField(source="cluster.name")
    node = serializers.CharField(source="node.name")
    kind = serializers.ChoiceField(NodeAction.Kind.choices)
    reason = serializers.CharField(
        default="", allow_blank=True, max_length=MAX_DRAIN_REASON_LENGTH, help_text="A drain needs one."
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
    pending = FlagFilter(method="by_pending", help_text="It is `requested` or `taken`.")

    def by_pending(self, actions: QuerySet[NodeAction], _: str, wanted: bool) -> QuerySet[NodeAction]:
        return actions.filter(finished_at__isnull=wanted)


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
        """Cancel a pending action. Nothing is undone: if a collector had carried it out, it becomes `done`."""
        withdraw_action(withdrawn := self.get_object(), principal_of(request))
        return Response(NodeActionSerializer(withdrawn).data)


class ExclusionsSerializer(serializers.Serializer[None]):
    hostlist = serializers.CharField(help_text="Folded, for `sbatch --exclude`. `?format=text` gives this alone.")
    nodes = serializers.ListField(child=serializers.CharField())


class HostListRenderer(BaseRenderer):
    media_type, format = "text/plain", "text"

    def render(self, data: Any, *_: Any, **__: Any) -> bytes:
        return f"{data['hostlist'] if 'hostlist' in data else data.get('detail') or json.dumps(data)}\n".encode()


class AffinityRenderer(JSONRenderer):
    """A merge patch for a Kubernetes Job."""

    media_type, format = "application/merge-patch+json", "kubernetes"


class ExclusionsQuery(serializers.Serializer[None]):
    domain = serializers.RegexField(
        r"^[a-z0-9.-]{1,60}$",
        required=False,
        help_text="For `?format=kubernetes`: the domain in the nodes' `kubernetes.io/hostname`, if that has one.",
    )


class ExclusionsView(APIView):
    permission_classes = [CanRead]
    renderer_classes = [JSONRenderer, HostListRenderer, AffinityRenderer]

    @extend_schema(
        parameters=[ExclusionsQuery],
        responses={
            (200, "application/json"): ExclusionsSerializer,
            (200, "text/plain"): str,
            (200, AffinityRenderer.media_type): dict,
        },
    )
    def get(self, request: Request, name: str) -> Response:
        """The nodes with an unresolved fault, a waiting drain or an outage added by hand, and repeat offenders."""
        nodes = excluded_nodes(cluster_named(name))
        domain = validated(ExclusionsQuery, request.query_params).get("domain")
        if isinstance(request.accepted_renderer, AffinityRenderer):
            hosts = [*nodes, *(f"{node}.{domain}" for node in nodes if domain)]
            return Response({"spec": {"template": {"spec": {"affinity": affinity_without(hosts)}}}})
        return Response({"hostlist": fold_hosts(nodes), "nodes": nodes})


class OrdersView(APIView):
    permission_classes = [CanUpload]

    @extend_schema(request={"application/json": schema_of(ActionResults)}, responses={200: schema_of(ActionOrders)})
    def post(self, request: Request, name: str, feed: str) -> Response:
        """For a collector: report what it has done, and take what is to be done."""
        collector = get_object_or_404(cluster_of_feed(request, name, feed).feeds, name=feed)
        orders = exchange_orders(collector, read_message(request, ActionResults).results, principal_of(request))
        return Response(msgspec.to_builtins(ActionOrders(orders)), status.HTTP_200_OK)
