"""Signed webhooks, their delivery log, and the events' part of the OpenAPI schema."""

from typing import Any

import msgspec
from django_filters import rest_framework as filters
from drf_spectacular.utils import extend_schema, extend_schema_field
from rest_framework import serializers, status, viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from ingest.models import Cluster
from reliability.filters import IdFilter
from reliability.models import EventType, Webhook, WebhookDelivery
from reliability.webhooks.configuration import new_secret, remove_webhook, save_webhook, validate_secret, validate_url
from reliability.webhooks.deliveries import Try, resend, send_trial
from reliability.webhooks.events import AttemptEvent, IncidentEvent, TrialEvent
from webapp.accounts.permissions import IsAdmin, principal_of
from webapp.api.schema import schema_of
from webapp.api.sources import TrialSerializer

_SHAPES = {"attempt": schema_of(AttemptEvent), "incident": schema_of(IncidentEvent), "webhook": schema_of(TrialEvent)}
_HEADERS = {
    "webhook-id": "The event's `id`. It is the same in every retry and after Resend, so drop one that you have seen.",
    "webhook-timestamp": "When this try was made, in epoch seconds.",
    "webhook-signature": "As Standard Webhooks defines it. For a day after the secret changes, there are two.",
}


def add_events(result: dict[str, Any], **_: object) -> dict[str, Any]:
    """What Firstfault sends, as OpenAPI's `webhooks`."""
    headers = [
        {"name": name, "in": "header", "required": True, "description": about, "schema": {"type": "string"}}
        for name, about in _HEADERS.items()
    ]
    answers = {
        "2XX": {"description": "It is accepted."},
        "410": {"description": "The webhook is switched off."},
        "default": {"description": "It is tried again for three days, and no sooner than `Retry-After` says."},
    }
    result["webhooks"] = {
        kind: {
            "post": {
                "summary": summary,
                "parameters": headers,
                "requestBody": {"content": {"application/json": {"schema": _SHAPES[kind.partition(".")[0]]}}},
                "responses": answers,
            }
        }
        for kind, summary in (*EventType.choices, ("webhook.test", "An admin asked for a test"))
    }
    return result


class WebhookSerializer(serializers.ModelSerializer[Webhook]):
    url = serializers.CharField(write_only=True, validators=[validate_url], help_text="It is never in an answer.")
    secret = serializers.CharField(
        write_only=True,
        required=False,
        validators=[validate_secret],
        help_text="`whsec_` and 24 to 64 bytes in base64. The one that it replaces also signs for a day.",
    )
    events = serializers.ListField(
        child=serializers.ChoiceField(EventType.choices),
        required=False,
        allow_empty=False,
        max_length=20,
        help_text="Left out, all of them.",
    )
    cluster = serializers.SlugRelatedField(
        "name", queryset=Cluster.objects.all(), required=False, allow_null=True, help_text="Null for all real ones."
    )
    enabled = serializers.BooleanField(source="on", default=True)

    class Meta:
        model = Webhook
        read_only_fields = ["id", "off_because", "last_tried_at", "last_error"]
        fields = [*read_only_fields, "name", "url", "secret", "events", "cluster", "enabled"]

    def create(self, validated_data: dict[str, Any]) -> Webhook:
        fields = {"events": EventType.values} | validated_data
        return save_webhook(principal_of(self.context["request"]), None, fields)[0]

    def update(self, instance: Webhook, validated_data: dict[str, Any]) -> Webhook:
        return save_webhook(principal_of(self.context["request"]), instance.pk, validated_data)[0]


class WebhookWithSecretSerializer(WebhookSerializer):
    secret = serializers.CharField(allow_null=True, help_text="It is never shown again. Null if you gave it.")


class ResentSerializer(serializers.Serializer[None]):
    resent = serializers.IntegerField()


class WebhookViewSet(viewsets.ModelViewSet[Webhook]):
    """The programs that get signed events. This schema's `webhooks` describes those."""

    queryset = Webhook.objects.select_related("cluster")
    serializer_class = WebhookSerializer
    permission_classes = [IsAdmin]
    http_method_names = ["get", "post", "patch", "delete", "head", "options"]

    @extend_schema(responses={201: WebhookWithSecretSerializer})
    def create(self, request: Request, *args: Any, **kwargs: Any) -> Response:
        """Without a `secret`, one is made, and this answer alone holds it."""
        serializer = self.get_serializer(data=request.data)
        serializer.is_valid(raise_exception=True)
        made = None if "secret" in serializer.validated_data else new_secret()
        serializer.save(**{"secret": made} if made else {})
        return Response({**serializer.data, "secret": made}, status.HTTP_201_CREATED)

    def perform_destroy(self, instance: Webhook) -> None:
        remove_webhook(principal_of(self.request), instance)

    @extend_schema(request=None, responses=WebhookWithSecretSerializer)
    @action(detail=True, methods=["post"])
    def secret(self, request: Request, pk: str) -> Response:
        """Make a new secret. The old one also signs for a day."""
        webhook, _ = save_webhook(principal_of(request), self.get_object().pk, {"secret": new_secret()})
        return Response(WebhookWithSecretSerializer(webhook).data)

    @extend_schema(request=None, responses=TrialSerializer)
    @action(detail=True, methods=["post"])
    def test(self, request: Request, pk: str) -> Response:
        """Send it a `webhook.test` event at once."""
        error = send_trial(self.get_object())
        return Response({"ok": not error, "message": error or "The test event was accepted."})

    @extend_schema(request=None, responses={202: ResentSerializer, 409: None})
    @action(detail=True, methods=["post"])
    def resend(self, request: Request, pk: str) -> Response:
        """Resend all its deliveries that have failed for good."""
        webhook = self.get_object()
        count = resend(principal_of(request), webhook, webhook.deliveries.filter(status=WebhookDelivery.Status.FAILED))
        return Response({"resent": count}, status.HTTP_202_ACCEPTED)


@extend_schema_field({"oneOf": [_SHAPES["attempt"], _SHAPES["incident"]]})
class EventField(serializers.JSONField):
    def to_representation(self, value: Any) -> Any:
        return msgspec.json.decode(value)


@extend_schema_field({"type": "array", "items": schema_of(Try)})
class TriesField(serializers.JSONField):
    pass


class WebhookDeliverySerializer(serializers.ModelSerializer[WebhookDelivery]):
    cluster = serializers.CharField(source="cluster.name")
    event = EventField(source="body")
    tries = TriesField(help_text="The newest 30, oldest first. `status` is null if the receiver did not answer.")

    class Meta:
        model = WebhookDelivery
        fields = ["id", "webhook", "cluster", "created_at", "status", "error", "next_try_at", "tries", "event"]


class WebhookDeliveryFilter(filters.FilterSet):  # type: ignore[misc]
    webhook = IdFilter()
    cluster = filters.CharFilter("cluster__name")
    event = filters.CharFilter("event_id", help_text="An event's id.")
    type = filters.ChoiceFilter(choices=EventType.choices)
    status = filters.ChoiceFilter(choices=WebhookDelivery.Status.choices)


class WebhookDeliveryViewSet(viewsets.ReadOnlyModelViewSet[WebhookDelivery]):
    """Each event for each webhook in the last 30 days, and what became of it."""

    queryset = WebhookDelivery.objects.select_related("cluster")
    serializer_class = WebhookDeliverySerializer
    permission_classes = [IsAdmin]
    filterset_class = WebhookDeliveryFilter

    @extend_schema(request=None, responses={202: WebhookDeliverySerializer, 409: None}, filters=False)
    @action(detail=True, methods=["post"])
    def resend(self, request: Request, pk: str) -> Response:
        """Send it again, with the same id and body."""
        delivery = self.get_object()
        resend(principal_of(request), delivery.webhook, WebhookDelivery.objects.filter(pk=delivery.pk))
        return Response(self.get_serializer(self.get_object()).data, status.HTTP_202_ACCEPTED)
