"""How single sign-on is set up, for its settings page and the API. The client's secret is never part of it."""

from datetime import datetime
from typing import NamedTuple

from django.conf import settings
from django.db.models import Count
from django.utils import timezone

from ingest.models import AssociationList, Cluster
from webapp.accounts.provider import SignOnError, check_provider


class ClusterAssociations(NamedTuple):
    cluster: str
    users: int
    sent_at: datetime | None
    expired: bool


class SignOnStatus(NamedTuple):
    issuer: str
    client_id: str
    redirect_address: str
    user_claim: str
    groups_claim: str
    proxy_header: str
    proxy_groups_header: str
    associations: list[ClusterAssociations]


class ProviderTrial(NamedTuple):
    ok: bool
    message: str


def sign_on_status(callback: str) -> SignOnStatus:
    lists = AssociationList.objects.annotate(users=Count("associations__user", distinct=True))
    now = timezone.now()
    sent = {one.pk: (one.users, one.sent_at, bool(one.expires_at and one.expires_at <= now)) for one in lists}
    return SignOnStatus(
        settings.OIDC_ISSUER,
        settings.OIDC_CLIENT_ID,
        callback,
        settings.OIDC_USER_CLAIM,
        settings.OIDC_GROUPS_CLAIM,
        settings.SSO_HEADER,
        settings.SSO_GROUPS_HEADER,
        [ClusterAssociations(one.name, *sent.get(one.pk, (0, None, False))) for one in Cluster.objects.all()],
    )


def try_provider(callback: str) -> ProviderTrial:
    try:
        check_provider(callback)
    except SignOnError as error:
        return ProviderTrial(False, str(error))
    return ProviderTrial(True, "The identity provider answers, and did not refuse the client's id or secret.")
