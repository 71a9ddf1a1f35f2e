"""Reviewers' overrides and confirmations of attempts' verdicts."""

from typing import Any

from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, serializers, viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from attribution.enums import SubDomain
from reliability.models import Override
from reliability.review.overrides import OverrideInput, withdraw
from webapp.accounts.access import visible_attempts, visible_override
from webapp.accounts.permissions import CanReviewOrReadOnly, principal_of
from webapp.api.requests import validated


class ReasonSerializer(serializers.Serializer[None]):
    reason = serializers.CharField(allow_blank=True, default="", help_text="It goes into the audit trail.")


class AnswerSerializer(serializers.Serializer[None]):
    sub_domain = serializers.ChoiceField(list(map(str, SubDomain)))
    cause = serializers.CharField(required=False, allow_blank=True, allow_null=True)
    nodes = serializers.ListField(
        child=serializers.CharField(), required=False, allow_null=True, help_text="Names or host lists."
    )
    reason = serializers.CharField()
    dismiss_fault = serializers.BooleanField(
        default=False,
        help_text="Also dismiss the outages and the faults in nodes' own logs that would stay in the incident.",
    )


def answer_in(request: Request) -> tuple[OverrideInput, str]:
    given: dict[str, Any] = validated(AnswerSerializer, request.data)
    answer = OverrideInput(given["sub_domain"], given.get("cause"), given.get("nodes"), given["dismiss_fault"])
    return answer, given["reason"]


def reason_in(request: Request) -> str:
    reason: str = validated(ReasonSerializer, request.data)["reason"]
    return reason


class OverrideSerializer(serializers.ModelSerializer[Override]):
    nodes = serializers.ListField(child=serializers.CharField())

    class Meta:
        model = Override
        fields = [
            *("id", "attempt", "confirms", "sub_domain", "cause", "nodes", "reason", "author", "created_at"),
            *("diagnosis", "withdrawn_at", "withdrawn_by", "withdrawal_reason"),
        ]

    def to_representation(self, instance: Override) -> dict[str, Any]:
        return super().to_representation(visible_override(principal_of(self.context["request"]), instance))


class OverrideViewSet(mixins.RetrieveModelMixin, viewsets.GenericViewSet[Override]):
    """An override or a confirmation of one attempt. `diagnosis` is the id of the one that its author saw."""

    queryset = Override.objects.all()
    serializer_class = OverrideSerializer
    permission_classes = [CanReviewOrReadOnly]

    def get_queryset(self) -> QuerySet[Override]:
        return super().get_queryset().filter(attempt__in=visible_attempts(principal_of(self.request)))

    @extend_schema(request=ReasonSerializer)
    @action(detail=True, methods=["post"])
    def withdraw(self, request: Request, pk: str) -> Response:
        """The override before it stands again, or else the diagnosis. A dismissal that came with it is undone."""
        override = self.get_object()
        withdraw(principal_of(request), override, reason_in(request))
        return Response(self.get_serializer(override).data)
