"""The reliability figures."""

import time

from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from reliability.figures.node_advice import NodeAdvice, advise_on_nodes, history_until
from reliability.figures.query import GROUPINGS
from reliability.figures.types import Figures
from reliability.metrics.intervals import Grain
from webapp.accounts.permissions import CanRead, CanReadFleet, principal_of
from webapp.api.requests import requested_cluster
from webapp.api.schema import schema_of
from webapp.figures.formats import as_data
from webapp.figures.parameters import FigureParameters

WINDOW = [
    OpenApiParameter("cluster", description="It may be left out while there is only one."),
    OpenApiParameter("from", description="Included. ISO 8601; in the cluster's zone if it names none."),
    OpenApiParameter("to", description="Not included. By default the end of today, and `from` a week earlier."),
]
SCOPE = [
    *(OpenApiParameter(name) for name in ("partition", "account", "user")),
    OpenApiParameter("size", int, description="Jobs of the same class as one with this many GPUs."),
]


class ReliabilityView(APIView):
    permission_classes = [CanRead]

    @extend_schema(
        parameters=[
            *WINDOW,
            *SCOPE,
            OpenApiParameter("sub_domain", description="Count only its failures and losses."),
            OpenApiParameter("every", enum=[grain.value for grain in Grain], description="Fills `trend`."),
            OpenApiParameter("by", enum=GROUPINGS, description="Fills `groups`."),
        ],
        responses={200: schema_of(Figures)},
    )
    def get(self, request: Request) -> Response:
        """What `firstfault report --format json` prints. A limited viewer gets the figures of its own jobs."""
        question = FigureParameters(request.query_params, principal_of(request))
        metrics_query = question.metrics_query(requested_cluster(question.cluster_name))
        return Response(as_data(metrics_query.figures(question.grain, question.by)))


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
