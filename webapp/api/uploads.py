"""Uploads, and the result for each of their files."""

from django.db.models import QuerySet
from django_filters import rest_framework as filters
from drf_spectacular.utils import extend_schema
from rest_framework import serializers, status, viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from ingest.models import Upload, UploadFile
from ingest.uploads import retry_upload
from webapp.accounts.access import visible_uploads
from webapp.accounts.permissions import CanUpload, principal_of
from webapp.api.errors import error_response
from webapp.api.fields import MaskingSerializer


class UploadFileSerializer(MaskingSerializer[UploadFile]):
    masked = ("path", "attached_to", "reason", "warnings")
    fate = serializers.ChoiceField(UploadFile.Result.choices, source="result")
    warnings = serializers.ListField(child=serializers.CharField())
    log = serializers.IntegerField(source="stream_id", allow_null=True, help_text="Its id under /logs/.")

    class Meta:
        model = UploadFile
        fields = ["path", "fate", "kind", "format", "attached_to", "reason", "warnings", "log"]
        extra_kwargs = {
            "path": {"help_text": "For a file in an archive, `archive/member`."},
            "kind": {"help_text": "The type of evidence that the file was recognised as."},
            "attached_to": {"help_text": "Its jobs or nodes, in words."},
            "reason": {"help_text": "Why the file was skipped."},
        }


class UploadSerializer(serializers.ModelSerializer[Upload]):
    cluster = serializers.CharField(source="cluster.name")

    class Meta:
        model = Upload
        fields = ["id", "cluster", "status", "error", "sender", "size", "created_at", "finished_at"]


class UploadWithFilesSerializer(UploadSerializer):
    files = UploadFileSerializer(many=True)

    class Meta(UploadSerializer.Meta):
        fields = [*UploadSerializer.Meta.fields, "files"]


class UploadFilter(filters.FilterSet):  # type: ignore[misc]
    cluster = filters.CharFilter("cluster__name")

    class Meta:
        model = Upload
        fields = ["status"]


class UploadViewSet(viewsets.ReadOnlyModelViewSet[Upload]):
    """An upload is `done` when its files are read and every job that they concern is diagnosed."""

    queryset = Upload.objects.select_related("cluster")
    filterset_class = UploadFilter

    def get_queryset(self) -> QuerySet[Upload]:
        return visible_uploads(principal_of(self.request), super().get_queryset())

    def get_serializer_class(self) -> type[UploadSerializer]:
        return UploadWithFilesSerializer if self.action == "retrieve" else UploadSerializer

    @extend_schema(request=None, responses={202: UploadSerializer})
    @action(detail=True, methods=["post"], permission_classes=[CanUpload])
    def retry(self, request: Request, pk: str) -> Response:
        """Queue a failed upload again."""
        upload = self.get_object()
        if not retry_upload(upload):
            return error_response(
                f"Only a failed upload can be retried; this one is {upload.status}.", status.HTTP_409_CONFLICT
            )
        return Response(UploadSerializer(upload).data, status.HTTP_202_ACCEPTED)
