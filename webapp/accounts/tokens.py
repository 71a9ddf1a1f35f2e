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
from webapp.accounts.groups import expire_proxy_groups
from webapp.accounts.identities import confirm_identity
from webapp.accounts.models import PEOPLE_ROLES, Principal, Role, Token, User, digest_of
from webapp.accounts.provider import SignOnError

TOKEN_PREFIX = "ff_"  # lets secret scanners recognise a token
LAST_USE_PRECISION = timedelta(minutes=5)  # so that reading does not cost a write each time

# Probe tokens are issued to jobs as they start. There are as many as jobs, so they expire by themselves.
PROBE_TOKEN_IDLE_LIFETIME = timedelta(days=7)
_PROBE_NAME_PREFIX = "issued-probe-"
ISSUED_TO_JOBS = Q(role=Role.PROBE, name__startswith=_PROBE_NAME_PREFIX)


class OwnerError(Exception):
    """A token cannot be used, because of what has become of its owner."""


def create_token(
    name: str,
    role: str,
    cluster: Cluster | None = None,
    *,
    job: str = "",
    slurm_accounts: Sequence[str] = (),
    slurm_users: Sequence[str] = (),
    owner: User | None = None,
    maker: Principal | None = None,
) -> tuple[Token, str]:
    """The token and its secret, which is not stored. Raises ValidationError.

    Unless an owner is named, a token that can read belongs to a maker whose own access can be lost by single sign-on.
    """
    if not owner and role in PEOPLE_ROLES:
        if isinstance(maker, Token):
            owner = maker.owner
        elif isinstance(maker, User) and (maker.follows_sign_on or maker.has_identity):
            owner = maker
    secret = TOKEN_PREFIX + secrets.token_urlsafe(32)
    token = Token(
        name=name,
        role=role,
        cluster=cluster,
        job=job,
        owner=owner,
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
    """Do not save the result, whose rights may be narrower than those stored. Raises OwnerError."""
    token = Token.objects.filter(digest=digest_of(secret), revoked_at=None).first()
    if token and token.owner:
        _narrow_to_owner(token, token.owner)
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


def _narrow_to_owner(token: Token, owner: User) -> None:
    if not owner.is_active:
        raise OwnerError(f"This token belongs to {owner}, who is disabled.")
    try:
        confirm_identity(owner)
    except SignOnError as error:
        raise OwnerError(f"This token belongs to {owner}, who must sign in again before it works. {error}") from None
    if owner.follows_proxy:
        expire_proxy_groups(owner)
    token.role = min(token.role, owner.role, key=[role.value for role in PEOPLE_ROLES].index)
    if not owner.is_limited:
        return
    accounts = set(token.slurm_accounts)
    if token.is_limited:  # it keeps only what both may see
        token.associations = {cluster: tuple(accounts & {*own}) for cluster, own in owner.associations.items()}
        token.slurm_accounts = [name for name in owner.slurm_accounts if name in accounts]
        token.slurm_users = [name for name in owner.slurm_users if name in token.slurm_users]
    else:
        token.associations = owner.associations
        token.slurm_accounts, token.slurm_users = owner.slurm_accounts, owner.slurm_users
    token.has_limited_owner = True


def _secret_of(name: str) -> str:
    return TOKEN_PREFIX + salted_hmac("probe token", name, algorithm="sha256").hexdigest()[:43]
