"""Outages, what reviewers do to them, and the patterns that class them."""

from collections.abc import Callable
from typing import Any, TypeVar

from django.shortcuts import get_object_or_404
from django.utils.decorators import method_decorator
from django_filters import rest_framework as filters
from drf_spectacular.utils import extend_schema
from rest_framework import serializers, status, viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from attribution.masking import sanitize
from ingest.models import Cluster, NodeState
from reliability.filters import OutageFilter, node_states_during
from reliability.models import Outage, ReasonPattern
from reliability.outages import review
from reliability.outages.classifier import built_in_patterns
from reliability.outages.site_patterns import OutageChange, Preview, delete_pattern, preview, save_pattern
from reliability.review.validation import MAX_TEXT_LENGTH
from webapp.accounts.permissions import CanReviewOrReadFleet, principal_of
from webapp.api.changes import as_one_change
from webapp.api.fields import IdField
from webapp.api.policies import IdPagination
from webapp.api.requests import validated

Call = TypeVar("Call", bound=Callable[..., Response])


class OutageSerializer(serializers.ModelSerializer[Outage]):
    cluster = serializers.CharField(source="cluster.name")
    node = serializers.CharField(source="node.name")
    node_id = serializers.IntegerField()
    kind = serializers.CharField(help_text="fault, planned or neither: a reviewer's word, else `recorded_kind`.")
    recorded_kind = serializers.CharField()
    sub_domain = serializers.CharField(source="effective_sub_domain")
    cause = serializers.CharField(source="effective_cause")
    origins = serializers.ListField(child=serializers.CharField())
    overridden = serializers.BooleanField()
    incident = serializers.IntegerField(source="incident_id", allow_null=True, required=False)

    class Meta:
        model = Outage
        fields = [
            *("id", "cluster", "node", "node_id", "start", "end", "kind", "reason", "sub_domain", "cause", "gpus"),
            *("incident", "recorded_kind", "basis", "origins", "overridden", "edited"),
        ]


class OutageRecordSerializer(serializers.ModelSerializer[NodeState]):
    reason = serializers.SerializerMethodField()
    log = serializers.IntegerField(source="stream_id", allow_null=True)

    class Meta:
        model = NodeState
        fields = ["origin", "start", "end", "state", "reason", "who", "planned", "log", "line"]

    def get_reason(self, record: NodeState) -> str:
        return sanitize(record.reason)


class NewOutagesSerializer(serializers.Serializer[None]):
    cluster = serializers.SlugRelatedField("name", queryset=Cluster.objects.all())
    nodes = serializers.CharField(max_length=MAX_TEXT_LENGTH, help_text="A name or a host list.")
    start = serializers.DateTimeField()
    end = serializers.DateTimeField(default=None, allow_null=True)
    kind = serializers.ChoiceField(Outage.Kind.choices, default=Outage.Kind.FAULT)
    reason = serializers.CharField()


class OutageChangeSerializer(serializers.Serializer[None]):
    ids = serializers.ListField(child=IdField(), allow_empty=False)
    reason = serializers.CharField(help_text="Why, for the audit trail.")


class OutageClassSerializer(OutageChangeSerializer):
    kind = serializers.ChoiceField(Outage.Kind.choices)
    sub_domain = serializers.CharField(default="", allow_blank=True)
    cause = serializers.CharField(default="", allow_blank=True, max_length=100)


class OutageCorrectionSerializer(OutageChangeSerializer):
    start = serializers.DateTimeField(required=False)
    end = serializers.DateTimeField(required=False, allow_null=True, help_text="Null reopens it.")
    outage_reason = serializers.CharField(default="", allow_blank=True, help_text="In place of the recorded one.")


def _change(serializer: type[serializers.Serializer[None]], code: int = status.HTTP_200_OK) -> Callable[[Call], Call]:
    return extend_schema(request=serializer, responses={code: OutageSerializer(many=True)}, filters=False)


class OutageViewSet(viewsets.ReadOnlyModelViewSet[Outage]):
    """Intervals in which a node could not take work. A change answers with those of its outages that still stand."""

    queryset = Outage.objects.select_related("cluster", "node", "override", "grouping")
    serializer_class = OutageSerializer
    permission_classes = [CanReviewOrReadFleet]
    filterset_class = OutageFilter

    @property
    def pagination_class(self) -> type[IdPagination] | None:  # type: ignore[override]
        return IdPagination if self.action == "list" else None

    @_change(NewOutagesSerializer, status.HTTP_201_CREATED)
    @method_decorator(as_one_change)
    def create(self, request: Request) -> Response:
        """One for each node. It merges with any that it overlaps."""
        sent = validated(NewOutagesSerializer, request.data)
        added = review.add_outages(
            principal_of(request), *(sent[name] for name in ("cluster", "nodes", "start", "end", "kind", "reason"))
        )
        return self._existing([outage.pk for outage in added], status.HTTP_201_CREATED)

    @_change(OutageClassSerializer)
    @action(detail=False, methods=["post"])
    @method_decorator(as_one_change)
    def reclassify(self, request: Request) -> Response:
        sent = validated(OutageClassSerializer, request.data)
        review.reclassify(principal_of(request), **sent)
        return self._existing(sent["ids"])

    @_change(OutageCorrectionSerializer)
    @action(detail=False, methods=["post"])
    @method_decorator(as_one_change)
    def correct(self, request: Request) -> Response:
        """What is left out stays with the records."""
        sent = validated(OutageCorrectionSerializer, request.data)
        reopens = "end" in sent and sent["end"] is None
        correction = review.Correction(sent.get("start"), sent.get("end"), reopens, sent["outage_reason"])
        review.correct(principal_of(request), sent["ids"], correction, sent["reason"])
        return self._existing(sent["ids"])

    @_change(OutageChangeSerializer)
    @action(detail=False, methods=["post"])
    @method_decorator(as_one_change)
    def withdraw(self, request: Request) -> Response:
        """Take back all that reviewers did to these."""
        sent = validated(OutageChangeSerializer, request.data)
        review.withdraw(principal_of(request), **sent)
        return self._existing(sent["ids"])

    @extend_schema(responses=OutageRecordSerializer(many=True), filters=False)
    @action(detail=True)
    def records(self, request: Request, pk: str) -> Response:
        """What files said of the node while it was out."""
        return Response(OutageRecordSerializer(node_states_during(self.get_object()), many=True).data)

    def _existing(self, ids: list[int], code: int = status.HTTP_200_OK) -> Response:
        return Response(OutageSerializer(self.get_queryset().filter(pk__in=ids).order_by("pk"), many=True).data, code)


class ReasonPatternSerializer(serializers.ModelSerializer[ReasonPattern]):
    cluster = serializers.SlugRelatedField("name", queryset=Cluster.objects.all())
    kind = serializers.CharField(required=False, allow_blank=True, help_text="fault, planned or neither.")

    class Meta:
        model = ReasonPattern
        fields = ["id", "cluster", "pattern", "kind", "sub_domain", "cause"]

    def create(self, validated_data: dict[str, Any]) -> ReasonPattern:
        return self.update(ReasonPattern(cluster=validated_data["cluster"]), validated_data)

    def update(self, instance: ReasonPattern, validated_data: dict[str, Any]) -> ReasonPattern:
        if validated_data.get("cluster", instance.cluster) != instance.cluster:
            raise serializers.ValidationError({"cluster": ["A pattern keeps its cluster."]})
        for name, value in validated_data.items():
            setattr(instance, name, value)
        save_pattern(principal_of(self.context["request"]), instance)
        return instance


class BuiltInPatternSerializer(serializers.Serializer[Any]):
    pattern, kind, sub_domain, cause = (serializers.CharField() for _ in range(4))
    tables = serializers.BooleanField(help_text="It also gives its kind to a table's rows.")


class ReasonPatternFilter(filters.FilterSet):  # type: ignore[misc]
    cluster = filters.CharFilter("cluster__name")


class PatternProposalSerializer(serializers.Serializer[None]):
    cluster = serializers.SlugRelatedField("name", queryset=Cluster.objects.all())
    id = IdField(required=False, help_text="The pattern to change or delete. What is left out stays as it is.")
    pattern = serializers.CharField(required=False, max_length=500, help_text="A new pattern needs it.")
    kind, sub_domain, cause = (
        serializers.CharField(required=False, allow_blank=True, max_length=100) for _ in range(3)
    )
    delete = serializers.BooleanField(default=False)


class ReclassifiedOutageSerializer(serializers.Serializer[Outage]):
    start, end = serializers.DateTimeField(), serializers.DateTimeField(allow_null=True)
    kind = serializers.CharField()
    sub_domain = serializers.CharField(source="effective_sub_domain")
    cause = serializers.CharField(source="effective_cause")


class PreviewedOutageSerializer(serializers.Serializer[OutageChange]):
    before = OutageSerializer()
    after = ReclassifiedOutageSerializer()


class PatternPreviewSerializer(serializers.Serializer[Preview]):
    outages = PreviewedOutageSerializer(source="changes", many=True, help_text="Those that would change.")
    matching_nodes = serializers.IntegerField(help_text="The nodes with a reason that the old or new pattern matches.")
    checked_nodes = serializers.IntegerField(help_text="Those of them that `outages` covers: the last to be out.")


@method_decorator(as_one_change, name="create")
@method_decorator(as_one_change, name="partial_update")
@method_decorator(as_one_change, name="destroy")
class ReasonPatternViewSet(viewsets.ModelViewSet[ReasonPattern]):
    """A site's own, in RE2's syntax. The newest is tried first. A change classes past outages again, within seconds."""

    queryset = ReasonPattern.objects.select_related("cluster")
    serializer_class = ReasonPatternSerializer
    permission_classes = [CanReviewOrReadFleet]
    filterset_class = ReasonPatternFilter
    http_method_names = ["get", "post", "patch", "delete", "head", "options"]

    def perform_destroy(self, instance: ReasonPattern) -> None:
        delete_pattern(principal_of(self.request), instance)

    @extend_schema(responses=BuiltInPatternSerializer(many=True), filters=False)
    @action(detail=False, url_path="built-in", pagination_class=None)
    def built_in(self, request: Request) -> Response:
        """Those that are tried after the site's, in their order."""
        return Response(BuiltInPatternSerializer(built_in_patterns(), many=True).data)

    @extend_schema(request=PatternProposalSerializer, responses=PatternPreviewSerializer, filters=False)
    @action(detail=False, methods=["post"])
    def preview(self, request: Request) -> Response:
        """The outages that adding, changing or deleting a pattern would change. Nothing is saved."""
        sent = validated(PatternProposalSerializer, request.data)
        cluster, pk, deleted = sent.pop("cluster"), sent.pop("id", None), sent.pop("delete")
        if pk is None and (deleted or "pattern" not in sent):
            raise serializers.ValidationError({"detail": "Give the `id` of a pattern, or a new `pattern`."})
        row = ReasonPattern(cluster=cluster) if pk is None else get_object_or_404(cluster.reason_patterns, pk=pk)
        for name, value in sent.items():
            setattr(row, name, value)
        return Response(PatternPreviewSerializer(preview(row, deleted=deleted)).data)
