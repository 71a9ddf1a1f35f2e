"""`Authorization: Bearer TOKEN` for the REST API."""

from typing import Any

from drf_spectacular.extensions import OpenApiAuthenticationExtension
from rest_framework.authentication import BaseAuthentication
from rest_framework.exceptions import AuthenticationFailed, PermissionDenied
from rest_framework.request import Request

from webapp.accounts.models import Role, Token
from webapp.accounts.tokens import OwnerError, bearer_secret, use_token


class BearerTokenAuthentication(BaseAuthentication):
    def authenticate(self, request: Request) -> tuple[Token, Token] | None:
        if (secret := bearer_secret(request)) is None:
            return None
        try:
            token = use_token(secret)
        except OwnerError as error:
            raise AuthenticationFailed(str(error)) from None
        if token is None:
            raise AuthenticationFailed("This token is unknown or revoked. Make one with `firstfault token create`.")
        view = (request.parser_context or {}).get("view")
        if token.role == Role.PROBE and not getattr(view, "takes_probe_tokens", False):
            raise PermissionDenied("A probe token can only report on its own job, and read that job's verdict.")
        return token, token

    def authenticate_header(self, request: Request) -> str:
        return "Bearer"


class BearerTokenScheme(OpenApiAuthenticationExtension):  # type: ignore[no-untyped-call]
    target_class = BearerTokenAuthentication
    name = "token"

    def get_security_definition(self, auto_schema: Any) -> dict[str, str]:
        return {"type": "http", "scheme": "bearer"}
