"""The reliability figures, and the runs behind them."""

import time

from django.db.models import QuerySet
from drf_spectacular.utils import OpenApiParameter, extend_schema, extend_schema_view
from rest_framework import mixins, viewsets
from rest_framework.exceptions import NotFound
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from reliability.figures.node_advice import NodeAdvice, advise_on_nodes, history_until
from reliability.figures.query import GROUPINGS
from reliability.figures.types import Figures
from reliability.metrics.intervals import Grain
from reliability.models import Run
from reliability.runs.queries import RunDetail, runs_during
from webapp.accounts.permissions import CanRead, CanReadFleet, principal_of
from webapp.api.fields import MaskingSerializer
from webapp.api.requests import requested_cluster
from webapp.api.schema import schema_of
from webapp.figures.formats import as_data
from webapp.figures.parameters import FigureParameters, visible_run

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


class RunSerializer(MaskingSerializer[Run]):
    masked = ("name", "user", "account", "partition")

    class Meta:
        model = Run
        fields = [
            *("id", "name", "user", "account", "partition", "gpus", "start", "end", "running", "attempt_count"),
            *("goodput", "gpu_hours_lost"),
        ]
        read_only_fields = fields


@extend_schema_view(list=extend_schema(parameters=[*WINDOW, *SCOPE]))
class RunViewSet(mixins.ListModelMixin, viewsets.GenericViewSet[Run]):
    """The runs that were under way in a window."""

    queryset = Run.objects.none()
    serializer_class = RunSerializer
    permission_classes = [CanRead]
    lookup_value_regex = r"[0-9]{1,18}"

    def get_queryset(self) -> QuerySet[Run]:
        question = FigureParameters(self.request.query_params, principal_of(self.request))
        cluster = requested_cluster(question.cluster_name)
        return runs_during(cluster, question.window(cluster), question.scope)

    @extend_schema(
        parameters=[OpenApiParameter("id", int, "path", description="The id of any of its attempts.")],
        responses={200: schema_of(RunDetail)},
    )
    def retrieve(self, request: Request, pk: str) -> Response:
        """One run, with its attempts, where its time went, and advice on its checkpoint interval."""
        if not (found := visible_run(int(pk), principal_of(request))):
            raise NotFound("This attempt is in no run: it shows no progress, and no other attempt is tied to it.")
        return Response(as_data(found[1]))
