"""People and tokens in the REST API."""

from typing import Any

from django.core.exceptions import ValidationError as ModelValidationError
from drf_spectacular.utils import extend_schema, extend_schema_field
from rest_framework import mixins, serializers, status, viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from ingest.models import Cluster
from webapp.accounts.access import record_access_change
from webapp.accounts.groups import save_person, with_access_source
from webapp.accounts.limits import limit_warnings
from webapp.accounts.links import NO_LINK, sign_in_link, site_address
from webapp.accounts.models import Principal, Token, User
from webapp.accounts.permissions import IsAdmin, principal_of
from webapp.accounts.sources import access_sources
from webapp.accounts.tokens import create_token, revoke_token


def _names() -> serializers.ListField:
    return serializers.ListField(child=serializers.CharField(max_length=150), required=False)


class LimitWarningsSerializer(serializers.Serializer[Any]):
    warnings = serializers.SerializerMethodField(help_text="Each Slurm account or user of it that no imported job has.")

    def get_warnings(self, principal: Principal) -> list[str]:
        return limit_warnings(principal)


class AccessSourceSerializer(serializers.Serializer[Any]):
    access = serializers.CharField()
    origin = serializers.CharField()


class ListedPersonSerializer(serializers.ModelSerializer[User]):
    slurm_accounts = _names()
    slurm_users = _names()
    is_active = serializers.BooleanField(default=True)
    groups = serializers.ListField(child=serializers.CharField(), read_only=True)

    class Meta:
        model = User
        fields = ["id", "username", "role", "slurm_accounts", "slurm_users", "is_active", "last_login"]
        fields += ["follows_sign_on", "slurm_name", "groups"]
        read_only_fields = ["last_login"]
        extra_kwargs = {
            "follows_sign_on": {"help_text": "Sign-on sets the role and the limits. Changing either turns this off."},
            "slurm_name": {"help_text": "Jobs under this Slurm user name are theirs, while they follow sign-on."},
        }


class PersonSerializer(LimitWarningsSerializer, ListedPersonSerializer):
    access = serializers.SerializerMethodField(help_text="What the person sees, and where each part comes from.")

    class Meta(ListedPersonSerializer.Meta):
        fields = [*ListedPersonSerializer.Meta.fields, "warnings", "access"]

    @extend_schema_field(AccessSourceSerializer(many=True))
    def get_access(self, person: User) -> list[dict[str, str]]:
        return [source._asdict() for source in access_sources([person])[person]]

    def create(self, validated_data: dict[str, Any]) -> User:
        person = User()
        person.set_unusable_password()
        return self.update(person, validated_data)

    def update(self, instance: User, validated_data: dict[str, Any]) -> User:
        verb = "changed" if instance.pk else "added"
        for field, value in with_access_source(instance, validated_data).items():
            setattr(instance, field, value)
        try:
            instance.full_clean(exclude=["password"])
        except ModelValidationError as error:
            raise serializers.ValidationError(error.message_dict) from error
        save_person(principal_of(self.context["request"]), verb, instance)
        return instance


class SignInLinkSerializer(serializers.Serializer[dict[str, str]]):
    link = serializers.URLField()


class TokenSerializer(serializers.ModelSerializer[Token]):
    name = serializers.CharField(max_length=100)
    cluster = serializers.SlugRelatedField(
        slug_field="name", queryset=Cluster.objects.all(), required=False, allow_null=True
    )
    owner = serializers.SlugRelatedField(
        slug_field="username",
        queryset=User.objects.filter(is_active=True),
        required=False,
        allow_null=True,
        help_text="A person whose access it never exceeds. By default its maker, if they come by single sign-on.",
    )
    slurm_accounts = _names()
    slurm_users = _names()

    class Meta:
        model = Token
        fields = [
            *("id", "name", "role", "cluster", "job", "owner", "slurm_accounts", "slurm_users"),
            *("prefix", "created_at", "last_used_at", "revoked_at"),
        ]
        extra_kwargs = {"role": {"required": True}}


class CheckedTokenSerializer(LimitWarningsSerializer, TokenSerializer):
    class Meta(TokenSerializer.Meta):
        fields = [*TokenSerializer.Meta.fields, "warnings"]


class NewTokenSerializer(CheckedTokenSerializer):
    token = serializers.SerializerMethodField(help_text="The secret. It is shown only this once.")

    class Meta(TokenSerializer.Meta):
        fields = [*CheckedTokenSerializer.Meta.fields, "token"]

    def get_token(self, token: Token) -> str:
        return str(self.context["secret"])


class PeopleViewSet(mixins.CreateModelMixin, mixins.UpdateModelMixin, viewsets.ReadOnlyModelViewSet[User]):
    """People are disabled, never deleted, so that what they did keeps its author."""

    queryset = User.objects.all()
    permission_classes = [IsAdmin]
    http_method_names = ["get", "post", "patch", "head", "options"]

    def get_serializer_class(self) -> type[serializers.BaseSerializer[User]]:
        return ListedPersonSerializer if self.action == "list" else PersonSerializer

    @extend_schema(request=None, responses={201: SignInLinkSerializer})
    @action(detail=True, methods=["post"], url_path="sign-in-link")
    def link(self, request: Request, pk: str) -> Response:
        """A one-time sign-in link for this person."""
        person = self.get_object()
        if not person.is_active:
            raise serializers.ValidationError({"is_active": f"{person} is disabled, so a link would not work."})
        if person.has_identity:
            raise serializers.ValidationError({"follows_sign_on": NO_LINK.format(person)})
        record_access_change(principal_of(request), "linked", person)
        return Response({"link": sign_in_link(person, site_address(request))}, status.HTTP_201_CREATED)


class TokenViewSet(mixins.DestroyModelMixin, viewsets.ReadOnlyModelViewSet[Token]):
    """DELETE revokes a token; it stays in the list."""

    queryset = Token.objects.select_related("cluster", "owner")
    permission_classes = [IsAdmin]

    def get_serializer_class(self) -> type[serializers.BaseSerializer[Token]]:
        return CheckedTokenSerializer if self.action == "retrieve" else TokenSerializer

    @extend_schema(responses={201: NewTokenSerializer})
    def create(self, request: Request) -> Response:
        wanted = TokenSerializer(data=request.data)
        wanted.is_valid(raise_exception=True)
        try:
            token, secret = create_token(**wanted.validated_data, maker=principal_of(request))
        except ModelValidationError as error:
            raise serializers.ValidationError(error.message_dict) from error
        record_access_change(principal_of(request), "added", token)
        return Response(NewTokenSerializer(token, context={"secret": secret}).data, status.HTTP_201_CREATED)

    def perform_destroy(self, instance: Token) -> None:
        if revoke_token(instance):
            record_access_change(principal_of(self.request), "revoked", instance)
