"""Making, finding and revoking tokens."""

import secrets
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta

from django.db import OperationalError
from django.http import HttpRequest
from django.utils import timezone

from ingest.models import Cluster
from webapp.accounts.models import Token, digest_of

MARKER = "ff_"  # lets secret scanners recognise a token
LAST_USE_PRECISION = timedelta(minutes=5)  # so that reading does not cost a write each time


def create_token(
    name: str,
    role: str,
    cluster: Cluster | None = None,
    *,
    job: str = "",
    slurm_accounts: Sequence[str] = (),
    slurm_users: Sequence[str] = (),
) -> tuple[Token, str]:
    """The token and its secret, which is not stored. Raises ValidationError."""
    secret = MARKER + secrets.token_urlsafe(32)
    token = Token(
        name=name,
        role=role,
        cluster=cluster,
        job=job,
        slurm_accounts=list(slurm_accounts),
        slurm_users=list(slurm_users),
        digest=digest_of(secret),
        prefix=secret[:9],
    )
    token.full_clean()
    token.save()
    return token, secret


def bearer_secret(request: HttpRequest) -> str | None:
    scheme, _, secret = request.META.get("HTTP_AUTHORIZATION", "").partition(" ")
    return str(secret.strip()) if scheme.lower() == "bearer" else None


def use_token(secret: str) -> Token | None:
    token = Token.objects.filter(digest=digest_of(secret), revoked_at=None).first()
    now = timezone.now()
    if token and (token.last_used_at is None or now - token.last_used_at > LAST_USE_PRECISION):
        with suppress(OperationalError):  # reading goes on while the disk is full
            Token.objects.filter(pk=token.pk).update(last_used_at=now)
    return token


def revoke_token(token: Token) -> None:
    Token.objects.filter(pk=token.pk, revoked_at=None).update(revoked_at=timezone.now())
