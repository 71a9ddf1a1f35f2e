"""Nodes, their histories and GPUs, and the fleet map."""

from typing import Any

import msgspec
from django.db.models import QuerySet
from django.http import HttpResponse
from django.utils import timezone
from django_filters import rest_framework as filters
from drf_spectacular.utils import extend_schema
from msgspec import Struct
from rest_framework import serializers, viewsets
from rest_framework.decorators import action
from rest_framework.generics import get_object_or_404
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from ingest.clusters import node_name
from ingest.models import Node
from ingest.rules import rules_for_showing
from reliability.fleet.gpus import GpuStay, gpus_of
from reliability.fleet.history import EARLIEST, LATEST, USUAL_PERIOD, NodeHistory, history_of, usual_end
from reliability.fleet.layout import FleetMap, Grouping, fleet_map
from reliability.fleet.roster import NodeStanding, NodeStatus, machines, roster
from reliability.fleet.search import matching
from webapp.accounts.permissions import CanReadFleet
from webapp.api.bodies import valid
from webapp.api.cluster_lookup import cluster_named
from webapp.api.schema import schema_of


class NodeGpus(Struct):
    results: list[GpuStay]


class NodeFilter(filters.FilterSet):  # type: ignore[misc]
    cluster = filters.CharFilter("cluster__name")
    name = filters.CharFilter(method="named")
    rack = filters.CharFilter()
    block = filters.CharFilter(method="by_standing")
    status = filters.ChoiceFilter(choices=[(word.value, word.value) for word in NodeStatus], method="by_standing")
    q = filters.CharFilter(method="by_standing", help_text="A host list, a part of a name, or a GPU's UUID or serial.")

    def named(self, nodes: QuerySet[Node], _: str, name: str) -> QuerySet[Node]:
        return nodes.filter(name=node_name(name))

    def by_standing(self, nodes: QuerySet[Node], field: str, value: str) -> QuerySet[Node]:
        all_of = roster(nodes, with_blocks=field != "status", with_failures=False)
        found = matching(all_of, value) if field == "q" else [n for n in all_of if getattr(n, field) == value]
        return nodes.filter(pk__among=[node.id for node in found])


class PeriodQuery(serializers.Serializer[None]):
    def get_fields(self) -> dict[str, Any]:
        times = {"from": "Five weeks before `to`, unless given.", "to": "Now, or just after the last that is known."}
        return {name: serializers.DateTimeField(required=False, help_text=text) for name, text in times.items()}

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        if not all(EARLIEST <= time <= LATEST for time in attrs.values()):
            raise serializers.ValidationError(f"Times must lie between {EARLIEST.year} and {LATEST.year}.")
        if len(attrs) == 2 and attrs["from"] >= attrs["to"]:
            raise serializers.ValidationError("`from` must come before `to`.")
        return attrs


class NodeViewSet(viewsets.GenericViewSet[Node]):
    """How each node stands now."""

    queryset = machines().select_related("cluster")
    permission_classes = [CanReadFleet]
    filter_backends = [filters.DjangoFilterBackend]
    filterset_class = NodeFilter

    @extend_schema(responses={200: schema_of(NodeStanding)}, filters=True)
    def list(self, request: Request) -> Response:
        page = self.paginate_queryset(self.filter_queryset(self.get_queryset())) or []
        found = roster(Node.objects.filter(pk__in=[node.pk for node in page]))
        return self.get_paginated_response(msgspec.to_builtins(sorted(found, key=lambda node: node.id)))

    @extend_schema(responses={200: schema_of(NodeStanding)})
    def retrieve(self, request: Request, pk: str) -> Response:
        return Response(msgspec.to_builtins(roster(Node.objects.filter(pk=_node(pk).pk))[0]))

    @extend_schema(parameters=[PeriodQuery], responses={200: schema_of(NodeHistory)})
    @action(detail=True)
    def history(self, request: Request, pk: str) -> Response:
        """Its incidents, outages, events, health checks and jobs. `part` tells at fault from merely in the job."""
        node, asked = _node(pk), valid(PeriodQuery, request.query_params)
        start = asked.get("from")
        end = asked.get("to") or (max(start, timezone.now()) if start else usual_end(node))
        return Response(msgspec.to_builtins(history_of(node, start or end - USUAL_PERIOD, end, rules_for_showing())))

    @extend_schema(responses={200: schema_of(NodeGpus)})
    @action(detail=True)
    def gpus(self, request: Request, pk: str) -> Response:
        """Every GPU that evidence has shown in it, with the other nodes in which each has been."""
        return Response(msgspec.to_builtins(NodeGpus(gpus_of(_node(pk)))))


def _node(pk: str) -> Node:
    return get_object_or_404(Node.objects.select_related("cluster"), pk=pk)


class MapQuery(serializers.Serializer[None]):
    by = serializers.ChoiceField(list(map(str, Grouping)), required=False, help_text="Blocks if there are any.")


class FleetMapView(APIView):
    permission_classes = [CanReadFleet]

    @extend_schema(parameters=[MapQuery], responses={200: schema_of(FleetMap)})
    def get(self, request: Request, name: str) -> HttpResponse:
        """The nodes by NVLink block or rack, and how many of those a job could have whole."""
        cluster, by = cluster_named(name), valid(MapQuery, request.query_params).get("by")
        fleet = fleet_map(roster(machines().filter(cluster=cluster)), by and Grouping(by))
        # DRF's renderer is slow over this many nodes.
        return HttpResponse(msgspec.json.encode(fleet), content_type="application/json")
