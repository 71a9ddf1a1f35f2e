"""Job owners: their addresses, what they are told, and the verdicts in their jobs' comments."""

from typing import Any

import msgspec
from django.shortcuts import get_object_or_404
from django_filters import rest_framework as filters
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, serializers, viewsets
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from ingest.collectors.messages import CommentOrders, CommentResults
from reliability.models import OwnerAddress
from reliability.owners.addresses import remove_address, set_address, validate_address, validate_name
from reliability.owners.advice import OwnerAdvice, advice_on_attempt
from reliability.owners.comments import exchange_comments
from webapp.accounts.access import visible_attempts
from webapp.accounts.permissions import CanRead, CanUpload, IsAdmin, principal_of
from webapp.api.requests import check_upload_allowed, cluster_named, read_message
from webapp.api.schema import schema_of

MAX_RESULTS_BYTES = 2**20


class OwnerAddressSerializer(serializers.ModelSerializer[OwnerAddress]):
    user = serializers.CharField(
        max_length=150, validators=[validate_name], help_text="The user's name in the scheduler."
    )
    address = serializers.CharField(
        max_length=254, allow_blank=True, validators=[validate_address], help_text="Empty to send this user no mail."
    )

    class Meta:
        model = OwnerAddress
        fields = ["id", "user", "address", "from_sign_on"]
        read_only_fields = ["from_sign_on"]

    def create(self, validated_data: dict[str, Any]) -> OwnerAddress:
        set_address(principal_of(self.context["request"]), **validated_data)
        return OwnerAddress.objects.get(user=validated_data["user"])


class OwnerAddressFilter(filters.FilterSet):  # type: ignore[misc]
    user = filters.CharFilter()


class OwnerAddressViewSet(
    mixins.CreateModelMixin, mixins.DestroyModelMixin, viewsets.ReadOnlyModelViewSet[OwnerAddress]
):
    """These come before an alert target's `address_pattern`. Posting a user again replaces that user's address."""

    queryset = OwnerAddress.objects.all()
    serializer_class = OwnerAddressSerializer
    filterset_class = OwnerAddressFilter
    permission_classes = [IsAdmin]

    def perform_destroy(self, instance: OwnerAddress) -> None:
        remove_address(principal_of(self.request), instance)


class OwnerAdviceView(APIView):
    permission_classes = [CanRead]

    @extend_schema(responses={200: schema_of(OwnerAdvice)})
    def get(self, request: Request, pk: int) -> Response:
        """The attempt's verdict, in words for the job's owner."""
        attempts = visible_attempts(principal_of(request))
        attempt = get_object_or_404(attempts, pk=pk, verdict__isnull=False)
        return Response(msgspec.to_builtins(advice_on_attempt(attempt, attempts)))


class JobCommentsView(APIView):
    permission_classes = [CanUpload]

    @extend_schema(request={"application/json": schema_of(CommentResults)}, responses={200: schema_of(CommentOrders)})
    def post(self, request: Request, name: str) -> Response:
        """For a collector: report the comments that it has written, and take the next."""
        check_upload_allowed(request, name)
        cluster, results = cluster_named(name), read_message(request, CommentResults, MAX_RESULTS_BYTES).results
        return Response(msgspec.to_builtins(CommentOrders(exchange_comments(cluster, results, principal_of(request)))))
