"""Jobs' attempts, with their diagnoses, verdicts and timelines."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import msgspec
from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema, extend_schema_field
from rest_framework import serializers, status, viewsets
from rest_framework.decorators import action
from rest_framework.exceptions import NotFound
from rest_framework.filters import OrderingFilter
from rest_framework.generics import get_object_or_404
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from attribution.diagnosis import DiagnosisResult
from attribution.enums import SubDomain
from ingest.fault_metrics import FaultMetrics, metrics_around
from ingest.models import Attempt, Diagnosis
from ingest.timelines import AttemptTimeline, timeline_of
from reliability.comparison.differences import AttemptComparison, compare_with_last_good
from reliability.filters import AttemptFilter
from reliability.fleet.findings import Finding, FindingKind
from reliability.incidents.advice import advice_with_history
from reliability.models import Verdict
from reliability.probes.swaps import AttemptSwaps, listed_swaps
from reliability.review.overrides import confirm, override
from reliability.verdicts import blamed_nodes
from webapp.accounts.access import visible_answer, visible_attempts, visible_incidents, visible_streams
from webapp.accounts.permissions import CanRead, CanReview, CanReviewOrReadOnly, principal_of
from webapp.api.fields import MaskingSerializer, masked
from webapp.api.overrides import AnswerSerializer, OverrideSerializer, ReasonSerializer, answer_in, reason_in
from webapp.api.policies import DescendingPagination, IdPagination
from webapp.api.schema import DiagnosisField, schema_of
from webapp.api.search import SearchBackend, SearchedList


class VerdictSerializer(serializers.Serializer[Verdict]):
    sub_domain = serializers.ChoiceField(list(map(str, SubDomain)))
    cause = serializers.CharField()
    nodes = serializers.ListField(child=serializers.CharField())
    overridden = serializers.BooleanField()


class VisibleDiagnosisField(DiagnosisField):
    def to_representation(self, value: Any) -> Any:
        principal = principal_of(self.context["request"])
        body = msgspec.to_builtins(visible_answer(principal, value)) if principal.is_limited else value.body
        return body | {"evidence": [item | {"file": masked(item["file"])} for item in body["evidence"]]}


def _logs(source: str) -> serializers.DictField:
    help_text = "For each `file` in the evidence, its id under /logs/."
    return serializers.DictField(child=serializers.IntegerField(), source=source, allow_null=True, help_text=help_text)


class CitedAttemptSerializer(MaskingSerializer[Attempt]):
    masked = ("user", "account")
    attempt = serializers.IntegerField(source="number")

    class Meta:
        model = Attempt
        fields = ["id", "job", "attempt", "user", "account", "end", "summary"]


class FindingSerializer(serializers.Serializer[Finding]):
    kind = serializers.ChoiceField(list(map(str, FindingKind)))
    summary = serializers.CharField()
    node = serializers.CharField(help_text="Where this attempt's error began.")
    other_nodes = serializers.ListField(child=serializers.CharField(), help_text="Where the error followed the job to.")
    gpu = serializers.CharField(help_text="A weak GPU's index or PCI address, if the errors show it.")
    failures = serializers.IntegerField(help_text="On a weak GPU.")
    owners = serializers.IntegerField(help_text="Of those failures.")
    jobs = serializers.IntegerField(help_text="That ended on the node from the first of those failures to the last.")
    share = serializers.FloatField(help_text="The node's share of the cluster's jobs.")
    attempts = serializers.SerializerMethodField(help_text="Up to 20 others that it rests on, if you may see them.")

    @extend_schema_field(CitedAttemptSerializer(many=True))
    def get_attempts(self, finding: Finding) -> Any:
        cited = [attempt for pk in finding.attempts if (attempt := self.context["cited"].get(pk))]
        return CitedAttemptSerializer(cited, many=True, context=self.context).data


def _fleet_context(attempts: Sequence[Attempt], request: Request) -> dict[str, Any]:
    """What other jobs add to these attempts, read for a whole page at once."""
    failed = {
        attempt.verdict: attempt.diagnosis.answer
        for attempt in attempts
        if attempt.diagnosis and hasattr(attempt, "verdict") and attempt.verdict.needs_grouping
    }
    cited = {pk for verdict in failed if (finding := verdict.finding) for pk in finding.attempts}
    advice = advice_with_history(failed)
    return {"advice": advice, "cited": visible_attempts(principal_of(request)).defer("record_json").in_bulk(cited)}


class AttemptListSerializer(serializers.ListSerializer[Attempt]):
    def to_representation(self, data: Any) -> list[Any]:
        self.context.update(_fleet_context(data, self.context["request"]))  # type: ignore[attr-defined]
        return super().to_representation(data)


class AttemptSerializer(MaskingSerializer[Attempt]):
    masked = ("name", "user", "account", "partition", "state", "logs")
    cluster = serializers.CharField(source="cluster.name")
    attempt = serializers.IntegerField(source="number")
    incident = serializers.IntegerField(source="verdict.incident_id", allow_null=True)
    diagnosis = VisibleDiagnosisField(allow_null=True)
    verdict = VerdictSerializer(
        allow_null=True, help_text="The override if there is one, or else the diagnosis with its `finding`."
    )
    finding = FindingSerializer(source="verdict.finding", allow_null=True, help_text="What other jobs show about it.")
    override = OverrideSerializer(source="verdict.override", allow_null=True, help_text="The one that stands.")
    engine_changed = serializers.BooleanField(
        source="verdict.engine_changed",
        allow_null=True,
        help_text="Whether the engine has changed its answer since the override.",
    )
    gpu_hours_lost = serializers.FloatField(
        source="verdict.gpu_hours_lost", allow_null=True, help_text="Its lost work, recovery, slowdown and swaps."
    )
    logs = _logs("diagnosis.streams_by_file")

    class Meta:
        model = Attempt
        list_serializer_class = AttemptListSerializer
        fields = [
            *("id", "cluster", "job", "attempt", "provisional", "name", "user", "account", "partition", "state"),
            *("outcome", "submit", "start", "end", "gpus", "node_count", "node_list", "pruned_at"),
            *("incident", "verdict", "finding", "override", "engine_changed", "gpu_hours_lost", "diagnosis", "logs"),
        ]
        extra_kwargs = {
            "id": {"help_text": "It never changes. Only a provisional attempt that proves part of another goes away."},
            "provisional": {"help_text": "Whether the attempt is known from its output alone."},
            "pruned_at": {"help_text": "When retention deleted its evidence."},
        }

    def to_representation(self, instance: Attempt) -> dict[str, Any]:
        if self.parent is None:
            self.context.update(_fleet_context([instance], self.context["request"]))
        data = super().to_representation(instance)
        # Restart scripts act on these two, so they follow the verdict.
        if (advice := self.context["advice"].get(instance.pk)) and advice.action != data["diagnosis"]["action"]:
            data["diagnosis"] |= {"action": advice.action, "recovery": msgspec.to_builtins(advice.recovery)}
        return data


class PastDiagnosisSerializer(MaskingSerializer[Diagnosis]):
    masked = ("logs",)
    diagnosis = VisibleDiagnosisField(source="*")
    logs = _logs("streams_by_file")

    class Meta:
        model = Diagnosis
        fields = ["id", "created_at", "diagnosis", "logs"]


class AttemptViewSet(SearchedList, viewsets.ReadOnlyModelViewSet[Attempt]):
    """Each execution of a job. `diagnosis` and `verdict` are null until it has been diagnosed.

    `diagnosis` is the newest one, as `firstfault diagnose --format json` gives it, except that its `action` and
    `recovery` follow the `finding` and the node's earlier faults. The filters `from` and `to` apply
    to the time at which an attempt ended, or else started. With either of them, the latest attempts come first.
    Otherwise they come in the order of their arrival, which `ordering=-id` reverses.
    """

    queryset = Attempt.objects.select_related(
        "cluster", "diagnosis", "verdict__override", "verdict__grouping"
    ).prefetch_related("diagnosis__cited_files")
    serializer_class = AttemptSerializer
    permission_classes = [CanRead]
    filter_backends = [SearchBackend, OrderingFilter]
    filterset_class = AttemptFilter
    ordering_fields = ["id"]

    @cached_property
    def paginator(self) -> IdPagination:
        """Going by id, the database would pass all attempts that lie before a window."""
        given = self.request.query_params.keys()
        return DescendingPagination("when") if given & {"from", "to"} and "ordering" not in given else IdPagination()

    def get_queryset(self) -> QuerySet[Attempt]:
        return visible_attempts(principal_of(self.request), super().get_queryset())

    @extend_schema(responses=PastDiagnosisSerializer(many=True), filters=False)
    @action(detail=True)
    def diagnoses(self, request: Request, pk: str) -> Response:
        """Every diagnosis that the attempt has had, oldest first."""
        return self._page_by_id(self.get_object().diagnoses.prefetch_related("cited_files"), PastDiagnosisSerializer)

    @extend_schema(responses={200: schema_of(AttemptSwaps)}, filters=False)
    @action(detail=True)
    def swaps(self, request: Request, pk: str) -> Response:
        """The newest 100 times that a spare took over from one of its nodes."""
        swaps = listed_swaps(self.get_object().swaps.all(), visible_incidents(principal_of(request)))
        return Response(msgspec.to_builtins(AttemptSwaps(swaps)))

    @extend_schema(responses=OverrideSerializer(many=True), filters=False)
    @action(detail=True, permission_classes=[CanReviewOrReadOnly])
    def overrides(self, request: Request, pk: str) -> Response:
        """Its overrides and confirmations, oldest first, withdrawn ones included."""
        return self._page_by_id(self.get_object().overrides.all(), OverrideSerializer)

    @extend_schema(request=AnswerSerializer, responses={201: OverrideSerializer})
    @overrides.mapping.post
    def add_override(self, request: Request, pk: str) -> Response:
        """Replace the verdict. A cause or nodes that are left out are the diagnosis's, as far as they still fit."""
        made = override(principal_of(request), self.get_object(), *answer_in(request))
        return Response(OverrideSerializer(made, context={"request": request}).data, status.HTTP_201_CREATED)

    @extend_schema(request=ReasonSerializer, responses={201: OverrideSerializer})
    @action(detail=True, methods=["post"], permission_classes=[CanReview])
    def confirm(self, request: Request, pk: str) -> Response:
        """Agree with the newest diagnosis. It then stands, whatever the engine says later."""
        made = confirm(principal_of(request), self.get_object(), reason_in(request))
        return Response(OverrideSerializer(made, context={"request": request}).data, status.HTTP_201_CREATED)

    def _page_by_id(self, rows: QuerySet[Any], serializer: type[serializers.ModelSerializer[Any]]) -> Response:
        paginator = IdPagination()
        page = paginator.paginate_queryset(rows, self.request, self) or []
        return paginator.get_paginated_response(serializer(page, many=True, context={"request": self.request}).data)


def _diagnosed(request: Request, pk: int) -> tuple[Attempt, DiagnosisResult]:
    principal = principal_of(request)
    attempt = get_object_or_404(visible_attempts(principal).select_related("diagnosis", "verdict"), pk=pk)
    if attempt.diagnosis is None:
        raise NotFound("This attempt has no diagnosis yet. Ask again when it has one.")
    return attempt, visible_answer(principal, attempt.diagnosis)


class TimelineView(APIView):
    permission_classes = [CanRead]

    @extend_schema(responses={200: schema_of(AttemptTimeline)})
    def get(self, request: Request, pk: int) -> Response:
        """The phases and checkpoints of the job's attempts, and this one's events by node."""
        attempt, answer = _diagnosed(request, pk)
        return Response(msgspec.to_builtins(timeline_of(attempt, answer, visible_attempts(principal_of(request)))))


class ComparisonView(APIView):
    permission_classes = [CanRead]

    @extend_schema(responses={200: schema_of(AttemptComparison)})
    def get(self, request: Request, pk: int) -> Response:
        """What differs from the owner's last good attempt of the same run or name. Of a long log, its ends are read."""
        principal, (attempt, _) = principal_of(request), _diagnosed(request, pk)
        found = compare_with_last_good(attempt, visible_attempts(principal), visible_streams(principal))
        return Response(msgspec.to_builtins(found))


class FaultMetricsView(APIView):
    permission_classes = [CanRead]

    @extend_schema(responses={200: schema_of(FaultMetrics)})
    def get(self, request: Request, pk: int) -> Response:
        """Up to four metrics around the fault: the suspect nodes against a sample of the job's others."""
        attempt, answer = _diagnosed(request, pk)
        limited = principal_of(request).is_limited
        found = metrics_around(attempt, answer, blamed_nodes(attempt), past_the_end=not limited)
        return Response(msgspec.to_builtins(found))
