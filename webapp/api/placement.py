"""Where a job should run."""

import msgspec
from drf_spectacular.utils import OpenApiResponse, extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from reliability.placement.advice import MAX_NODES, Placement, place
from webapp.accounts.permissions import CanRead, principal_of
from webapp.api.requests import cluster_named, validated
from webapp.api.schema import schema_of


class PlacementQuery(serializers.Serializer[None]):
    nodes = serializers.IntegerField(min_value=1, max_value=MAX_NODES, help_text="How many the job needs.")
    among = serializers.CharField(default="", help_text="A host list to choose from, such as a partition's.")
    wait = serializers.BooleanField(default=False, help_text="Take busy nodes even if enough others are idle.")


class PlacementView(APIView):
    permission_classes = [CanRead]

    @extend_schema(
        parameters=[PlacementQuery],
        responses={200: schema_of(Placement), 409: OpenApiResponse(description="Too few nodes are healthy.")},
    )
    def get(self, request: Request, name: str) -> Response:
        """Healthy nodes in as few NVLink blocks as possible. A limited viewer's answer ignores which are busy."""
        cluster, asked = cluster_named(name), validated(PlacementQuery, request.query_params)
        sees_jobs = not principal_of(request).is_limited
        placement = place(cluster, asked["nodes"], among=asked["among"], wait=asked["wait"], sees_jobs=sees_jobs)
        return Response(msgspec.to_builtins(placement))
