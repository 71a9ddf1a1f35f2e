"""What `firstfault check idle` asks and tells."""

import msgspec
from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from ingest.checks.filing import FEED
from ingest.checks.results import CheckOutcomes, DueNodes, IdleNodes
from reliability.fleet.idle_checks import end_checks, start_checks
from webapp.accounts.permissions import CanUpload, principal_of
from webapp.api.feeds import cluster_of_feed
from webapp.api.requests import read_message
from webapp.api.schema import schema_of


class IdleChecksView(APIView):
    permission_classes = [CanUpload]

    @extend_schema(request={"application/json": schema_of(IdleNodes)}, responses={200: schema_of(DueNodes)})
    def post(self, request: Request, name: str) -> Response:
        """Choose which of these idle nodes to check now, and record in the audit trail that their checks began."""
        cluster = cluster_of_feed(request, name, FEED)
        due = start_checks(cluster, read_message(request, IdleNodes), principal_of(request))
        return Response(msgspec.to_builtins(DueNodes(due)))


class CheckOutcomesView(APIView):
    permission_classes = [CanUpload]

    @extend_schema(request={"application/json": schema_of(CheckOutcomes)}, responses={200: {"type": "object"}})
    def post(self, request: Request, name: str) -> Response:
        """Record in the audit trail how these checks ended. Only their reports, as evidence, can exclude a node."""
        cluster = cluster_of_feed(request, name, FEED)
        end_checks(cluster, read_message(request, CheckOutcomes).outcomes, principal_of(request))
        return Response({})
