"""Runs: the attempts that continue one training."""

from django.db.models import QuerySet
from drf_spectacular.utils import OpenApiParameter, extend_schema, extend_schema_view
from rest_framework import mixins, viewsets
from rest_framework.exceptions import NotFound
from rest_framework.request import Request
from rest_framework.response import Response

from reliability.models import Run
from reliability.runs.queries import RunDetail, runs_during
from webapp.accounts.permissions import CanRead, principal_of
from webapp.api.fields import MaskingSerializer
from webapp.api.reliability import SCOPE, WINDOW
from webapp.api.requests import requested_cluster
from webapp.api.schema import schema_of
from webapp.figures.formats import as_data
from webapp.figures.parameters import FigureParameters, visible_run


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
