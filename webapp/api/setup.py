"""The set-up page's commands and its list of what has arrived, in the REST API."""

from typing import Any

from django.shortcuts import get_object_or_404
from drf_spectacular.utils import extend_schema
from rest_framework import serializers, status
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from ingest.database_text import storable
from ingest.models import Cluster
from webapp.accounts.links import site_address
from webapp.accounts.permissions import IsAdmin, principal_of
from webapp.api.feeds import FeedSerializer
from webapp.setup.commands import address_warnings, commands_for, make_collectors_token
from webapp.setup.progress import progress_of

HOLDS_TOKEN = "It holds the token, so it is empty except in the answer to a POST."


class SetupEvidenceSerializer(serializers.Serializer[Any]):
    name = serializers.CharField()
    title = serializers.CharField()
    needed = serializers.BooleanField(help_text="The cluster is not live without it.")
    state = serializers.CharField(help_text="`arrived`, `missing`, or `partial` if some nodes send none.")
    cost = serializers.CharField(help_text="What doing without it costs.")
    remedy = serializers.CharField(help_text="How to get it.")


class SetupIntegrationSerializer(serializers.Serializer[Any]):
    name = serializers.CharField()
    title = serializers.CharField()
    on = serializers.BooleanField()
    cost = serializers.CharField(help_text="What doing without it costs.")
    page = serializers.CharField(help_text="The path of its settings page.")


class SetupCommandsSerializer(serializers.Serializer[Any]):
    install = serializers.CharField()
    settings = serializers.CharField(help_text=HOLDS_TOKEN)
    slurm_service = serializers.CharField()
    slurm_by_hand = serializers.CharField()
    node_service = serializers.CharField()
    node_by_hand = serializers.CharField()
    probe = serializers.CharField()
    kubernetes = serializers.CharField(help_text=HOLDS_TOKEN)
    opentelemetry = serializers.CharField(help_text=f"A part of a collector's configuration. {HOLDS_TOKEN}")


class SetupSerializer(serializers.Serializer[Any]):
    live = serializers.BooleanField(help_text="The scheduler's collector is in contact, and all that is needed came.")
    evidence = SetupEvidenceSerializer(many=True)
    troubled_feeds = FeedSerializer(many=True, help_text="The first few that are quiet or have errors.")
    integrations = SetupIntegrationSerializer(many=True)
    warnings = serializers.ListField(child=serializers.CharField(), help_text="About the server's address.")
    commands = SetupCommandsSerializer()
    token = serializers.CharField(allow_null=True, help_text="Only in the answer to a POST. It is not shown again.")


class SetupView(APIView):
    permission_classes = [IsAdmin]

    @extend_schema(responses=SetupSerializer)
    def get(self, request: Request, name: str) -> Response:
        """What has arrived from the cluster, what is missing, and the commands that connect it."""
        return Response(_setup_of(request, _real_cluster(name)))

    @extend_schema(request=None, responses={201: SetupSerializer})
    def post(self, request: Request, name: str) -> Response:
        """Make an ingest token for the cluster's collectors, and give the commands with it."""
        cluster = _real_cluster(name)
        _, secret = make_collectors_token(principal_of(request), cluster)
        return Response(
            _setup_of(request, cluster, secret), status.HTTP_201_CREATED, headers={"Cache-Control": "no-store"}
        )


def _real_cluster(name: str) -> Cluster:
    return get_object_or_404(Cluster, name=storable(name), simulated=False)


def _setup_of(request: Request, cluster: Cluster, secret: str = "") -> Any:
    server = site_address(request).rstrip("/")
    more = {"warnings": address_warnings(server), "commands": commands_for(cluster, server, secret)}
    return SetupSerializer(progress_of(cluster)._asdict() | more | {"token": secret or None}).data
