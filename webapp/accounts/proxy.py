"""What a trusted proxy says of a request: who sent it, and from where."""

from contextlib import suppress
from ipaddress import ip_address

from django.conf import settings
from django.contrib.auth.backends import RemoteUserBackend
from django.contrib.auth.middleware import RemoteUserMiddleware
from django.core.exceptions import PermissionDenied, ValidationError
from django.http import HttpRequest

from webapp.accounts.groups import follow_proxy
from webapp.accounts.models import User


def is_trusted(address: str) -> bool:
    with suppress(ValueError):
        ip = ip_address(address)
        return any((getattr(ip, "ipv4_mapped", None) or ip) in network for network in settings.TRUSTED_PROXIES)
    return False


def client_address(request: HttpRequest) -> str:
    """The nearest address that is no proxy of ours. Earlier addresses were written by the client."""
    hops = [*request.headers.get("X-Forwarded-For", "").split(","), request.META.get("REMOTE_ADDR", "")]
    return next((hop.strip() for hop in reversed(hops) if hop.strip() and not is_trusted(hop.strip())), hops[-1])


class SingleSignOn(RemoteUserMiddleware):
    header = "firstfault.proxy_user"  # no request header can have this name

    def process_request(self, request: HttpRequest) -> None:
        name = request.headers.get(settings.SSO_HEADER, "").strip() if settings.SSO_HEADER else ""
        if name and is_trusted(request.META.get("REMOTE_ADDR", "")):
            request.META[self.header] = name
        if settings.SSO_HEADER:
            super().process_request(request)
        if self.header in request.META and not request.user.is_authenticated:
            raise PermissionDenied(f"{name} has no account here, or it is disabled. Ask an admin.")
        if isinstance(request.user, User) and request.user.follows_proxy:
            # Whoever has gone round the proxy with a password has nobody to vouch for their groups.
            vouched = self.header in request.META and settings.SSO_GROUPS_HEADER
            listed = request.headers.get(settings.SSO_GROUPS_HEADER, "") if vouched else ""
            follow_proxy(request.user, [name for group in listed.split(",") if (name := group.strip())])


class ProxyBackend(RemoteUserBackend):
    create_unknown_user = False

    def authenticate(self, request: HttpRequest | None, remote_user: str) -> User | None:  # type: ignore[override]
        if settings.SSO_ROLE and not User.objects.filter(username=remote_user).exists():
            newcomer = User(username=remote_user, follows_sign_on=True)
            newcomer.set_unusable_password()
            with suppress(ValidationError):
                newcomer.full_clean(validate_unique=False)
                User.objects.bulk_create([newcomer], ignore_conflicts=True)
        return super().authenticate(request, remote_user)
