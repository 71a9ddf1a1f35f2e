"""Where a job's owner gets mail: at the address that an admin or their sign-on gave, or else by the site's pattern."""

import re

from django.core.exceptions import ValidationError
from django.core.validators import validate_email
from django.db import transaction

from attribution.masking import sanitize
from reliability import audit
from reliability.audit import Actor
from reliability.models import OwnerAddress

USER_FIELD = "{user}"
MAX_ADDRESSES = 2000  # that are saved at one time
# Anything else in a name could add a recipient or a header, or route the mail elsewhere. sacct ends a cut name with +.
_PLAIN_NAME = re.compile(r"\w[\w.-]*", re.ASCII)
_PLAIN_ADDRESS = re.compile(r"\w[\w.+'-]{0,63}@[\w.-]+", re.ASCII)


class NoAddressError(Exception):
    """The message says why this user can get no mail."""


def address_of(user: str, pattern: str) -> str:
    """Raises NoAddressError."""
    if listed := OwnerAddress.objects.filter(user=user).first():
        if not listed.address:
            raise NoAddressError("Mail to this user is switched off.")
        return listed.address
    if not pattern:
        raise NoAddressError("This user has no address, and the alert target has no pattern.")
    address = pattern.replace(USER_FIELD, user)
    if not (_PLAIN_NAME.fullmatch(user) and _is_address(address)):
        raise NoAddressError("This user's name cannot be part of an address. List an address for the user.")
    return address


def validate_name(name: str) -> None:
    """Of a user, an account or a partition."""
    if not (0 < len(name) <= 150 and name.isprintable()) or sanitize(name) != name:
        raise ValidationError("A name has up to 150 printable characters, and holds no password or token.")


def validate_address(address: str) -> None:
    if not _is_address(address):
        raise ValidationError("Give one plain address, such as ann@example.org.")


def validate_pattern(pattern: str) -> None:
    """The domain is fixed, so that no user's name can send mail out of the site."""
    mailbox, _, domain = pattern.partition("@")
    if USER_FIELD not in mailbox or not _is_address(f"{mailbox.replace(USER_FIELD, 'ann')}@{domain}"):
        raise ValidationError("A pattern is an address with {user} before the @, such as {user}@example.org.")


@transaction.atomic
def set_address(actor: Actor, user: str, address: str) -> bool:
    """An empty address switches the user's mail off. Returns whether anything changed."""
    if OwnerAddress.objects.filter(user=user, address=address, from_sign_on=False).exists():
        return False
    OwnerAddress.objects.update_or_create(user=user, defaults={"address": address, "from_sign_on": False})
    summary = f"Set the address of {user} to {address}." if address else f"Switched off the mail to {user}."
    audit.record(actor, "access.address_set", summary)
    return True


def set_verified_address(user: str, address: str) -> None:
    """Keep the address that the identity provider vouches for, or none. What an admin has listed comes first."""
    given = OwnerAddress.objects.filter(user=user, from_sign_on=True)
    if not _is_address(address):
        given.delete()
    elif not given.update(address=address):
        OwnerAddress.objects.get_or_create(user=user, defaults={"address": address, "from_sign_on": True})


@transaction.atomic
def remove_address(actor: Actor, listed: OwnerAddress) -> None:
    audit.record(actor, "access.address_removed", f"Removed the address of {listed.user}.")
    listed.delete()


def _is_address(text: str) -> bool:
    try:
        validate_email(text)
    except ValidationError:
        return False
    return bool(_PLAIN_ADDRESS.fullmatch(text))
