"""The people who sign in at the OpenID provider: admitting them, and asking the provider whether they still belong."""

import logging
import re
import time
from datetime import timedelta
from itertools import count

import msgspec
from django.contrib import messages
from django.contrib.auth import logout
from django.db import transaction
from django.http import HttpRequest, HttpResponseBase
from django.utils import timezone

from ingest.encryption import Undecryptable
from ingest.locks import lock_keys
from reliability.owners.addresses import set_verified_address
from webapp.accounts import provider
from webapp.accounts.access import record_access_change
from webapp.accounts.groups import BY_SIGN_ON, follow_groups
from webapp.accounts.links import FIRST_ADMIN
from webapp.accounts.models import Identity, User, without_domain
from webapp.accounts.provider import Claims, ProviderGrant, SignInEndedError, SignOnError
from webapp.accounts.sessions import Handler
from webapp.accounts.signals import end_sessions
from webapp.accounts.throttle import NO_CLUSTER

logger = logging.getLogger(__name__)

CHECK_INTERVAL = timedelta(minutes=5)
# While the provider is away, its last answer holds this long.
GRACE = timedelta(minutes=15)
RETRY_INTERVAL = timedelta(seconds=30)
MAX_NAME_LENGTH = 150


@transaction.atomic
def admit(claims: Claims, grant: ProviderGrant) -> User:
    """The person with this issuer and subject, who is added if need be. Raises SignOnError."""
    lock_keys(NO_CLUSTER, "identities")
    identity = Identity.objects.filter(issuer=claims.issuer, subject=claims.subject).first()
    if identity is None:
        person = User(username=_free_name(claims), has_identity=True, follows_sign_on=True)
        person.set_unusable_password()
        person.save()
        identity = Identity.objects.create(person=person, issuer=claims.issuer, subject=claims.subject)
        record_access_change(None, "added", person, BY_SIGN_ON)
    if not identity.person.is_active:
        raise SignOnError(f"The account {identity.person} is disabled here. Ask an admin.")
    _save_grant(identity, grant)
    _save_claims(identity, claims)
    return identity.person


def confirm_identity(person: User) -> None:
    """Ask the provider about the person if that is due, and bring `person` up to date. Raises SignOnError."""
    while person.has_identity:
        identity, now = person.identity, timezone.now()
        if identity.confirmed_at is None:
            raise SignInEndedError(identity.problem)
        if now - identity.confirmed_at < CHECK_INTERVAL:
            return
        if identity.next_check_at <= now:
            # A refresh token may work only once, so of several requests one asks, and the others wait for it.
            unclaimed = Identity.objects.filter(pk=identity.pk, next_check_at=identity.next_check_at)
            if unclaimed.update(next_check_at=now + RETRY_INTERVAL, problem=""):
                _ask_provider(identity)
        elif not identity.problem:
            time.sleep(0.05)
        elif now - identity.confirmed_at < GRACE:
            return
        else:
            raise SignOnError(identity.problem)
        person.refresh_from_db()


def keep_access_current(get_response: Handler) -> Handler:
    def respond(request: HttpRequest) -> HttpResponseBase:
        if isinstance(request.user, User):
            try:
                confirm_identity(request.user)
            except SignOnError as error:
                logout(request)
                messages.warning(request, f"You were signed out. {error}")
        return get_response(request)

    return respond


def _ask_provider(identity: Identity) -> None:
    try:
        if isinstance(identity.credentials, Undecryptable):
            raise SignInEndedError("The server's encryption key has changed since you signed in.")
        grant, signed = provider.renew(msgspec.json.decode(identity.credentials, type=ProviderGrant))
        _save_grant(identity, grant)
        _save_claims(identity, provider.current_claims(grant, signed))
    except SignInEndedError as error:
        # The person may have signed in again meanwhile.
        same = Identity.objects.filter(pk=identity.pk, confirmed_at=identity.confirmed_at)
        if same.update(confirmed_at=None, credentials="", problem=str(error)):
            end_sessions(identity.person)
    except SignOnError as error:
        logger.warning("The access of %s could not be confirmed. %s", identity.person, error)
        retry_at = timezone.now() + RETRY_INTERVAL
        Identity.objects.filter(pk=identity.pk).update(problem=str(error), next_check_at=retry_at)


def _save_grant(identity: Identity, grant: ProviderGrant) -> None:
    Identity.objects.filter(pk=identity.pk).update(credentials=msgspec.json.encode(grant).decode())


@transaction.atomic
def _save_claims(identity: Identity, claims: Claims) -> None:
    """The first name in Slurm stays until an admin changes it: at some providers, people can rename themselves."""
    lock_keys(NO_CLUSTER, "identities")
    person, now = identity.person, timezone.now()
    name = claims.name if len(claims.name) <= MAX_NAME_LENGTH else ""
    if name and not person.slurm_name and not _is_taken(name):
        person.slurm_name = name
        User.objects.filter(pk=person.pk).update(slurm_name=name)
    follow_groups(person, claims.groups)
    if person.slurm_user:
        set_verified_address(person.slurm_user, claims.verified_email)
    Identity.objects.filter(pk=identity.pk).update(claimed_name=name, confirmed_at=now, next_check_at=now, problem="")


def _is_taken(name: str) -> bool:
    wanted = without_domain(name)
    alike = User.objects.filter(has_identity=True, is_active=True, slurm_name__istartswith=wanted)
    return wanted in map(without_domain, alike.values_list("slurm_name", flat=True))


def _free_name(claims: Claims) -> str:
    """A name that is taken gets a number. The first admin's name is kept free, so that it always means them."""
    wanted = re.sub(r"[^\w.@+-]+", "-", claims.name or claims.verified_email or claims.subject)[: MAX_NAME_LENGTH - 10]
    names = (f"{wanted}-{number}" if number > 1 else wanted for number in count(1))
    return next(name for name in names if name.lower() != FIRST_ADMIN and not User.objects.filter(username=name))
