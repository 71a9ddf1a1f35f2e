"""Runs: the attempts that continue one training."""

from functools import cached_property

from django.db.models import QuerySet
from drf_spectacular.utils import OpenApiParameter, extend_schema, extend_schema_view
from rest_framework import mixins, serializers, viewsets
from rest_framework.exceptions import NotFound
from rest_framework.request import Request
from rest_framework.response import Response

from reliability.filters import RunFilter
from reliability.models import Run
from reliability.runs.queries import RUN_ORDERS, RunDetail, ranked, runs_during
from webapp.accounts.permissions import CanRead, principal_of
from webapp.api.fields import MaskingSerializer
from webapp.api.policies import DescendingPagination, IdPagination
from webapp.api.reliability import SCOPE, WINDOW
from webapp.api.requests import requested_cluster, validated
from webapp.api.schema import schema_of
from webapp.api.search import SearchBackend, SearchedList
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


class RunOrder(serializers.Serializer[None]):
    ordering = serializers.ChoiceField(
        list(RUN_ORDERS), required=False, allow_blank=True, help_text="By default by id."
    )


@extend_schema_view(list=extend_schema(parameters=[*WINDOW, *SCOPE, RunOrder]))
class RunViewSet(SearchedList, mixins.ListModelMixin, viewsets.GenericViewSet[Run]):
    """The runs that were under way in a window. With `q` and no window, those of all time."""

    queryset = Run.objects.none()
    serializer_class = RunSerializer
    permission_classes = [CanRead]
    filter_backends = [SearchBackend]
    filterset_class = RunFilter
    lookup_value_regex = r"[0-9]{1,18}"

    @cached_property
    def paginator(self) -> IdPagination:
        return DescendingPagination("rank") if self.request.query_params.get("ordering") else IdPagination()

    def get_queryset(self) -> QuerySet[Run]:
        query = self.request.query_params
        question = FigureParameters(query, principal_of(self.request))
        cluster = requested_cluster(question.cluster_name)
        runs = runs_during(cluster, None if question.searches_all_time else question.window(cluster), question.scope)
        return ranked(runs, order) if (order := validated(RunOrder, query).get("ordering")) else runs

    @extend_schema(
        parameters=[OpenApiParameter("id", int, "path", description="The id of any of its attempts.")],
        responses={200: schema_of(RunDetail)},
    )
    def retrieve(self, request: Request, pk: str) -> Response:
        """One run, with its attempts, where its time went, and advice on its checkpoint interval."""
        if not (found := visible_run(int(pk), principal_of(request))):
            raise NotFound("This attempt is in no run: it shows no progress, and no other attempt is tied to it.")
        return Response(as_data(found[1]))
