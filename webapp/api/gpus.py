"""GPUs by serial number: their history across nodes, their RMA status and their claim bundle."""

from tempfile import TemporaryFile
from typing import Any

import msgspec
from django.conf import settings
from django.db.models import QuerySet
from django.http import FileResponse
from django_filters import rest_framework as filters
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import serializers, viewsets
from rest_framework.decorators import action
from rest_framework.permissions import SAFE_METHODS, BasePermission
from rest_framework.request import Request
from rest_framework.response import Response

from ingest.models import GpuLocation
from ingest.rules import rules_for_pages
from reliability.filters import choices_of
from reliability.gpus.history import GpuHistory, gpu_history
from reliability.gpus.listing import GPU_FILTERS, GpuSummary, gpu_summaries, last_sightings, matching_gpus, only_gpus
from reliability.gpus.rma import MAX_REFERENCE_LENGTH, Rma, current_rma, set_rma
from reliability.models import RmaUpdate
from reliability.tickets.gpu_bundle import write_gpu_bundle
from webapp.accounts.permissions import CanReadFleet, CanReview, principal_of
from webapp.api.requests import validated
from webapp.api.schema import schema_of
from webapp.pages.gpus import gpu_or_404

GPU_ID = [OpenApiParameter("id", str, "path", description="Its serial number or its UUID.")]


class GpuFilter(filters.FilterSet):  # type: ignore[misc]
    cluster = filters.CharFilter("node__cluster__name", help_text="It was last seen there.")
    q = filters.CharFilter(method="search", help_text="A serial number, a UUID, a node or an RMA's reference.")
    show = filters.ChoiceFilter(
        choices=choices_of(GPU_FILTERS),
        method="only",
        help_text="Those with `faults`, that `moved`, with any `rma`, or with that status.",
    )

    def search(self, rows: QuerySet[GpuLocation], _: str, text: str) -> QuerySet[GpuLocation]:
        return matching_gpus(rows, text)

    def only(self, rows: QuerySet[GpuLocation], _: str, wanted: str) -> QuerySet[GpuLocation]:
        return rows  # `list` applies it, since a filter must return a QuerySet


class RmaUpdateSerializer(serializers.Serializer[Any]):
    status = serializers.ChoiceField(RmaUpdate.Status.choices)
    reference = serializers.CharField(
        required=False,
        allow_blank=True,
        max_length=MAX_REFERENCE_LENGTH,
        help_text="The vendor's number for the case. Left out, it stays.",
    )
    note = serializers.CharField(default="", allow_blank=True, help_text="It is not put in the claim bundle.")
    revision = serializers.IntegerField(required=False, help_text="The last one read. An older one gets a 409.")


class GpuViewSet(viewsets.GenericViewSet[GpuLocation]):
    """Each GPU, where it was last seen. The GPUs of one board share a serial number, and count as one."""

    queryset = last_sightings()
    serializer_class = RmaUpdateSerializer
    filterset_class = GpuFilter

    def get_permissions(self) -> list[BasePermission]:
        return [CanReadFleet() if self.request.method in SAFE_METHODS else CanReview()]

    @extend_schema(responses={200: schema_of(GpuSummary)}, filters=True)
    def list(self, request: Request) -> Response:
        rows: Any = only_gpus(self.filter_queryset(self.get_queryset()), request.query_params.get("show", ""))
        page = self.paginate_queryset(rows) or []
        return self.get_paginated_response(msgspec.to_builtins(gpu_summaries(page)))

    @extend_schema(parameters=GPU_ID, responses={200: schema_of(GpuHistory)})
    def retrieve(self, request: Request, pk: str) -> Response:
        """Its slots, faults, checks and RMA status, in every node that has held it."""
        return Response(msgspec.to_builtins(gpu_history(gpu_or_404(pk), rules_for_pages())))

    @extend_schema(parameters=GPU_ID, request=RmaUpdateSerializer, responses={200: schema_of(Rma)})
    @action(detail=True, methods=["post"])
    def rma(self, request: Request, pk: str) -> Response:
        """Record a step of its return to the vendor."""
        gpu = gpu_or_404(pk)
        set_rma(principal_of(request), gpu, **validated(RmaUpdateSerializer, request.data))
        return Response(msgspec.to_builtins(current_rma(gpu)))

    @extend_schema(parameters=GPU_ID, responses={(200, "application/zip"): OpenApiTypes.BINARY})
    @action(detail=True)
    def bundle(self, request: Request, pk: str) -> FileResponse:
        """The evidence for a warranty claim: of this GPU alone, with no secrets and no people's names."""
        gpu = gpu_or_404(pk)
        file = TemporaryFile(dir=settings.FILE_UPLOAD_TEMP_DIR)  # noqa: SIM115 (the response closes it)
        write_gpu_bundle(gpu, rules_for_pages(), file)
        file.seek(0)
        return FileResponse(file, as_attachment=True, filename=f"gpu-{gpu.id}.zip")
