"""Alert targets, silences, and the messages that were sent."""

from typing import Any

from django.db.models import QuerySet
from django.utils import timezone
from django_filters import rest_framework as filters
from drf_spectacular.utils import extend_schema, extend_schema_field
from rest_framework import mixins, serializers, viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from attribution.hostlist import fold_hosts
from ingest.models import Cluster
from reliability.alerts.targets import ROUTED_SUB_DOMAINS, end_silence, remove_target, save_target, silence
from reliability.filters import IdFilter
from reliability.models import AlertTarget, Message, Silence
from reliability.owners.addresses import validate_name, validate_pattern
from reliability.owners.advice import OwnerAdvice
from webapp.accounts.permissions import CanReadFleet, CanReviewOrReadFleet, IsAdmin, principal_of
from webapp.api.fields import masked
from webapp.api.schema import schema_of
from webapp.api.sources import TrialSerializer
from webapp.notifications.targets import check_purpose, send_trial, service_at


def _names(plural: str) -> serializers.ListField:
    return serializers.ListField(
        child=serializers.CharField(max_length=150, validators=[validate_name]),
        required=False,
        max_length=1000,
        help_text=f"Only the jobs of these {plural} raise alerts or send their owners mail. Empty for all.",
    )


class AlertTargetSerializer(serializers.ModelSerializer[AlertTarget]):
    url = serializers.CharField(
        write_only=True, help_text="A webhook's https:// address, or an Apprise URL. It is never in an answer."
    )
    events = serializers.ListField(
        child=serializers.ChoiceField(AlertTarget.Event.choices),
        max_length=10,
        help_text="It may be empty if `mails_owners` is true.",
    )
    cluster = serializers.SlugRelatedField(
        "name", queryset=Cluster.objects.all(), required=False, allow_null=True, help_text="Null for all real ones."
    )
    sub_domains = serializers.ListField(
        child=serializers.ChoiceField(ROUTED_SUB_DOMAINS), required=False, max_length=10
    )
    users = _names("users")
    accounts = _names("accounts")
    partitions = _names("partitions")
    address_pattern = serializers.CharField(
        required=False,
        allow_blank=True,
        max_length=200,
        validators=[validate_pattern],
        help_text="Such as `{user}@example.org`, for the users that `owner-addresses/` does not list.",
    )
    enabled = serializers.BooleanField(source="on", default=True)

    class Meta:
        model = AlertTarget
        read_only_fields = ["id", "service", "last_tried_at", "last_error"]
        fields = [*read_only_fields, "name", "url", "events", "cluster", "sub_domains", "min_gpus", "enabled"]
        fields += ["users", "accounts", "partitions", "mails_owners", "address_pattern", "max_per_owner"]
        extra_kwargs = {
            "min_gpus": {"max_value": 10**9},
            "mails_owners": {"help_text": "Its SMTP server also carries a message to each job's owner."},
            "max_per_owner": {"help_text": "The most messages that one owner gets in an hour."},
        }

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        return attrs | ({"service": service_at(attrs["url"])} if "url" in attrs else {})

    def create(self, validated_data: dict[str, Any]) -> AlertTarget:
        return self.update(AlertTarget(), validated_data)

    def update(self, instance: AlertTarget, validated_data: dict[str, Any]) -> AlertTarget:
        for name, value in validated_data.items():
            setattr(instance, name, value)
        check_purpose(instance)
        save_target(principal_of(self.context["request"]), instance)
        return instance


class AlertTargetViewSet(viewsets.ModelViewSet[AlertTarget]):
    """Who gets alerts and reports."""

    queryset = AlertTarget.objects.select_related("cluster")
    serializer_class = AlertTargetSerializer
    permission_classes = [IsAdmin]
    http_method_names = ["get", "post", "patch", "delete", "head", "options"]

    def perform_destroy(self, instance: AlertTarget) -> None:
        remove_target(principal_of(self.request), instance)

    @extend_schema(request=None, responses=TrialSerializer)
    @action(detail=True, methods=["post"])
    def test(self, request: Request, pk: str) -> Response:
        """Send it a test message at once."""
        error = send_trial(self.get_object())
        return Response({"ok": not error, "message": error or "The test message was accepted."})


class HostListField(serializers.CharField):
    def to_representation(self, value: Any) -> str:
        return str(masked(fold_hosts(value)))


class SilenceSerializer(serializers.ModelSerializer[Silence]):
    cluster = serializers.SlugRelatedField("name", queryset=Cluster.objects.all())
    nodes = HostListField(required=False, allow_blank=True, help_text="A host list. Empty for any.")
    sub_domain = serializers.ChoiceField(ROUTED_SUB_DOMAINS, required=False, allow_blank=True)
    hours = serializers.FloatField(write_only=True)

    class Meta:
        model = Silence
        read_only_fields = ["id", "author", "start", "end"]
        fields = [*read_only_fields, "cluster", "nodes", "sub_domain", "hours", "reason"]

    def create(self, validated_data: dict[str, Any]) -> Silence:
        return silence(principal_of(self.context["request"]), **validated_data)


class SilenceViewSet(mixins.CreateModelMixin, mixins.DestroyModelMixin, viewsets.ReadOnlyModelViewSet[Silence]):
    """Those in force. Deleting one ends it."""

    queryset = Silence.objects.select_related("cluster")
    serializer_class = SilenceSerializer
    permission_classes = [CanReviewOrReadFleet]

    def get_queryset(self) -> QuerySet[Silence]:
        return super().get_queryset().filter(end__gt=timezone.now())

    def perform_destroy(self, instance: Silence) -> None:
        end_silence(principal_of(self.request), instance)


@extend_schema_field({"oneOf": [schema_of(OwnerAdvice), {"type": "null"}]})
class OwnerAdviceField(serializers.JSONField):
    pass


class MessageSerializer(serializers.ModelSerializer[Message]):
    advice = OwnerAdviceField(help_text="What a job's owner was told. Null for an alert or a report.")
    target = serializers.CharField(source="target.name")
    cluster = serializers.CharField(source="cluster.name")

    class Meta:
        model = Message
        fields = ["id", "target", "cluster", "report", "title", "status", "tries", "error", "created_at", "sent_at"]
        fields += ["advice"]


class MessageFilter(filters.FilterSet):  # type: ignore[misc]
    cluster = filters.CharFilter("cluster__name")
    report = IdFilter()
    owner = filters.CharFilter("notice__user", help_text="The mail to this user.")
    status = filters.ChoiceFilter(choices=Message.Status.choices)


class MessageViewSet(mixins.ListModelMixin, viewsets.GenericViewSet[Message]):
    """Each delivery of an alert, a report or mail to a job's owner, and what became of it."""

    queryset = Message.objects.select_related("target", "cluster")
    serializer_class = MessageSerializer
    permission_classes = [CanReadFleet]
    filterset_class = MessageFilter
