"""Tokens that are issued to jobs as they start. There are as many as jobs, so they expire by themselves."""

import secrets
from datetime import timedelta

from django.db.models import Q
from django.utils import timezone
from django.utils.crypto import salted_hmac

from ingest.locks import lock_keys
from ingest.models import Cluster
from ingest.outbox.claims import atomic
from webapp.accounts.models import Role, Token, digest_of
from webapp.accounts.tokens import MARKER

UNUSED_FOR = timedelta(days=7)
_NAME = "issued-probe-"
ISSUED = Q(role=Role.PROBE, name__startswith=_NAME)


def issue_probe_token(cluster: Cluster, job: str) -> str:
    """The secret is derived with the server's key, so that all the job's nodes get the same and none is stored."""
    now = timezone.now()
    with atomic():
        lock_keys(cluster.pk, "probe token", [job])
        issued = Token.objects.filter(ISSUED, cluster=cluster)
        issued.filter(last_used_at__lt=now - UNUSED_FOR).delete()
        for token in issued.filter(job=job, revoked_at=None):
            if token.digest == digest_of(secret := _secret_of(token.name)):
                issued.filter(pk=token.pk).update(last_used_at=now)
                return secret
        secret = _secret_of(name := _NAME + secrets.token_hex(12))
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
    return MARKER + salted_hmac("probe token", name, algorithm="sha256").hexdigest()[:43]
