"""The reliability figures, and their targets."""

import time
from typing import Any

from drf_spectacular.utils import OpenApiParameter, extend_schema
from msgspec import structs
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from reliability.figures.comparison import compare
from reliability.figures.node_advice import NodeAdvice, advise_on_nodes, history_until
from reliability.figures.query import GROUPINGS, PLACE_GROUPINGS
from reliability.figures.scope import NO_NAME
from reliability.figures.targets import set_targets, targets_of
from reliability.figures.types import Figures, Targets
from reliability.metrics.intervals import Grain
from reliability.models import ReliabilityTargets
from webapp.accounts.permissions import CanRead, CanReadFleet, IsAdminOrReadOnly, principal_of
from webapp.api.requests import cluster_named, requested_cluster, validated
from webapp.api.schema import schema_of
from webapp.figures.formats import as_data
from webapp.figures.parameters import FigureParameters

WINDOW = [
    OpenApiParameter("cluster", description="It may be left out while there is only one."),
    OpenApiParameter("from", description="Included. ISO 8601; in the cluster's zone if it names none."),
    OpenApiParameter("to", description="Not included. By default the end of today, and `from` a week earlier."),
]
SCOPE = [
    *(
        OpenApiParameter(name, description=f"`{NO_NAME}` selects the jobs that have none.")
        for name in ("partition", "account", "user")
    ),
    OpenApiParameter("size", int, description="Jobs of the same class as one with this many GPUs."),
]
PLACE = [
    OpenApiParameter(
        name, description=f"Its nodes, and what their faults cost jobs. `{NO_NAME}` selects those in none."
    )
    for name in PLACE_GROUPINGS
]
SUB_DOMAIN = OpenApiParameter("sub_domain", description="Count only its failures and losses.")


class ReliabilityView(APIView):
    permission_classes = [CanRead]

    @extend_schema(
        parameters=[
            *WINDOW,
            *SCOPE,
            *PLACE,
            SUB_DOMAIN,
            OpenApiParameter("every", enum=[grain.value for grain in Grain], description="Fills `trend`."),
            OpenApiParameter("by", enum=GROUPINGS, description="Fills `groups`, or for a rack or block `places`."),
            OpenApiParameter("compare", enum=["previous"], description="Fills `comparison`."),
        ],
        responses={200: schema_of(Figures)},
    )
    def get(self, request: Request) -> Response:
        """What `firstfault report --format json` prints. A limited viewer gets the figures of its own jobs."""
        question = FigureParameters(request.query_params, principal_of(request))
        metrics_query = question.metrics_query(requested_cluster(question.cluster_name))
        figures = metrics_query.figures(question.grain, question.checked_by())
        return Response(
            as_data(structs.replace(figures, comparison=compare(metrics_query) if question.compare else None))
        )


class ReliabilityTargetsSerializer(serializers.ModelSerializer[Any]):
    class Meta:
        model = ReliabilityTargets
        fields = Targets.__struct_fields__


class ReliabilityTargetsView(APIView):
    """The cluster's targets. Null means none, and a PUT removes those that it leaves out."""

    permission_classes = [IsAdminOrReadOnly]
    serializer_class = ReliabilityTargetsSerializer

    def get(self, request: Request, name: str) -> Response:
        return Response(as_data(targets_of(cluster_named(name))))

    def put(self, request: Request, name: str) -> Response:
        set_targets(
            principal_of(request), cluster_named(name), Targets(**validated(self.serializer_class, request.data))
        )
        return self.get(request, name)


class NodeAdviceView(APIView):
    permission_classes = [CanReadFleet]

    @extend_schema(parameters=WINDOW, responses={200: schema_of(NodeAdvice)})
    def get(self, request: Request) -> Response:
        """Repeat offenders, nodes on probation, and repairs that did not hold. By default, of the last 90 days."""
        principal = principal_of(request)
        question = FigureParameters(request.query_params, principal)
        cluster = requested_cluster(question.cluster_name)
        window = question.window(cluster, history_until(time.time()))
        return Response(as_data(advise_on_nodes(cluster, window)))
