"""Nodes' versions over time, and the cohorts and upgrades that fail more than the rest."""

from typing import Any

import msgspec
from drf_spectacular.utils import extend_schema
from msgspec import Struct
from rest_framework import serializers
from rest_framework.generics import GenericAPIView, get_object_or_404
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from ingest.models import Node
from reliability.figures.scope import last_days
from reliability.fleet.cohort_exposure import DEFAULT_DAYS, ClusterCohorts
from reliability.fleet.cohorts import CohortComparison, CohortKey, CohortKind
from reliability.metrics.intervals import utc_datetime
from reliability.models import Incident
from reliability.nodes.versions import NodeVersion, versions_of
from webapp.accounts.permissions import CanReadFleet, principal_of
from webapp.api.reliability import WINDOW
from webapp.api.requests import requested_cluster, validated
from webapp.api.schema import schema_of
from webapp.figures.parameters import FigureParameters
from webapp.figures.windows import last_day_shown


class NodeVersions(Struct):
    results: list[NodeVersion]


class NodeVersionsView(APIView):
    permission_classes = [CanReadFleet]

    @extend_schema(responses={200: schema_of(NodeVersions)})
    def get(self, request: Request, pk: int) -> Response:
        """The node's driver, GPU firmware, kernel and GPU model over time."""
        return Response(msgspec.to_builtins(NodeVersions(versions_of(get_object_or_404(Node, pk=pk)))))


class CohortsView(APIView):
    permission_classes = [CanReadFleet]

    @extend_schema(parameters=WINDOW, responses={200: schema_of(CohortComparison)})
    def get(self, request: Request) -> Response:
        """Each cohort's rate of failure beside the rest's, and each upgrade's. By default, of the last 13 weeks."""
        return Response(msgspec.to_builtins(_cohorts(request).compare()))


class CohortQuery(serializers.Serializer[None]):
    kind = serializers.ChoiceField(list(map(str, CohortKind)), required=False)
    value = serializers.CharField(required=False)
    previous = serializers.CharField(default="", allow_blank=True, help_text="For an upgrade.")
    rest = serializers.BooleanField(default=False, help_text="Those of `rest_failures`, and not of `failures`.")

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        if ("kind" in attrs) != ("value" in attrs):
            raise serializers.ValidationError("A cohort is named by both `kind` and `value`.")
        return attrs


class CohortIncidentSerializer(serializers.ModelSerializer[Incident]):
    node = serializers.CharField(source="node_list")

    class Meta:
        model = Incident
        fields = ["id", "start", "node", "title", "sub_domain", "cause", "gpu_hours_lost"]


class CohortIncidentsView(GenericAPIView[Incident]):
    permission_classes = [CanReadFleet]
    queryset = Incident.objects.none()

    @extend_schema(parameters=[*WINDOW, CohortQuery], responses=CohortIncidentSerializer(many=True))
    def get(self, request: Request) -> Response:
        """The incidents that add up to one of a cohort's counts. With no cohort, all that were compared."""
        asked = validated(CohortQuery, request.query_params)
        key = CohortKey(CohortKind(asked["kind"]), asked["value"], asked["previous"]) if "kind" in asked else None
        page = self.paginate_queryset(_cohorts(request).incidents(key, of_rest=asked["rest"]))
        return self.get_paginated_response(CohortIncidentSerializer(page, many=True).data)


def _cohorts(request: Request) -> ClusterCohorts:
    question = FigureParameters(request.query_params, principal_of(request))
    cluster = requested_cluster(question.cluster_name)
    window = question.window(cluster, last_days(DEFAULT_DAYS, cluster.zone, last_day_shown(cluster)))
    return ClusterCohorts(cluster, utc_datetime(window.start), utc_datetime(window.end))
