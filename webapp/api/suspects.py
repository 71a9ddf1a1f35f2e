"""What the fleet's history points to: weak GPUs, likely causes of hangs, and repeat offenders."""

import msgspec
from drf_spectacular.utils import extend_schema
from msgspec import Struct
from rest_framework import serializers, status
from rest_framework.generics import get_object_or_404
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from ingest.models import Node
from reliability.fleet.likely_nodes import LikelyNode, likely_nodes_of
from reliability.fleet.offenders import clear_offender
from reliability.fleet.suspects import Suspects, suspects_of
from webapp.accounts.access import visible_attempts
from webapp.accounts.permissions import CanRead, CanReadFleet, CanReview, principal_of
from webapp.api.requests import cluster_named, validated
from webapp.api.schema import schema_of


class LikelyNodes(Struct):
    results: list[LikelyNode]


class ClearanceSerializer(serializers.Serializer[None]):
    reason = serializers.CharField()


class SuspectsView(APIView):
    permission_classes = [CanReadFleet]

    @extend_schema(responses={200: schema_of(Suspects)})
    def get(self, request: Request, name: str) -> Response:
        """Weak GPUs and repeat offenders, which are in the exclusions, and likely causes of hangs, which are not."""
        return Response(msgspec.to_builtins(suspects_of(cluster_named(name))))


class LikelyNodesView(APIView):
    permission_classes = [CanRead]

    @extend_schema(responses={200: schema_of(LikelyNodes)})
    def get(self, request: Request, pk: int) -> Response:
        """For a hung or unexplained attempt: its nodes that were in many such jobs, the likeliest cause first."""
        attempts = visible_attempts(principal_of(request))
        found = likely_nodes_of(get_object_or_404(attempts.select_related("verdict"), pk=pk))
        visible = set(attempts.filter(pk__in={pk for one in found for pk in one.attempts}).values_list("pk", flat=True))
        shown = [msgspec.structs.replace(one, attempts=[pk for pk in one.attempts if pk in visible]) for one in found]
        return Response(msgspec.to_builtins(LikelyNodes(shown)))


class ClearNodeView(APIView):
    permission_classes = [CanReview]

    @extend_schema(request=ClearanceSerializer, responses={204: None})
    def post(self, request: Request, pk: int) -> Response:
        """Clear a repeat offender. It leaves the exclusions, and its faults are counted again from now."""
        node = get_object_or_404(Node, pk=pk)
        clear_offender(principal_of(request), node, validated(ClearanceSerializer, request.data)["reason"])
        return Response(status=status.HTTP_204_NO_CONTENT)
