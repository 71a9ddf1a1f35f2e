"""Single sign-on and the mappings of its groups in the REST API."""

from typing import Any

from django.core.exceptions import ValidationError as ModelValidationError
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, serializers, viewsets
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from webapp.accounts.groups import add_mapping, remove_mapping
from webapp.accounts.links import callback_address
from webapp.accounts.models import GroupMapping
from webapp.accounts.permissions import IsAdmin, principal_of
from webapp.accounts.sign_on_status import sign_on_status, try_provider
from webapp.api.sources import TrialSerializer


class GroupMappingSerializer(serializers.ModelSerializer[GroupMapping]):
    slurm_accounts = serializers.ListField(
        child=serializers.CharField(max_length=150), required=False, help_text="Without any, a viewer sees all jobs."
    )

    class Meta:
        model = GroupMapping
        fields = ["id", "group", "role", "slurm_accounts"]
        extra_kwargs = {"role": {"required": True}}

    def create(self, validated_data: dict[str, Any]) -> GroupMapping:
        mapping = GroupMapping(**validated_data)
        try:
            mapping.full_clean()
        except ModelValidationError as error:
            raise serializers.ValidationError(error.message_dict) from error
        add_mapping(principal_of(self.context["request"]), mapping)
        return mapping


class ClusterAssociationsSerializer(serializers.Serializer[Any]):
    cluster = serializers.CharField()
    users = serializers.IntegerField()
    sent_at = serializers.DateTimeField(allow_null=True)
    expired = serializers.BooleanField(help_text="A collector's list gives no access after a day without renewal.")


class SignOnSerializer(serializers.Serializer[Any]):
    issuer = serializers.CharField(allow_blank=True)
    client_id = serializers.CharField(allow_blank=True)
    redirect_address = serializers.CharField(help_text="Register it at the identity provider.")
    user_claim = serializers.CharField()
    groups_claim = serializers.CharField()
    proxy_header = serializers.CharField(allow_blank=True)
    proxy_groups_header = serializers.CharField(allow_blank=True)
    associations = ClusterAssociationsSerializer(many=True)


class GroupMappingViewSet(
    mixins.CreateModelMixin, mixins.DestroyModelMixin, viewsets.ReadOnlyModelViewSet[GroupMapping]
):
    """What the members of single sign-on's groups may do. A change applies at once, to open sessions too."""

    queryset = GroupMapping.objects.all()
    serializer_class = GroupMappingSerializer
    permission_classes = [IsAdmin]

    def perform_destroy(self, instance: GroupMapping) -> None:
        remove_mapping(principal_of(self.request), instance)


class SignOnView(APIView):
    permission_classes = [IsAdmin]

    @extend_schema(responses=SignOnSerializer)
    def get(self, request: Request) -> Response:
        """How single sign-on is set up, and which clusters have sent Slurm's associations."""
        return Response(SignOnSerializer(sign_on_status(callback_address(request))).data)


class SignOnTestView(APIView):
    permission_classes = [IsAdmin]

    @extend_schema(request=None, responses=TrialSerializer)
    def post(self, request: Request) -> Response:
        """Ask the identity provider whether it knows this server."""
        return Response(try_provider(callback_address(request))._asdict())
