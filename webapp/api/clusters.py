"""Clusters, and sending files to one."""

from django.conf import settings
from django.http import UnreadablePostError
from drf_spectacular.utils import OpenApiParameter, extend_schema, extend_schema_view
from rest_framework import mixins, serializers, status, viewsets
from rest_framework.decorators import action
from rest_framework.exceptions import NotFound, PermissionDenied
from rest_framework.parsers import MultiPartParser
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.reverse import reverse
from rest_framework.views import APIView

from ingest.demo.loader import DemoError, load_demo
from ingest.models import Cluster
from ingest.models.clusters import validate_cluster_name
from ingest.uploads import accept_upload, with_paths
from webapp.accounts.models import Principal
from webapp.accounts.permissions import CanUpload, IsAdmin, IsAdminOrReadOnly, principal_of
from webapp.api.errors import error_response
from webapp.api.requests import check_upload_allowed, validated
from webapp.api.uploads import UploadSerializer
from webapp.cluster_changes import ClusterSettings, change_cluster, cluster_for_import, remove_cluster
from webapp.uploads import too_large_message


class ClusterSerializer(serializers.ModelSerializer[Cluster]):
    class Meta:
        model = Cluster
        fields = ["name", "timezone", "gpu_hour_price", "currency", "simulated", "created_at"]
        read_only_fields = ["simulated"]

    def update(self, instance: Cluster, validated_data: ClusterSettings) -> Cluster:
        change_cluster(principal_of(self.context["request"]), instance, **validated_data)
        return instance


class FilesSerializer(serializers.Serializer[None]):
    file = serializers.ListField(
        child=serializers.FileField(allow_empty_file=True),
        error_messages={"required": "Send at least one file, as the multipart field `file`."},
        help_text="Up to 20,000 files. An archive counts as one.",
    )
    path = serializers.ListField(
        child=serializers.CharField(allow_blank=True, trim_whitespace=False),
        default=list,
        help_text="Each file's name with its folders, which may tell the host. In the order of the files. If there "
        "are fewer paths than files, each goes to the file of its base name.",
    )
    timezone = serializers.CharField(default="", allow_blank=True, help_text="The cluster's. Only an admin can set it.")


CONFIRM = OpenApiParameter("confirm", description="The cluster's name again. The simulated cluster needs none.")


@extend_schema_view(destroy=extend_schema(parameters=[CONFIRM]))
class ClusterViewSet(
    mixins.CreateModelMixin, mixins.UpdateModelMixin, mixins.DestroyModelMixin, viewsets.ReadOnlyModelViewSet[Cluster]
):
    """After a change of the time zone, the figures say `coverage.updating` until the history has followed."""

    queryset = Cluster.objects.all()
    serializer_class = ClusterSerializer
    permission_classes = [IsAdminOrReadOnly]
    lookup_field = "name"
    lookup_value_regex = r"[^/\x00]+"
    http_method_names = ["get", "post", "patch", "delete", "head", "options"]

    def perform_destroy(self, instance: Cluster) -> None:
        confirmation = self.request.query_params.get("confirm", "")
        if not (confirmation or instance.simulated):
            raise serializers.ValidationError({"confirm": [f"To delete it for good, add ?confirm={instance.name}"]})
        remove_cluster(principal_of(self.request), instance, confirmation)

    @extend_schema(request=FilesSerializer, responses={202: UploadSerializer})
    @action(detail=True, methods=["post"], permission_classes=[CanUpload], parser_classes=[MultiPartParser])
    def uploads(self, request: Request, name: str) -> Response:
        """Store the files and queue them. An admin's token creates the cluster."""
        principal = principal_of(request)
        _check_target(request, name)
        length = request.headers.get("Content-Length", "")
        if length.isdecimal() and int(length) > settings.MAX_UPLOAD_BYTES:
            return error_response(too_large_message(), status.HTTP_413_REQUEST_ENTITY_TOO_LARGE)
        try:
            sent = validated(FilesSerializer, request.data)
            files = with_paths(sent["file"], sent["path"])
            cluster = _cluster(principal, name, sent["timezone"])
            upload = accept_upload(cluster, files, sender=str(principal), sender_key=principal.key)
        except UnreadablePostError as error:
            return error_response(f"No file was kept. {error}")
        except OSError as error:
            detail = f"The files could not be stored, and none was kept: {error.strerror or error}."
            return error_response(detail, status.HTTP_507_INSUFFICIENT_STORAGE)
        location = reverse("api-upload-detail", [upload.pk], request=request)
        return Response(UploadSerializer(upload).data, status.HTTP_202_ACCEPTED, headers={"Location": location})


def _check_target(request: Request, name: str) -> None:
    """This runs before the body is read, so that a refusal does not wait for gigabytes."""
    check_upload_allowed(request, name)
    validate_cluster_name(name)
    if not principal_of(request).is_admin and not Cluster.objects.filter(name=name).exists():
        raise NotFound(f"There is no cluster named {name}, and only an admin can make one.")


def _cluster(principal: Principal, name: str, timezone: str) -> Cluster:
    if timezone and not principal.is_admin and not Cluster.objects.filter(name=name, timezone=timezone).exists():
        raise PermissionDenied(f"The time zone of {name} is not {timezone}, and only an admin can change it.")
    return cluster_for_import(principal, name, timezone)


class DemoView(APIView):
    permission_classes = [IsAdmin]

    @extend_schema(request=None, responses={202: None})
    def post(self, request: Request) -> Response:
        """Queue the simulated cluster, unless it is there."""
        try:
            load_demo(again=True)
        except DemoError as error:
            return error_response(str(error), status.HTTP_409_CONFLICT)
        return Response(status=status.HTTP_202_ACCEPTED)
