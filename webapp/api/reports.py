"""Reliability reports, and their schedule."""

from typing import Any

from django.http import HttpResponseBase
from django_filters import rest_framework as filters
from drf_spectacular.utils import OpenApiParameter, extend_schema, extend_schema_field
from rest_framework import mixins, serializers, status, viewsets
from rest_framework.decorators import action
from rest_framework.exceptions import NotFound
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from ingest.models import Cluster
from reliability.figures.scope import window_between
from reliability.models import Report, ReportSchedule
from reliability.reports import drafts
from reliability.reports.content import ReportContent, content_of
from reliability.reports.schedule import next_draft_at, schedules_of, set_schedule
from webapp.accounts.permissions import CanReviewOrReadFleet, principal_of
from webapp.api.fields import MaskingSerializer, masked
from webapp.api.policies import AnyFormat
from webapp.api.requests import cluster_named, validated
from webapp.api.schema import schema_of
from webapp.figures.formats import as_data
from webapp.reports.formats import FORMATS, download
from webapp.reports.layout import changes_since


class ReportSerializer(MaskingSerializer[Report]):
    masked = ("account",)
    cluster = serializers.CharField(source="cluster.name")
    status = serializers.CharField(help_text="`draft` or `published`.")
    commentary_version = serializers.CharField(help_text="It changes with the commentary.")

    class Meta:
        model = Report
        fields = [
            *("id", "cluster", "account", "issue", "status", "commentary", "commentary_version"),
            *("publish_at", "published_at", "published_by"),
        ]

    def get_fields(self) -> dict[str, Any]:
        ends = {"from": serializers.DateTimeField(source="start"), "to": serializers.DateTimeField(source="end")}
        return super().get_fields() | ends


@extend_schema_field(schema_of(ReportContent))
class ContentField(serializers.JSONField):
    pass


class WholeReportSerializer(ReportSerializer):
    content = ContentField(read_only=True)
    changes = serializers.ListField(
        child=serializers.CharField(), read_only=True, help_text="How the figures have changed since it was published."
    )

    class Meta(ReportSerializer.Meta):
        fields = [*ReportSerializer.Meta.fields, "content", "changes"]


class PeriodSerializer(serializers.Serializer[None]):
    cluster = serializers.SlugRelatedField("name", queryset=Cluster.objects.all())
    account = serializers.CharField(default="", allow_blank=True, help_text="To cover only this account's jobs.")
    to = serializers.CharField(default="", help_text="Not included. By default the end of today.")

    def get_fields(self) -> dict[str, Any]:
        return super().get_fields() | {
            "from": serializers.CharField(default="", help_text="By default a week earlier.")
        }


class SeenCommentarySerializer(serializers.Serializer[None]):
    commentary_version = serializers.CharField(
        default="", help_text="The version that you read. If the commentary has changed since, the answer is 409."
    )


class CommentarySerializer(SeenCommentarySerializer):
    commentary = serializers.CharField(allow_blank=True, help_text="Markdown.")


class ReportFilter(filters.FilterSet):  # type: ignore[misc]
    cluster = filters.CharFilter("cluster__name")
    account = filters.CharFilter()
    published = filters.BooleanFilter("published_at", "isnull", exclude=True)


_CREATED_OR_FOUND = {200: WholeReportSerializer, 201: WholeReportSerializer}


class ReportViewSet(mixins.ListModelMixin, viewsets.GenericViewSet[Report]):
    """A draft follows the facts. A published report is frozen, and a change to it is refused with 409."""

    queryset = Report.objects.select_related("cluster").defer("frozen")
    serializer_class = ReportSerializer
    permission_classes = [CanReviewOrReadFleet]
    content_negotiation_class = AnyFormat
    filterset_class = ReportFilter

    @extend_schema(
        parameters=[OpenApiParameter("format", enum=list(FORMATS))],
        responses={
            (200, one.media_type): WholeReportSerializer if name == "json" else str for name, one in FORMATS.items()
        },
    )
    def retrieve(self, request: Request, pk: str) -> HttpResponseBase:
        if (format := request.query_params.get("format", "json")) not in FORMATS:
            raise NotFound(f"`format` is one of {', '.join(FORMATS)}.")
        return _report_response(self.get_object()) if format == "json" else download(request, self.get_object(), format)

    @extend_schema(request=PeriodSerializer, responses=_CREATED_OR_FOUND)
    def create(self, request: Request) -> Response:
        """Draft the report of any period. If it has one, the answer is 200 and its newest issue."""
        asked = validated(PeriodSerializer, request.data)
        window = window_between(asked["from"], asked["to"], asked["cluster"].zone)
        account = drafts.known_account(asked["cluster"], asked["account"])
        return _report_response(*drafts.draft(principal_of(request), asked["cluster"], window, account))

    @extend_schema(request=CommentarySerializer, responses=WholeReportSerializer)
    def partial_update(self, request: Request, pk: str) -> Response:
        report, asked = self.get_object(), validated(CommentarySerializer, request.data)
        drafts.comment(principal_of(request), report, asked["commentary"], asked["commentary_version"])
        return _report_response(report)

    @extend_schema(parameters=[SeenCommentarySerializer])
    def destroy(self, request: Request, pk: str) -> Response:
        """Discard a draft."""
        drafts.discard(principal_of(request), self.get_object(), request.query_params.get("commentary_version", ""))
        return Response(status=status.HTTP_204_NO_CONTENT)

    @extend_schema(request=SeenCommentarySerializer, responses=WholeReportSerializer)
    @action(detail=True, methods=["post"])
    def publish(self, request: Request, pk: str) -> Response:
        """Freeze it, and send it to the targets that take reports."""
        report, seen = self.get_object(), validated(SeenCommentarySerializer, request.data)["commentary_version"]
        drafts.publish(principal_of(request), report, seen=seen)
        return _report_response(report)

    @extend_schema(request=None, responses=_CREATED_OR_FOUND)
    @action(detail=True, methods=["post"])
    def reissue(self, request: Request, pk: str) -> Response:
        """Draft the period's next issue. If there is a draft already, the answer is 200 and that one."""
        return _report_response(*drafts.reissue(principal_of(request), self.get_object()))


def _report_response(report: Report, is_new: bool = False) -> Response:
    content = content_of(report)
    data = {
        **ReportSerializer(report).data,
        "content": as_data(content),
        "changes": masked(changes_since(report, content)),
    }
    return Response(data, status.HTTP_201_CREATED if is_new else status.HTTP_200_OK)


class ReportScheduleSerializer(serializers.Serializer[Any]):
    mode = serializers.ChoiceField(ReportSchedule.Mode.choices)
    accounts = serializers.ListField(
        child=serializers.CharField(),
        required=False,
        help_text="Each also gets a weekly report of its own. If this is left out, they stay as they are.",
    )
    next_draft_at = serializers.DateTimeField(read_only=True, allow_null=True)


class ReportScheduleView(APIView):
    permission_classes = [CanReviewOrReadFleet]
    serializer_class = ReportScheduleSerializer

    def get(self, request: Request, name: str) -> Response:
        return _schedule(*schedules_of([cluster_named(name)]))

    def put(self, request: Request, name: str) -> Response:
        cluster, asked = cluster_named(name), validated(self.serializer_class, request.data)
        set_schedule(principal_of(request), cluster, asked["mode"], asked.get("accounts"))
        return _schedule(*schedules_of([cluster]))


def _schedule(schedule: ReportSchedule) -> Response:
    due = None if schedule.mode == ReportSchedule.Mode.OFF else next_draft_at(schedule)
    shown = {"mode": schedule.mode, "accounts": masked(schedule.accounts), "next_draft_at": due}
    return Response(ReportScheduleSerializer(shown).data)
