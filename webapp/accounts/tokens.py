"""Making, finding and revoking tokens."""

import secrets
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta

from django.db import OperationalError
from django.db.models import Q
from django.http import HttpRequest
from django.utils import timezone
from django.utils.crypto import salted_hmac

from ingest.locks import lock_keys
from ingest.models import Cluster
from ingest.outbox.claims import atomic
from webapp.accounts.models import Role, Token, digest_of

TOKEN_PREFIX = "ff_"  # lets secret scanners recognise a token
LAST_USE_PRECISION = timedelta(minutes=5)  # so that reading does not cost a write each time

# Probe tokens are issued to jobs as they start. There are as many as jobs, so they expire by themselves.
PROBE_TOKEN_IDLE_LIFETIME = timedelta(days=7)
_PROBE_NAME_PREFIX = "issued-probe-"
ISSUED_TO_JOBS = Q(role=Role.PROBE, name__startswith=_PROBE_NAME_PREFIX)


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
    secret = TOKEN_PREFIX + secrets.token_urlsafe(32)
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


def revoke_token(token: Token) -> bool:
    """Returns False if it was revoked already."""
    return bool(Token.objects.filter(pk=token.pk, revoked_at=None).update(revoked_at=timezone.now()))


def issue_probe_token(cluster: Cluster, job: str) -> str:
    """The secret is derived with the server's key, so that all the job's nodes get the same and none is stored."""
    now = timezone.now()
    with atomic():
        lock_keys(cluster.pk, "probe token", [job])
        issued = Token.objects.filter(ISSUED_TO_JOBS, cluster=cluster)
        issued.filter(last_used_at__lt=now - PROBE_TOKEN_IDLE_LIFETIME).delete()
        for token in issued.filter(job=job, revoked_at=None):
            if token.digest == digest_of(secret := _secret_of(token.name)):
                issued.filter(pk=token.pk).update(last_used_at=now)
                return secret
        secret = _secret_of(name := _PROBE_NAME_PREFIX + secrets.token_hex(12))
        Token.objects.create(
            name=name,
            role=Role.PROBE,
            cluster=cluster,
            job=job,
            digest=digest_of(secret),
            prefix=secret[:9],
            last_used_at=now,
        )
    return secret


def _secret_of(name: str) -> str:
    return TOKEN_PREFIX + salted_hmac("probe token", name, algorithm="sha256").hexdigest()[:43]
