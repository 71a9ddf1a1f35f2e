"""One-time links: how a person gets in before they have a password, or after forgetting it."""

import secrets
from datetime import timedelta

from django.conf import settings
from django.http import HttpRequest
from django.urls import reverse
from django.utils import timezone
from rest_framework.request import Request

from webapp.accounts.models import Role, SignInLink, User, digest_of, local_admins

LIFETIME = timedelta(hours=24)
FIRST_ADMIN = "admin"
NO_LINK = "{} signs in at the identity provider, so a link would not work."


def sign_in_link(user: User, base_url: str) -> str:
    """A new link for this person. Their earlier ones stop working."""
    secret = secrets.token_urlsafe(32)
    SignInLink.objects.filter(user=user).delete()
    SignInLink.objects.create(user=user, digest=digest_of(secret), expires_at=timezone.now() + LIFETIME)
    # Browsers never send the fragment, so no server or proxy can log the secret.
    return f"{base_url.rstrip('/')}{reverse('sign-in-link')}#{secret}"


def site_address(request: HttpRequest | Request) -> str:
    """An admin may be on a tunnel or on the server itself, while the link is for someone who is not."""
    return settings.BASE_URL or request.build_absolute_uri("/")


def callback_address(request: HttpRequest | Request) -> str:
    """Where the OpenID provider sends a person back to."""
    return site_address(request).rstrip("/") + reverse("sign-in-callback")


def first_sign_in_link(base_url: str) -> str:
    """A link for the first admin, who is made if need be. Once an admin has a password, the sign-in page instead."""
    admins = list(local_admins().order_by("pk"))
    if any(admin.has_password for admin in admins):
        return base_url.rstrip("/") + reverse("sign-in")
    return sign_in_link(admins[0] if admins else _new_admin(), base_url)


def redeem_link(link: str) -> User | None:
    """`link` is a whole link, or the secret alone."""
    links = SignInLink.objects.filter(digest=digest_of(link.rpartition("#")[2].strip()))
    valid = links.filter(expires_at__gt=timezone.now(), user__is_active=True, user__has_identity=False).first()
    # Of two requests at once, only one deletes the row.
    deleted, _ = links.delete()
    return valid.user if valid and deleted else None


def _new_admin() -> User:
    # Never promote someone who merely has the name.
    taken = User.objects.filter(username=FIRST_ADMIN).exists()
    admin = User(username=f"{FIRST_ADMIN}-{secrets.token_hex(2)}" if taken else FIRST_ADMIN, role=Role.ADMIN)
    admin.set_unusable_password()
    admin.save()
    return admin
