"""The exchange with the OpenID provider, through Authlib: the code flow with PKCE, state and nonce.

Authlib is slow to import, so it is imported only when the provider is asked.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from msgspec import Struct, structs

from attribution.masking import MASK, sanitize
from webapp.accounts.provider_settings import is_safe_address

TIMEOUT_SECONDS = 5
MAX_REASON_LENGTH = 300
ENDPOINTS = ("authorization_endpoint", "token_endpoint", "jwks_uri")
ENDED = "Your sign-in at the identity provider has ended."
REFUSALS = {
    "access_denied": "The identity provider did not let you in.",
    "invalid_scope": "The identity provider refused a scope. Check FIRSTFAULT_OIDC_SCOPES.",
    "mismatching_issuer": "The identity provider names another issuer than FIRSTFAULT_OIDC_ISSUER does.",
    **dict.fromkeys(
        ("invalid_client", "unauthorized_client"),
        "The identity provider refused this server's client id or secret. "
        "Check FIRSTFAULT_OIDC_CLIENT_ID and FIRSTFAULT_OIDC_CLIENT_SECRET.",
    ),
}


class SignOnError(Exception):
    """The message names the cause, and holds no secret."""


class SignInEndedError(SignOnError):
    """The provider no longer vouches for the person, so asking again cannot help."""


class Claims(Struct, frozen=True):
    """What the provider says of a person."""

    issuer: str
    subject: str
    name: str
    groups: list[str]
    verified_email: str


class ProviderGrant(Struct, frozen=True):
    """What it takes to ask about a person again."""

    access_token: str
    refresh_token: str
    original: dict[str, Any]  # the claims of the first ID token, with which later ones must agree
    needs_id_token: bool  # only ID tokens list the groups, or there is no userinfo endpoint


def check_provider(callback: str) -> None:
    """Raises SignOnError, if the provider does not answer, or refuses this client's secret."""
    try:
        with _client() as client:
            client.fetch_jwk_set()
            # Most providers check the client first, and so refuse this code only if the secret is right.
            client.fetch_access_token(callback, code="firstfault-test")
    except SignInEndedError:
        return


def start_sign_in(request: HttpRequest, callback: str) -> HttpResponse:
    with _client() as client:
        response: HttpResponse = client.authorize_redirect(request, callback)
    return response


def finish_sign_in(request: HttpRequest) -> tuple[Claims, ProviderGrant]:
    # This comes first, or any link could put its own words on the sign-in page as the provider's error.
    if f"_state_provider_{request.GET.get('state')}" not in request.session:
        raise SignOnError("This sign-in was not started in this browser, or was used already. Sign in again.")
    with _client() as client:
        token = client.authorize_access_token(request)
        if not (signed := token.get("userinfo")):
            raise SignOnError("The identity provider sent no ID token, so it does not speak OpenID Connect.")
        served = _userinfo(client, token["access_token"], signed)
        needs_id_token = not served or (bool(_groups_in(signed)) and not _groups_in(served))
        original = {name: signed[name] for name in ("iss", "sub", "aud", "azp", "auth_time", "nonce") if name in signed}
        grant = ProviderGrant(token["access_token"], token.get("refresh_token") or "", original, needs_id_token)
        return _claims(grant, signed, served), grant


def renew(grant: ProviderGrant) -> tuple[ProviderGrant, Mapping[str, Any]]:
    """Also returns the claims of a new ID token. Save the grant at once: a refresh token may work only once."""
    if grant.original["iss"].rstrip("/") != settings.OIDC_ISSUER.rstrip("/"):
        raise SignInEndedError("This server no longer uses the identity provider at which you signed in.")
    if not grant.refresh_token:
        return grant, {}
    with _client() as client:
        token = client.fetch_access_token(grant_type="refresh_token", refresh_token=grant.refresh_token)
        signed = client.parse_refreshed_id_token(token, grant.original) or {}
        refresh_token = token.get("refresh_token") or grant.refresh_token
        return structs.replace(grant, access_token=token["access_token"], refresh_token=refresh_token), signed


def current_claims(grant: ProviderGrant, signed: Mapping[str, Any]) -> Claims:
    if grant.needs_id_token and not signed:
        raise SignInEndedError("The identity provider confirms your groups only when you sign in.")
    with _client() as client:
        return _claims(grant, signed, _userinfo(client, grant.access_token, grant.original))


def _userinfo(client: Any, access_token: str, signed: Mapping[str, Any]) -> Mapping[str, Any]:
    from requests import HTTPError

    if "userinfo_endpoint" not in client.server_metadata:
        return {}
    try:
        return dict(client.userinfo(token={"access_token": access_token, "token_type": "Bearer", "userinfo": signed}))
    except HTTPError as error:
        if error.response is not None and error.response.status_code in (400, 401, 403):
            raise SignInEndedError(ENDED) from None
        raise


def _claims(grant: ProviderGrant, signed: Mapping[str, Any], served: Mapping[str, Any]) -> Claims:
    mail = served if "email" in served and "email_verified" in served else signed
    email = _text(mail.get("email")) if mail.get("email_verified") in (True, "true") else ""
    name = (
        email if settings.OIDC_USER_CLAIM == "email" else _text(_claim({**signed, **served}, settings.OIDC_USER_CLAIM))
    )
    groups = _groups_in(served) or _groups_in(signed)
    return Claims(grant.original["iss"], str(grant.original["sub"]), name, groups, email)


def _groups_in(claims: Mapping[str, Any]) -> list[str]:
    listed = _claim(claims, settings.OIDC_GROUPS_CLAIM)
    return list(filter(None, map(_text, listed if isinstance(listed, list) else [listed])))


def _claim(claims: Any, name: str) -> Any:
    """Dots lead into an object, as in `realm_access.roles`, unless a claim has that very name."""
    for key in [name] if name in claims else name.split("."):
        claims = claims.get(key) if isinstance(claims, Mapping) else None
    return claims


def _text(value: object) -> str:
    return value if isinstance(value, str) and value.isprintable() else ""


@contextmanager
def _client() -> Iterator[Any]:
    """Discovery is repeated each time, so that new keys are seen, and nobody is sent to a provider that is away."""
    from authlib.integrations.django_client import OAuth

    if not settings.OIDC_ISSUER:
        raise SignOnError("OpenID Connect is not set up on this server. It needs FIRSTFAULT_OIDC_ISSUER.")
    scopes = dict.fromkeys(["openid", "profile", "email", *re.findall(r"[^\s,]+", settings.OIDC_SCOPES)])
    client: Any = OAuth().register(
        "provider",
        client_id=settings.OIDC_CLIENT_ID,
        client_secret=settings.OIDC_CLIENT_SECRET,
        server_metadata_url=f"{settings.OIDC_ISSUER.rstrip('/')}/.well-known/openid-configuration",
        client_kwargs={"scope": " ".join(scopes), "code_challenge_method": "S256", "default_timeout": TIMEOUT_SECONDS},
    )
    with _explaining("Check FIRSTFAULT_OIDC_ISSUER."):
        metadata = client.load_server_metadata()
    for name in (*ENDPOINTS, *metadata.keys() & {"userinfo_endpoint"}):
        if not is_safe_address(_text(metadata.get(name))):
            raise SignOnError(f"The identity provider's discovery document gives no https:// address as {name}.")
    with _explaining("Try again later."):
        yield client


@contextmanager
def _explaining(advice: str) -> Iterator[None]:
    import requests
    from authlib.common.errors import AuthlibBaseError
    from authlib.integrations.base_client.errors import InvalidIDTokenError
    from joserfc.errors import JoseError

    provider = f"The identity provider at {urlsplit(settings.OIDC_ISSUER).netloc}"
    try:
        yield
    except (InvalidIDTokenError, JoseError) as error:
        raise SignOnError(f"{provider} sent an ID token that is not valid ({_reason(error)}).") from None
    except AuthlibBaseError as error:
        if error.error == "invalid_grant":
            raise SignInEndedError(ENDED) from None
        refusal = REFUSALS.get(str(error.error), f"{provider} refused the request.")
        raise SignOnError(f"{refusal} Its answer was “{_reason(error)}”.") from None
    except requests.exceptions.SSLError:
        raise SignOnError(
            f"{provider} has no certificate that this server trusts. Name your site's CA in REQUESTS_CA_BUNDLE."
        ) from None
    except requests.Timeout:
        raise SignOnError(f"{provider} gave no answer in {TIMEOUT_SECONDS} seconds.") from None
    except requests.ConnectionError:
        raise SignOnError(f"{provider} cannot be reached: it is down, or its address is wrong.") from None
    except requests.HTTPError as error:
        status = error.response.status_code if error.response is not None else 500
        advice = "It may be down, so try again later." if status >= 500 else advice
        raise SignOnError(f"{provider} answered with status {status}. {advice}") from None
    except (requests.RequestException, ValueError, KeyError, TypeError, AttributeError):
        raise SignOnError(f"{provider} gave an answer that is not OpenID Connect. {advice}") from None


def _reason(error: Any) -> str:
    said = ": ".join(str(part) for part in (error.error, error.description) if part).rstrip(".")
    return sanitize(said.replace(settings.OIDC_CLIENT_SECRET, MASK))[:MAX_REASON_LENGTH]
