"""Ticket trackers, and the tickets that are created in them."""

from typing import Any

from django.core.exceptions import ValidationError
from django.shortcuts import get_object_or_404
from django.urls import path
from django_filters import rest_framework as filters
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, serializers, status, viewsets
from rest_framework.decorators import action
from rest_framework.exceptions import NotFound
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.routers import SimpleRouter
from rest_framework.views import APIView

from ingest.models import Cluster
from reliability.alerts.targets import ROUTED_SUB_DOMAINS
from reliability.models import Incident, Ticket, Tracker
from reliability.tickets.requests import drop_ticket, request_ticket, retry_ticket, tickets_of
from reliability.trackers.configuration import (
    MAX_LABELS,
    REAL_KINDS,
    SETTINGS,
    checked_settings,
    remove_tracker,
    save_tracker,
    try_tracker,
)
from webapp.accounts.permissions import CanReviewOrReadFleet, IsAdmin, principal_of
from webapp.api.requests import validated
from webapp.api.sources import TrialSerializer


class TrackerSerializer(serializers.ModelSerializer[Tracker]):
    kind = serializers.CharField(help_text=", ".join(f"`{kind}`" for kind, _ in REAL_KINDS))
    cluster = serializers.SlugRelatedField(
        "name", queryset=Cluster.objects.all(), required=False, allow_null=True, help_text="Null for all real ones."
    )
    labels = serializers.ListField(child=serializers.CharField(), required=False, max_length=MAX_LABELS)
    extra_fields = serializers.DictField(required=False, help_text="Other fields that a Jira project requires.")
    sub_domains = serializers.ListField(
        child=serializers.ChoiceField(ROUTED_SUB_DOMAINS),
        required=False,
        max_length=10,
        help_text="Those that the rule covers. Empty: every incident with `is_failure`.",
    )
    enabled = serializers.BooleanField(source="on", default=True)

    class Meta:
        model = Tracker
        read_only_fields = ["id", "last_tried_at", "last_error"]
        fields = [*read_only_fields, *(name for name in SETTINGS if name != "on"), "enabled"]
        extra_kwargs = {
            "url": {"help_text": "The site's address, such as `https://github.com`. Redirects are not followed."},
            "project": {"help_text": "Jira's project key, GitHub's `OWNER/NAME` or GitLab's `GROUP/NAME`."},
            "username": {"help_text": "The account's e-mail address, for Jira Cloud."},
            "secret": {"write_only": True, "help_text": "It must be given again when `url` names another server."},
            "issue_type": {"help_text": "In Jira. Default: Task."},
            "automatic": {"help_text": "The rule: each new failure gets a ticket, with nobody asking."},
            "max_per_day": {"help_text": "The most tickets that the rule creates in 24 hours. Default: 20."},
        }

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        try:
            return checked_settings(self.instance if isinstance(self.instance, Tracker) else Tracker(), attrs)
        except ValidationError as error:
            raise serializers.ValidationError(error.message_dict) from None

    def create(self, validated_data: dict[str, Any]) -> Tracker:
        return self.update(Tracker(), validated_data)

    def update(self, instance: Tracker, validated_data: dict[str, Any]) -> Tracker:
        for name, value in validated_data.items():
            setattr(instance, name, value)
        save_tracker(principal_of(self.context["request"]), instance)
        return instance


class TrackerViewSet(viewsets.ModelViewSet[Tracker]):
    """The projects in Jira, GitHub or GitLab that take tickets. The token is never in an answer."""

    queryset = Tracker.objects.select_related("cluster")
    serializer_class = TrackerSerializer
    permission_classes = [IsAdmin]
    http_method_names = ["get", "post", "patch", "delete", "head", "options"]

    def perform_destroy(self, instance: Tracker) -> None:
        remove_tracker(principal_of(self.request), instance)

    @extend_schema(request=None, responses=TrialSerializer)
    @action(detail=True, methods=["post"])
    def test(self, request: Request, pk: str) -> Response:
        """Read the project with the token. Nothing is created."""
        return Response(try_tracker(self.get_object())._asdict())


class TrackedTicketSerializer(serializers.ModelSerializer[Ticket]):
    cluster = serializers.CharField(source="cluster.name")
    tracker = serializers.CharField(allow_null=True)
    status = serializers.CharField(help_text="waiting, failed, created or dropped.")
    url = serializers.CharField(allow_blank=True)
    error = serializers.CharField(allow_blank=True, help_text="Why the last try to create or update it failed.")

    class Meta:
        model = Ticket
        fields = ["id", "incident", "cluster", "tracker", "status", "key", "url", "closed", "automatic"]
        fields += ["requested_at", "error"]


class TicketFilter(filters.FilterSet):  # type: ignore[misc]
    cluster = filters.CharFilter("cluster__name")
    status = filters.ChoiceFilter(choices=Ticket.Status.choices)
    failing = filters.BooleanFilter(method="by_failure")

    def by_failure(self, tickets: Any, _name: str, failing: bool) -> Any:
        return tickets.exclude(error="") if failing else tickets.filter(error="")


class TicketViewSet(mixins.ListModelMixin, mixins.RetrieveModelMixin, viewsets.GenericViewSet[Ticket]):
    """The tickets that were asked for. `incidents/ID/ticket/` asks for one."""

    queryset = Ticket.objects.select_related("cluster", "tracker")
    serializer_class = TrackedTicketSerializer
    permission_classes = [CanReviewOrReadFleet]
    filter_backends = [filters.DjangoFilterBackend]
    filterset_class = TicketFilter

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def retry(self, request: Request, pk: str) -> Response:
        """Try again now what has failed. It never makes a second ticket."""
        retry_ticket(self.get_object())
        return self.retrieve(request)

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def drop(self, request: Request, pk: str) -> Response:
        """Give up creating it, or stop following it. The tracker is not told."""
        drop_ticket(principal_of(request), self.get_object())
        return self.retrieve(request)


class TrackerChoiceSerializer(serializers.Serializer[None]):
    tracker = serializers.SlugRelatedField(
        "name", queryset=Tracker.objects.all(), required=False, help_text="Its name, if the cluster has several."
    )


class IncidentTicketView(APIView):
    permission_classes = [CanReviewOrReadFleet]

    @extend_schema(responses=TrackedTicketSerializer)
    def get(self, request: Request, pk: int) -> Response:
        """The ticket that was asked for this incident, or for one that was merged into it."""
        incident = get_object_or_404(Incident, pk=pk)
        if not (tickets := tickets_of(incident.merged_into or incident)):
            raise NotFound("No ticket has been asked for.")
        return Response(TrackedTicketSerializer(tickets[0]).data)

    @extend_schema(request=TrackerChoiceSerializer, responses=dict.fromkeys((200, 202), TrackedTicketSerializer))
    def post(self, request: Request, pk: int) -> Response:
        """202: a worker will create it. 200: it was asked for before. 409: a person has linked another ticket."""
        incident, chosen = get_object_or_404(Incident, pk=pk), validated(TrackerChoiceSerializer, request.data)
        ticket, is_new = request_ticket(principal_of(request), incident, chosen.get("tracker"))
        code = status.HTTP_202_ACCEPTED if is_new else status.HTTP_200_OK
        return Response(TrackedTicketSerializer(ticket).data, code)


_router = SimpleRouter()
_router.register("trackers", TrackerViewSet, basename="api-tracker")
_router.register("tickets", TicketViewSet, basename="api-ticket")
urlpatterns = [*_router.urls, path("incidents/<int:pk>/ticket/", IncidentTicketView.as_view())]
